"""The options that several commands share."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args

from dpverify.options import rules
from dpverify.options.base import Option, Request, choice, count, number, output, switch, whole
from dpverify.options.geometry import Geometry

MOST_ROUNDS, MOST_DIM = 1 << 40, 1 << 20

# The catalogues check these names, since they know of more than editors can.
AggregatorName: TypeAlias = Literal[
    "tree", "kary", "phase", "phase-kary", "max-norm", "honaker", "toeplitz", "blt", "auto"
]
NoiseName: TypeAlias = Literal["laplace", "l2", "max", "gaussian", "scalar", "vector"]
GeometryName: TypeAlias = Literal["simplex", "ball", "cube", "p-ball", "capped-simplex"]
DeviceName: TypeAlias = Literal["cpu", "cuda"]
FormName: TypeAlias = Literal["table", "array"]
File: TypeAlias = str | os.PathLike[str]


def _jobs(name: str, value: Any) -> int | None:
    return None if rules.is_number(value) and value == -1 else rules.whole(name, value, 1, 1024)


def batch(text: str) -> int | str:
    return text if text == "auto" else count(text)


def _batch(name: str, value: Any) -> int | str:
    is_auto = isinstance(value, str) and value == "auto"
    return "auto" if is_auto else rules.whole(f'{name}, unless it is "auto",', value)


def _geometry(name: str, value: Any) -> Any:
    rules.require(isinstance(value, str | Geometry), name, "be a name or a Geometry", value)
    return value


def _words(name: str, value: Any) -> list[str]:
    """Text with commas between its words, a whole number, or a list of either."""
    items = value.split(",") if isinstance(value, str) else value
    items = items if isinstance(items, list | tuple) else [items]
    holds = items and all(type(item) in (str, int) and str(item).strip() for item in items)
    rules.require(holds, name, "be names or numbers, with commas between", value)
    return [str(item).strip() for item in items]


def _rows(name: str, value: Any) -> list[str]:
    words = _words(name, value)
    holds = all(re.fullmatch(r"none|empty|([ab]:)?[1-9]\d{0,9}(-\d{1,10})?", w) for w in words)
    rules.require(holds, name, "be rows from 1, such as 1-3,b:40; or empty, or none", value)
    return words


def one_or_several(option: Option) -> Option:
    """The option, or a list of its values, from which any repeats are dropped."""

    def check(name: str, value: Any) -> Any:
        if not (isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0):
            return option.check(name, value)
        rules.require(0 < len(value) <= 1000, name, "hold from 1 to 1,000 values", value)
        values = list(dict.fromkeys(option.check(name, each) for each in value))
        return values if len(values) > 1 else values[0]

    return option._replace(help=f"{option.help}; one or several", check=check)


def _plot(name: str, value: Any) -> Path:
    path = rules.path(name, value).absolute()
    holds = path.suffix.lower() in (".svg", ".png", ".pdf")
    rules.require(holds, name, "end in .svg, .png or .pdf", value)
    return path


def _aggregator(name: str, value: Any) -> Any:
    return value if hasattr(value, "calibrate") else rules.text(name, value)


AGGREGATOR = Option(
    f"how sums are noised: {', '.join(get_args(AggregatorName))}, or a kernel's file.py:name",
    _aggregator,
)
ROUNDS = whole("the horizon", 1, MOST_ROUNDS)
DIM = whole("the number of experts, arms or coordinates", 1, MOST_DIM)
EPSILON = number("the privacy budget; inf for none", rules.positive, infinite=True)
Delta: TypeAlias = Annotated[
    float, number("the delta that goes with epsilon", rules.fraction, example=1e-6, zero=True)
]
Seed: TypeAlias = Annotated[int | None, whole("default: fresh entropy", 0, 2**128)]
Jobs: TypeAlias = Annotated[
    int | None, Option("threads for kernels (default: all), processes for your code", _jobs, int)
]
Time: TypeAlias = Annotated[float | None, number("a budget in seconds", rules.positive)]
Trials: TypeAlias = Annotated[
    float | None, whole("runs on each input, those that choose the test included")
]
Confidence: TypeAlias = Annotated[
    float, number("the chance that the bounds reported hold", rules.fraction, example=0.95)
]
Scheduler: TypeAlias = Annotated[Any, Option("run on this Dask cluster", metavar="ADDRESS")]
Device: TypeAlias = Annotated[DeviceName, choice("where a built-in runs", DeviceName)]
Secure: TypeAlias = Annotated[bool, switch("exact discrete noise from a cryptographic source")]
State: TypeAlias = Annotated[
    File | None, output("keep the state in this secret file, and go on from it if it exists")
]
Bandit: TypeAlias = Annotated[bool, switch("your class is given only the loss that it suffers")]
Batch: TypeAlias = Annotated[
    int | Literal["auto"] | None,
    Option("rounds that a bandit holds a play, or auto", _batch, batch),
]
DecisionSet: TypeAlias = Annotated[
    GeometryName | str | Geometry | None,
    Option("the decision set: simplex, ball, cube, p-ball[:P] or capped-simplex[:CAP]", _geometry),
]
Plot: TypeAlias = Annotated[
    File | None, Option("draw all the curves in one SVG, PNG or PDF", _plot, str, "FILE")
]
Witness: TypeAlias = Annotated[File | None, output("store the finding, for replay")]


class SumOptions(Request):
    """Noise on running sums."""

    aggregator: Annotated[AggregatorName | Any, AGGREGATOR] = None
    noise: Annotated[
        NoiseName | None, choice("the noise's law or, for a bandit, its form", NoiseName)
    ] = None


class LearnerOptions(SumOptions):
    """Built-in learners."""

    geometry: DecisionSet = None
    actions: Annotated[Any, Option("for bandit-linear: one a row", parse=Path, metavar="FILE")] = (
        None
    )
    batch: Batch = None
    restarts: Annotated[bool, switch("play as if the horizon were unknown")] = False
    eta: Annotated[float | None, number("a learning rate, not the theorem's", rules.positive)] = (
        None
    )
    gamma: Annotated[
        float | None, number("an exploration rate, not the theorem's", rules.fraction, example=0.05)
    ] = None
    fault: Annotated[str | None, Option("plant a fault; see dpverify list", rules.text)] = None


class LossOptions(Request):
    """Losses."""

    losses: Annotated[Any, Option("a file, an array, or a sequence's name", metavar="FILE")] = None
    rounds: Annotated[int | None, ROUNDS] = None
    dim: Annotated[int | None, DIM] = None
    target: Annotated[
        str | None, Option("the other columns are forecasts of this one", rules.text, str, "COLUMN")
    ] = None
    error_cap: Annotated[
        float | None, number("the forecast error that is a loss of 1", rules.positive)
    ] = None
    clip: Annotated[bool, switch("clip losses that are out of range")] = False


class FileOptions(Request):
    """Reading files."""

    header: Annotated[bool | None, switch("whether a table's first row names its columns")] = None
    columns: Annotated[
        Sequence[Any] | None,
        Option("the columns to read, by heading or position from 1", _words, metavar="A,B"),
    ] = None
    skip: Annotated[
        Sequence[Any] | None,
        Option("rows to leave out, such as 1-3,b:40; or empty, or none", _rows, metavar="ROWS"),
    ] = None
    as_: Annotated[
        FormName | None,
        choice("what a mechanism gets from a file", FormName)._replace(metavar="FORM"),
    ] = None
    key_order: Annotated[bool, switch("let the order of JSON keys in samples count")] = False


class Running(Request):
    """Running."""

    seed: Seed = None
    confidence: Confidence = 0.95
    jobs: Jobs = None


class Pages(Request):
    """Reports."""

    html: Annotated[File | None, output("write a page with charts")] = None
    junit: Annotated[File | None, output("write JUnit XML")] = None
    markdown: Annotated[File | None, output("write a summary for a pull request")] = None
