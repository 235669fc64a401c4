"""Align one pair: find the least shift, check it by running, and note what could excuse it."""

from dataclasses import dataclass

import numpy as np

from dpverify.audits.alignment import obstacles
from dpverify.audits.alignment.attempt import Attempt
from dpverify.audits.alignment.blocks import Solution
from dpverify.audits.alignment.probing import Slopes, find_slopes
from dpverify.audits.alignment.subject import NEAR_ZERO, NoVerdict, Subject
from dpverify.audits.arrays import Floats

_FEW_CELLS = 16  # up to this many draws, other tapes are cheap enough to try


@dataclass(frozen=True)
class Alignment:
    """A shift that was checked by running the mechanism."""

    attempt: Attempt
    solution: Solution
    adaptive: tuple[Floats, ...] = ()  # if each tape needs its own shift, those of random tapes
    central: bool = True  # found near the zero tape


class Aligner:
    """Aligns one pair after another, and keeps the slopes for as long as they hold."""

    def __init__(self, pure: bool, seed: int) -> None:
        self.pure = pure
        self.rng = np.random.default_rng(seed)
        self._known: Slopes | None = None

    def align(self, subject: Subject) -> Alignment:
        """Return the alignment, or raise `NoAlignment` or `NoVerdict`."""
        try:
            return self._solve(Attempt(subject, 0, self._slopes(subject), self.rng), True)
        except NoVerdict as error:
            if subject.built_in:
                raise
            failure = error
        # An output that is clipped on one input, or at one tape, may be free at another.
        starts = [(1, self._near_zero(subject))]
        if subject.noise.cells <= _FEW_CELLS:
            starts += [(0, tape) for tape in subject.noise.draw(self.rng, 1).T / 2]
            starts += [(0, np.full(subject.noise.cells, level)) for level in (0.4, -0.4)]
        for index, (side, base) in enumerate(starts):
            try:
                slopes = find_slopes(subject, side, base, self.pure, self.rng)
                return self._solve(Attempt(subject, side, slopes, self.rng), index == 0)
            except NoVerdict:
                continue
        raise failure

    def _near_zero(self, subject: Subject) -> Floats:
        return NEAR_ZERO * self.rng.uniform(0.5, 1, subject.noise.cells)

    def _slopes(self, subject: Subject) -> Slopes:
        known, noise = self._known, subject.noise
        if (
            known is None
            or not known.gauge.smooth.any()
            or (known.jacobian.noise.norm, known.jacobian.noise.width) != (noise.norm, noise.width)
            or not np.array_equal(known.jacobian.noise.gaussian, noise.gaussian)
            or not known.hold(subject, 0, self.rng)
        ):
            known = find_slopes(subject, 0, self._near_zero(subject), self.pure, self.rng)
        self._known = known
        return known

    def _solve(self, attempt: Attempt, central: bool) -> Alignment:
        subject = attempt.subject
        if central:
            obstacles.check_unnoised(attempt)
        if not attempt.smooth.any():
            raise NoVerdict(
                "the outputs are discrete, rounded or saturated: none follows the noise"
            )
        if central:
            obstacles.check_scales(attempt)
        lanes = 8 if central else 64  # after one failure, agreement is more often luck
        solution = attempt.chord(np.zeros(subject.noise.cells))
        if solution is None and central:
            obstacles.check_uncovered(
                attempt, attempt.jacobian.solve(attempt.gap, attempt.errors).shift
            )
        misfit = attempt.misfit(solution.shift, lanes) if solution else None
        if solution and misfit is None:
            return Alignment(attempt, solution, central=central)
        if central and (alignment := self._adapt(attempt)):
            return alignment
        if solution is None and (near := attempt.newton()) is not None:
            solution = attempt.chord(near)
            misfit = attempt.misfit(solution.shift, lanes) if solution else None
        if solution is None:
            raise NoVerdict("the search for a shift did not converge, which shows nothing")
        if misfit is None:
            return Alignment(attempt, solution, central=central)
        name = subject.name_output(misfit)
        if attempt.smooth[misfit]:
            raise NoVerdict(f"the shift that aligns {name} near zero noise fails for other noise")
        raise NoVerdict(f"{name} is discrete, rounded or saturated: it does not follow the noise")

    def _adapt(self, attempt: Attempt) -> Alignment | None:
        """Let each draw's shift depend on the earlier outputs, as a bandit's must."""
        subject = attempt.subject
        random = subject.noise.draw(self.rng, 15 if subject.built_in else 4)
        shifts = attempt.one_by_one(np.hstack([attempt.base[:, None], random]))
        if shifts is None:
            return None
        if (np.abs(shifts - shifts[:, :1]) <= 1e-6 * np.abs(shifts).max()).all():
            if attempt.misfit(shifts[:, 0]) is not None:
                return None
            shifts = shifts[:, :1]
        error = attempt.in_noise_scales(attempt.errors).max() + 1e-7
        doubt = np.minimum(1, error / np.maximum(np.abs(shifts).max(axis=1), error))
        return Alignment(attempt, Solution(shifts[:, 0], doubt, True), tuple(shifts.T[1:]))
