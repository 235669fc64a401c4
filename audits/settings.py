"""How much an audit may spend, and where it runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Settings:
    """Validated options of one audit. At least one of `trials` and `seconds` is set."""

    seed: int
    confidence: float = 0.95
    trials: int | None = None  # on one input, those that choose the test included
    seconds: float | None = None
    jobs: int | None = None  # None: every core for kernels, this process for Python code
    scheduler: Any = None  # a Dask scheduler's address, or a client
    checkpoint: Path | None = None
    float_bits: bool = False
    stop_early: bool = True
