"""Where a user's function runs: on this thread or on several, in joblib's workers, or on Dask."""

import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from dpverify_audits.interfaces import Settings
from dpverify_audits.runtime.guards import allow_exit
from dpverify_audits.runtime.pools import Deaths, Pool, open_pool

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Here(Pool):
    def map(
        self, work: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Generator[Result, None, None]:
        yield from map(work, tasks)


HERE = _Here(lambda work, task: work(task), workers=1)


@contextmanager
def open_workers(settings: Settings, notes: list[str], threads: bool = False) -> Iterator[Pool]:
    """With `threads`, the code is compiled and may use them."""
    if settings.scheduler is not None or threads:
        with open_pool(settings.jobs, settings.scheduler, settings.seconds, Deaths(notes)) as pool:
            yield pool
    elif (settings.jobs or 1) == 1:
        yield HERE
    else:
        processes = _Processes(settings.jobs or 1, notes)
        try:
            yield Pool(processes.submit, len(processes.executors), remote=True)
        finally:
            for executor in processes.executors:
                executor.shutdown(kill_workers=True)


class _Processes:
    """Fresh processes, never forks, which would share their generators' states.

    Each has an executor to itself: a death costs only its own tasks, and consecutive tasks are
    sure to run in different processes, which the check for replayed draws relies on.
    """

    def __init__(self, jobs: int, notes: list[str]) -> None:
        self.executors = [_executor() for _ in range(jobs)]
        self._submitted = 0
        self._deaths = Deaths(notes)

    def submit(self, work: Callable[[Any], Any], task: Any) -> "_Job":
        self._submitted += 1
        return _Job(self, self._submitted % len(self.executors), work, task)

    def replace(self, slot: int, dead: Any) -> None:
        if self.executors[slot] is not dead:
            return
        self._deaths.add()
        dead.shutdown(kill_workers=True)
        self.executors[slot] = _executor()


class _Job:
    """A future that outlives its worker."""

    def __init__(self, owner: _Processes, slot: int, work: Callable[[Any], Any], task: Any) -> None:
        self._owner, self._slot, self._call = owner, slot, (work, task)
        self._start()

    def _start(self) -> None:
        while True:
            self._executor = self._owner.executors[self._slot]
            try:
                self._future = self._executor.submit(*self._call)
                return
            except BrokenExecutor:
                self._owner.replace(self._slot, self._executor)

    def result(self) -> Any:
        while True:
            try:
                return self._future.result()
            except BrokenExecutor:
                self._owner.replace(self._slot, self._executor)
                self._start()

    def cancel(self) -> None:
        """Do nothing: loky's shutdown trips over cancelled futures, and ends these tasks anyway."""


def _executor() -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return ProcessPoolExecutor(1, initializer=_settle, initargs=(os.getpid(),), env=threads)


def _settle(parent: int) -> None:
    """Leave Ctrl-C and stdout to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    allow_exit()

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=follow, daemon=True).start()
