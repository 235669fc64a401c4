"""Go through the pairs, and report the worst."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from dpverify.audits.alignment.search import Aligner
from dpverify.audits.alignment.subject import GiveUp, NoAlignment, NoVerdict, Subject
from dpverify.audits.alignment.verdicts import Verdict, diagnose, judge
from dpverify.audits.claims import Claim, PureDP
from dpverify.audits.errors import InputError
from dpverify.audits.findings import AlignmentFinding, Pair
from dpverify.audits.progress import progress

# A pair, and a way to get its views of the mechanism: the first to give a verdict counts.
Case: TypeAlias = tuple[Pair, Callable[[], Iterable[Subject]]]

_GRAVITY = {"covered": 0, "information": 1, "exceeded": 2}


def deadline_after(seconds: float | None) -> float:
    return math.inf if seconds is None else time.monotonic() + seconds


def worst_pair(cases: Iterable[Case], claim: Claim, seed: int, deadline: float) -> AlignmentFinding:
    """Align each case until the deadline. A pair with no alignment ends the search."""
    aligner = Aligner(isinstance(claim, PureDP), seed)
    worst: tuple[Verdict, Pair] | None = None
    failures: list[tuple[str, Pair]] = []
    tried, stop = 0, ""
    with np.errstate(all="ignore"), progress("aligning", None, "pairs") as bar:
        for pair, views in cases:
            if tried and time.monotonic() > deadline:
                stop = f"; time ran out after {tried} of the pairs"
                break
            try:
                outcome = _judge_views(aligner, views(), claim)
            except NoVerdict as reason:
                failures.append((str(reason), pair))
            except GiveUp as reason:
                if not tried:
                    return AlignmentFinding("inapplicable", str(reason), pair=pair)
                stop = f"; stopped after {tried} of the pairs: {reason}"
                break
            else:
                if isinstance(outcome, AlignmentFinding):
                    return replace(outcome, pair=pair, pairs_tried=tried + 1)
                if worst is None or _is_worse(outcome, worst[0]):
                    worst = outcome, pair
            tried += 1
            bar.update(1)
        if not tried:
            raise InputError("there is no pair of inputs to align; give at least one")
        if worst is None:
            why, pair = failures[0]
            return AlignmentFinding("inapplicable", why + stop, pair=pair, pairs_tried=tried)
        finding = diagnose(worst[0], claim)
    if failures:
        stop = f"; {len(failures)} of {tried} pairs gave no cost ({failures[0][0]}){stop}"
    return replace(finding, reason=finding.reason + stop, pair=worst[1], pairs_tried=tried)


def _is_worse(new: Verdict, old: Verdict) -> bool:
    # The margin keeps the first of pairs that differ by rounding alone.
    return (_GRAVITY[new.status], new.price) > (_GRAVITY[old.status], old.price * (1 + 1e-6))


def _judge_views(
    aligner: Aligner, views: Iterable[Subject], claim: Claim
) -> Verdict | AlignmentFinding:
    failures = []
    for subject in views:
        try:
            return judge(aligner.align(subject), claim)
        except NoVerdict as reason:
            failures.append(reason)
        except np.linalg.LinAlgError:
            failures.append(NoVerdict("the equations for the shift are too ill-conditioned"))
        except NoAlignment as obstacle:
            if subject.draws_aside or subject.other_randomness(thorough=True):
                raise NoVerdict(f"{obstacle}; but draws of other kinds may cover it") from None
            rounds = subject.output_rounds
            return AlignmentFinding(
                "exceeded",
                f"no alignment exists: {obstacle}",
                epsilon=math.inf,
                first_round=None if rounds is None else int(rounds[obstacle.output]) + 1,
            )
    raise failures[0]
