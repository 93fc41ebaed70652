"""Lets Ctrl-C end a call of native code, which cannot be interrupted, by waiting for it in another thread."""

import threading
from collections.abc import Callable

# Windows does not deliver Ctrl-C to a thread that waits without a limit.
_SECONDS_PER_WAIT = 0.1


def interruptibly(work: Callable[[threading.Event], None]) -> None:
    """Run `work` to its end, but raise at once if the user interrupts.

    `work` is then left running in the background. It is passed an event that tells it that it was abandoned,
    and it should return when it finds that set.
    """
    abandoned = threading.Event()
    # Only the main thread receives interrupts.
    if threading.current_thread() is not threading.main_thread():
        work(abandoned)
        return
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
