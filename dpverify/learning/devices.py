"""Choose the engine that runs a learner."""

from dpverify import checks
from dpverify.learning.assembly import assemble
from dpverify.learning.engine import Engine
from dpverify.learning.recipe import Spec

DEVICES = ("cpu", "cuda")


def open_engine(spec: Spec, device: str = "cpu") -> Engine:
    checks.one_of("device", device, DEVICES[:1])
    return Engine(assemble(spec))
