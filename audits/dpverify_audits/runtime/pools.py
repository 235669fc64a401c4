"""Run independent tasks on threads or on Dask, and hand the results back in order."""

import math
import os
import secrets
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from time import monotonic
from types import SimpleNamespace
from typing import Any, TypeVar

from dpverify_audits.errors import InputError
from dpverify_audits.runtime.blas import one_blas_thread
from dpverify_audits.runtime.serialised import Serialised

MOST_DEATHS = 2
# Seconds without a sign of life after which a cluster is lost; the first once the budget is spent.
PATIENCE = (4.0, 15.0)
_DIED = (
    "worker processes keep dying while they run the mechanism: it may crash, exit, hang in "
    "compiled code or run out of memory; call it directly to see which"
)

Task = TypeVar("Task")
Result = TypeVar("Result")
_worker = threading.local()


@dataclass(frozen=True)
class Pool:
    """Workers behind a `submit` that returns futures."""

    submit: Callable[..., Any]
    workers: int
    remote: bool = False

    def map(
        self, work: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Generator[Result, None, None]:
        """Yield `work(task)` in order. Few tasks wait at once, so `tasks` may be endless."""
        work = Serialised(work) if self.remote else work
        waiting: deque[Any] = deque()
        try:
            with nullcontext() if self.remote else one_blas_thread():
                for task in tasks:
                    waiting.append(self.submit(work, task))
                    if len(waiting) > 3 * self.workers:
                        yield waiting.popleft().result()
                while waiting:
                    yield waiting.popleft().result()
        finally:
            for future in waiting:
                future.cancel()


@dataclass
class Deaths:
    """Repeating lost tasks without limit would hide the runs that crash, and skew the counts."""

    notes: list[str]
    count: int = 0

    def add(self) -> None:
        self.count += 1
        if self.count > MOST_DEATHS:
            raise InputError(_DIED) from None
        self.notes.append("a worker process died, and its tasks were run again")


def cores() -> int:
    """How many processors this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def stop_if_abandoned() -> None:
    """End a long task whose pool has been closed, as it is after Ctrl-C."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


@contextmanager
def open_pool(
    jobs: int | None = None, scheduler: Any = None, seconds: float | None = None,
    deaths: Deaths | None = None,
) -> Iterator[Pool]:  # fmt: skip
    """Open `jobs` threads or, given a scheduler's address or a Dask client, that cluster.

    `seconds` is the time budget. Give `deaths` where the tasks themselves may crash a worker.
    """
    with ExitStack() as stack:
        if scheduler is None:
            workers = jobs or cores()
            abandoned = threading.Event()
            threads = ThreadPoolExecutor(
                workers, initializer=lambda: setattr(_worker, "abandoned", abandoned)
            )
            stack.callback(threads.shutdown, cancel_futures=True)
            stack.callback(abandoned.set)
            yield Pool(threads.submit, workers)
            return
        client = scheduler
        if isinstance(scheduler, str):
            client = _connect(scheduler)
            stack.callback(_quietly, client.close, timeout=2)
        cluster = _Cluster(client, monotonic() + (seconds or math.inf), deaths)
        workers = sum(each["nthreads"] for each in cluster.workers().values())
        if not workers:
            raise InputError(
                "the Dask cluster has no workers; start one with `dask worker ADDRESS`"
            )
        if deaths:
            client.subscribe_topic("all", cluster.hear)
            stack.callback(_quietly, client.unsubscribe_topic, "all")
        yield Pool(cluster.submit, workers, remote=True)


def _quietly(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
    """Tidying up after a lost scheduler must not hide the loss."""
    with suppress(Exception):
        call(*arguments, **keywords)


class _Cluster:
    """Left to itself, Dask waits for ever for lost workers, and repeats a crash in silence."""

    def __init__(self, client: Any, deadline: float, deaths: Deaths | None) -> None:
        self._client, self._deadline, self._deaths = client, deadline, deaths
        self._prefix, self._crashes = f"dpverify-{secrets.token_hex(8)}", 0

    def hear(self, event: tuple[float, Any]) -> None:
        """Count the workers that the scheduler lost while they had tasks of ours."""
        news = event[1] if isinstance(event[1], dict) else {}
        if news.get("action") == "remove-worker" and not news.get("expected"):
            self._crashes += self._prefix in str(news.get("processing-tasks"))

    @contextmanager
    def _asking(self) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker:
            raise InputError(_DIED) from None
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise InputError(
                f"the Dask scheduler was lost, or does not answer ({error!r:.100}); start it "
                "again, and give an audit a checkpoint to resume from"
            ) from None

    def _patience(self, since: float) -> float:
        return min(max(PATIENCE[0], self._deadline - since), PATIENCE[1])

    def _ask(self, question: str) -> Any:
        with self._asking():
            call = getattr(self._client.scheduler, question)
            return self._client.sync(call, callback_timeout=self._patience(monotonic()))

    def workers(self) -> dict[str, Any]:
        return dict(self._ask("identity")["workers"])

    def _heartbeat(self, key: str) -> float | None:
        """When the worker that has this task was last heard of, or else any worker."""
        busy, workers = self._ask("processing"), self.workers()
        holders = [name for name in workers if key in busy.get(name, ())]
        return max((workers[name]["last_seen"] for name in holders or workers), default=None)

    def submit(self, work: Callable[[Any], Any], task: Any) -> Any:
        with self._asking():
            future = self._client.submit(work, task, key=f"{self._prefix}-{secrets.token_hex(16)}")
        return SimpleNamespace(result=lambda: self._result(future), cancel=future.release)

    def _result(self, future: Any) -> Any:
        done, beat, since = threading.Event(), None, monotonic()
        future.add_done_callback(lambda _: done.set())
        while True:
            done.wait(0 if future.done() else 0.5)
            finished = future.done()
            while self._deaths and self._deaths.count < self._crashes:
                self._deaths.add()
            if finished:
                with self._asking():
                    return future.result(timeout=2 * PATIENCE[1])
            if (latest := self._heartbeat(future.key)) not in (beat, None):
                beat, since = latest, monotonic()
            elif monotonic() - since > self._patience(since):
                raise InputError(
                    "the Dask workers were lost, or do not answer; see their logs and start them "
                    "again, and give an audit a checkpoint to resume from"
                )


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: install dpverify's `dask` extra") from None
    try:
        return Client(address, timeout=5, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}); start one with `dask scheduler`"
        ) from None
