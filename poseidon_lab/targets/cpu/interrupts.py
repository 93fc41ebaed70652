"""Native code cannot be interrupted, but waiting for it can."""

import threading
from collections.abc import Callable

# Windows does not deliver Ctrl-C to a thread that waits without a limit.
_SECONDS_PER_WAIT = 0.1


def interruptibly(work: Callable[[threading.Event], None]) -> None:
    """After an interrupt this raises at once, and sets the event at which `work` should end."""
    abandoned = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        return work(abandoned)
    failures: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        try:
            work(abandoned)
        except BaseException as error:
            failures.append(error)
        finally:
            done.set()

    try:
        threading.Thread(target=run, name="poseidon-lab kernel", daemon=True).start()
        while not done.wait(_SECONDS_PER_WAIT):
            pass
    finally:
        abandoned.set()
    if failures:
        raise failures[0]
