"""Run a learner on a CUDA GPU. Only counts, or what the sink keeps, come back to the host."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.core import CUDAError
from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError
from numpy.random import SeedSequence
from numpy.typing import NDArray

from dpverify.engine.cpu import NO_COUNTS, NO_OUTPUT, Engine, child
from dpverify.learners.schedule import Schedule
from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.errors import InputError
from dpverify_audits.runtime.pools import stop_if_abandoned
from dpverify_kernels.cuda.draws import KEY
from dpverify_kernels.cuda.trials import STREAMS, ThreadSizes, grid, trial_runner
from dpverify_kernels.random.bits import LONE
from dpverify_kernels.sinks import BINS, Sink, SinkState

MOST_THREAD_CELLS = 4096  # 32 KiB, which the driver sets aside for every thread that could run
MOST_LOSS_CELLS = 1 << 27
LAUNCH_CELLS = 1 << 31  # trials x rounds x dim in a launch, between which an interrupt is heard
_FULL = 1 << 18  # about the threads that an H100 holds at once
_FEW = 1 << 16  # a launch of fewer trials is taken to end no sooner
_BUFFER_CELLS = 1 << 27  # in the output, or in the trials kept between launches
_LOCK = threading.RLock()


@contextmanager
def _device() -> Iterator[None]:
    """Take a turn on the GPU. One launch fills it, and the simulator cannot run two."""
    try:
        with _LOCK:
            yield
    except (CudaAPIError, CUDAError) as error:
        raise InputError(
            f"the GPU failed ({error}); check its free memory with `nvidia-smi`, or use the CPU"
        ) from None


def _upload(array: NDArray[Any]) -> Any:
    """Copy to the device. An empty axis gains a place, so that no kernel gets a null pointer."""
    if not array.size:
        array = np.zeros([max(1, size) for size in array.shape], array.dtype)
    return cuda.to_device(np.array(array, order="C"))


def _keys(seed: SeedSequence) -> NDArray[np.uint64]:
    """The key of a run's noise, and that of its coins."""
    keys = [child(seed, k).generate_state(KEY, np.uint64) for k in range(STREAMS)]
    return np.array(keys, dtype=np.uint64)


class CudaEngine(Engine):
    """The CPU engine's law, from other random streams: one for each trial."""

    def __init__(self, learner: Schedule) -> None:
        super().__init__(learner)
        calibration, plan, dim = self.calibration, self.calibration.noise, learner.spec.dim
        if self.premix:
            raise InputError("exact Toeplitz noise does not run on a GPU; use blt, or the CPU")
        if learner.spec.own_code:
            raise InputError("your own kernels run on the CPU only; drop the device")
        if calibration.domain.argmin:
            raise InputError("a custom geometry's argmin is Python, so it runs on the CPU only")
        self._round_cells = dim * max(1, calibration.table.size)  # EXP2 sums a matrix an action
        resumes = learner.spec.rounds * self._round_cells * _FULL > LAUNCH_CELLS
        self.layout = ThreadSizes(
            resumes, calibration.bandit, calibration.hold > 1, len(calibration.constants), dim,
            plan.width, plan.registers, calibration.coins, calibration.channel,
            calibration.memory, calibration.work,
        )  # fmt: skip
        if self.layout.cells > MOST_THREAD_CELLS:
            raise InputError(
                f"a trial of this learner keeps {self.layout.cells:,} numbers, and a GPU thread "
                f"has room for {MOST_THREAD_CELLS:,}; use a smaller dim, or the CPU"
            )

    def lanes(self, trials: int) -> int:
        return 1

    def chunk(self, rounds: int, lanes: int) -> int:
        """A launch's worth of whole trials, or enough to fill the device if that is more."""
        filling = min(_FULL, _BUFFER_CELLS // self.layout.cells)
        return max(filling, LAUNCH_CELLS // max(16, rounds * self._round_cells))

    def _compile(self, *parts: Any) -> Any:
        with _device():
            return trial_runner(self.layout, *parts)

    def run(
        self, losses: Floats, trials: int, lanes: int, seed: SeedSequence, sink: Sink,
        sink_state: SinkState, out: Floats = NO_OUTPUT, counts: Ints = NO_COUNTS,
    ) -> None:  # fmt: skip
        rounds, dim, epochs = len(sink_state.weights), self.layout.dim, self.learner.epochs
        if rounds * dim > MOST_LOSS_CELLS:
            raise InputError(f"a GPU takes at most {MOST_LOSS_CELLS:,} rounds x dim; use the CPU")
        batch = min(trials, self.chunk(rounds, lanes), _BUFFER_CELLS // max(1, out[:1].size))
        span = rounds
        if self.layout.resumes:
            span = max(1, LAUNCH_CELLS // (max(batch, _FEW) * self._round_cells))
        direction = sink_state.direction if sink_state.direction.size else np.zeros(dim)
        with _device():
            stop_if_abandoned()
            runner: Any = self.runner(sink)
            histogram = _upload(np.zeros(BINS, dtype=np.int64))
            fixed = (
                _upload(self.random_draws(seed).noise.tables), _upload(self.calibration.table),
                self.calibration.hold, *map(_upload, epochs[1:]),
                sink_state.stride, bool(sink_state.logarithmic), _upload(direction),
                _upload(sink_state.weights), _upload(sink_state.curves), _upload(losses[:rounds]),
                _upload(_keys(seed)), histogram, bool(counts.size),
            )  # fmt: skip
            waiting = batch if span < rounds else 1
            kept = cuda.device_array((self.layout.cells, waiting), np.float64)
            kept_words = cuda.device_array((STREAMS * LONE, waiting), np.uint64)
            for first in range(0, trials, batch):
                count = min(batch, trials - first)
                part = out[first : first + count]
                written = cuda.device_array(part.shape if part.size else (1, 1, 1), np.float64)
                for start in range(0, rounds, span):
                    stop_if_abandoned()
                    place = (first, count, start, min(rounds, start + span))
                    runner[grid(count)](*fixed, *place, written, kept, kept_words)
                    cuda.synchronize()
                if part.size:
                    written.copy_to_host(part)
            if counts.size:
                counts += histogram.copy_to_host()
