"""Long work in the library, arranged so that Ctrl-C and a callback's exception reach the caller."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from . import _core

T = TypeVar("T")
_WINDING_DOWN_SECONDS = 2


class Job:
    """Python handles signals only on the main thread, between bytecodes, so the work runs on another."""

    def __init__(self) -> None:
        self._failure: BaseException | None = None
        self.stop = _core.Stop()

    def carry_on(self) -> bool:
        """False once the caller has stopped waiting, or a callback has failed."""
        return self._failure is None

    def guard(self, callback: Callable[..., T], after_failure: T) -> Callable[..., T]:
        """The library would take an exception from `callback` for one failed trial. This makes it end the job."""

        def guarded(*arguments: Any) -> T:
            try:
                return callback(*arguments) if self.carry_on() else after_failure
            except BaseException as failure:
                self._failure = self._failure or failure
                self.stop.request()
                return after_failure

        return guarded

    def run(self, work: Callable[[], T]) -> T:
        results: list[T] = []
        done = threading.Event()

        def finish() -> None:
            try:
                results.append(work())
            except BaseException as failure:
                self._failure = self._failure or failure
            done.set()

        # Not a daemon: the interpreter must not exit under work that is winding down.
        threading.Thread(target=finish, name="pacenote").start()
        try:
            while not done.wait(0.1):
                pass
        except BaseException as interruption:
            self._failure = interruption
            self.stop.request()
            done.wait(_WINDING_DOWN_SECONDS)
            raise
        if self._failure is not None:
            raise self._failure
        return results[0]
