"""Choose the engine that runs a learner."""

from importlib.util import find_spec

from dpverify import checks
from dpverify.audits.errors import InputError
from dpverify.learning.assembly import assemble
from dpverify.learning.engine import Engine
from dpverify.learning.recipe import Spec

DEVICES = ("cpu", "cuda")


def _require_gpu() -> None:
    if find_spec("numba_cuda") is None:
        raise InputError(
            "the device cuda needs numba-cuda: install dpverify's `cuda` extra, or use the CPU"
        )
    from numba import cuda

    if not cuda.is_available():
        raise InputError(
            "no CUDA GPU can be used here; check that `nvidia-smi` lists one and that "
            "dpverify's `cuda` extra is installed, or use the CPU"
        )


def open_engine(spec: Spec, device: str = "cpu") -> Engine:
    if checks.one_of("device", device, DEVICES) == "cpu":
        return Engine(assemble(spec))
    _require_gpu()
    from dpverify.learning.cuda_engine import CudaEngine

    return CudaEngine(assemble(spec))
