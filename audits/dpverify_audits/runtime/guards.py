"""Keep a user's code from hanging the audit."""

import faulthandler
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from types import FrameType
from typing import TypeVar

from dpverify_audits.errors import InputError

TICK = 0.2  # seconds between checks for progress

Result = TypeVar("Result")

_expendable = False


class Hung(BaseException):
    """Raised inside a call that has run too long. `except Exception` does not catch it."""


class Watchdog:
    """Knows whether users' code is running, and how many of its calls have returned."""

    def __init__(self) -> None:
        self.calls, self.running = 0, False
        self.limit, self._seen = math.inf, (0, 0.0)

    def start(self, limit: float) -> None:
        self.limit, self._seen = limit, (self.calls, time.monotonic())

    def is_stalled(self) -> bool:
        if self.calls != self._seen[0] or not self.running:
            self.start(self.limit)
        return time.monotonic() - self._seen[1] > self.limit

    def error(self, frame: FrameType | None) -> InputError:
        place = "".join([" It was at:\n", *traceback.format_stack(frame, 2)]) if frame else ""
        return InputError(
            f"a call of the mechanism hangs: it had not returned after {self.limit:.3g} s. If it "
            f"is only slow, give the audit a longer time budget.{place}".rstrip()
        )


WATCHDOG = Watchdog()


def allow_exit() -> None:
    """Mark this process as a worker, to be ended if it hangs where Python cannot interrupt it."""
    global _expendable
    _expendable = True


def watched(work: Callable[[], Result], limit: float) -> Result:
    """Do `work`, and raise InputError if one call of users' code takes over `limit` seconds."""
    WATCHDOG.running = False  # an abandoned thread may have left it set
    WATCHDOG.start(limit)
    if threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):
        return _with_alarm(work)
    return _on_thread(work)


def _with_alarm(work: Callable[[], Result]) -> Result:
    """Stay on this thread, which a database connection or a device context may insist on."""

    def check(number: int, frame: FrameType | None) -> None:
        if _expendable:
            faulthandler.dump_traceback_later(WATCHDOG.limit + 2, exit=True, file=2)
        if frame and WATCHDOG.is_stalled():
            raise Hung(WATCHDOG.error(frame))

    began = time.monotonic()
    handler = signal.signal(signal.SIGALRM, check)
    delay, interval = signal.setitimer(signal.ITIMER_REAL, TICK, TICK)
    try:
        check(signal.SIGALRM, None)
        return work()
    except Hung as hung:
        raise hung.args[0] from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        if delay:  # someone else's timer, such as a test runner's
            signal.setitimer(
                signal.ITIMER_REAL, max(delay + began - time.monotonic(), 1e-3), interval
            )
        if _expendable:
            faulthandler.cancel_dump_traceback_later()


def in_background(work: Callable[[], Result]) -> tuple[Future[Result], threading.Thread]:
    """Start `work` on a thread that the process will not wait for."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return future, thread


def _on_thread(work: Callable[[], Result]) -> Result:
    """Signals reach only the main thread, so watch from here and abandon a call that hangs."""
    future, thread = in_background(work)
    while not wait([future], TICK).done:
        if WATCHDOG.is_stalled():
            raise WATCHDOG.error(sys._current_frames().get(thread.ident or 0))
    return future.result()
