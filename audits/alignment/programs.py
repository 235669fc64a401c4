"""Align compiled learners, which run many tapes at once."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from dpverify.audits.alignment.pairs import deadline_after, worst_pair
from dpverify.audits.alignment.program import Program
from dpverify.audits.alignment.subject import Noise, NoVerdict, Subject
from dpverify.audits.arrays import Floats
from dpverify.audits.claims import Claim
from dpverify.audits.findings import AlignmentFinding, Pair

MAX_ROUNDS = 4_100
MAX_CELLS = 400_000
MAX_WIDTH = 1_024


def align_programs(
    cases: Iterable[tuple[Program, Pair]], claim: Claim, *, seed: int, seconds: float | None = None
) -> AlignmentFinding:
    """Report the worst of these pairs. After `seconds`, no further pair is taken."""
    views = ((pair, partial(_views, program, pair)) for program, pair in cases)
    return worst_pair(views, claim, seed, deadline_after(seconds))


def _views(program: Program, pair: Pair) -> list[Subject]:
    return [_ProgramSubject(program, pair)]


class _ProgramSubject(Subject):
    built_in = True
    logarithmic = True

    def __init__(self, program: Program, pair: Pair) -> None:
        self.program, self.inputs, self.layout = program, (pair.a, pair.b), program.layout
        law, width = self.layout.law, self.layout.width
        cells = width * len(self.layout.vector_rounds)
        self.output_rounds = np.asarray(self.layout.output_rounds)
        if not cells or not len(self.output_rounds):
            raise NoVerdict("the learner draws no noise that can be aligned")
        for size, limit, what in (
            (self.output_rounds.max() + 1, MAX_ROUNDS, "rounds"),
            (width, MAX_WIDTH, "coordinates"),
            (cells, MAX_CELLS, "draws"),
        ):
            if size > limit:
                raise NoVerdict(f"{size:,} {what} is past alignment's limit of {limit:,}")
        self.cell_rounds = np.repeat(self.layout.vector_rounds, width)
        self.vector_width = width
        gaussian = np.full(cells, law == "gaussian")
        if width > 1 and (law == "l2" or law == "max"):
            self.noise = Noise(gaussian, law, width)
        else:
            self.noise = Noise(gaussian)

    def run(self, side: int, tapes: Floats) -> Floats:
        # Copies both ways: a kernel may write to its tape, or reuse its buffer of outputs.
        return np.array(self.program.run(self.inputs[side], np.array(tapes, order="C")))

    def name_output(self, index: int) -> str:
        return self.program.name_output(index)

    def source(self, cell: int) -> str:
        return self.layout.source
