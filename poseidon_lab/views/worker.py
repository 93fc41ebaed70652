"""Runs a widget's work off the kernel's thread, so that clicks still arrive while it runs."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from poseidon_lab.progress import Cancelled, watched


class Worker:
    """One job at a time. A newer job of a kind cancels the older one, whether it waits or runs."""

    def __init__(
        self, show_stage: Callable[[tuple[str, float] | None], None], show_error: Callable[[str], None]
    ) -> None:
        self._show_stage, self._show_error = show_stage, show_error
        self._thread = ThreadPoolExecutor(1)
        self._latest: dict[str, object] = {}
        # Held by a job, and by a method that the user calls.
        self.lock = threading.RLock()

    def submit(self, kind: str, job: Callable[[], object]) -> None:
        token = self._latest[kind] = object()

        def watch(stage: tuple[str, float] | None) -> None:
            if self._latest.get(kind) is not token:
                raise Cancelled
            if stage:
                self._show_stage(stage)

        def run() -> None:
            try:
                with self.lock, watched(watch):
                    watch(None)
                    self._show_error("")
                    job()
            except Cancelled:
                pass
            except Exception as error:  # Nobody would see it otherwise.
                known = type(error).__module__.startswith("poseidon_lab")
                self._show_error(str(error) if known else f"{type(error).__name__}: {error}")
            finally:
                self._show_stage(None)

        self._thread.submit(run)

    def cancel(self) -> None:
        self._latest.clear()

    def wait(self) -> None:
        self._thread.submit(lambda: None).result()
