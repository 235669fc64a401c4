"""A user's learner class as a mechanism, and the neighbours of any learner's losses."""

from dataclasses import replace
from typing import Any

import numpy as np

from dpverify.learners import domains
from dpverify.options import rules
from dpverify.options.requests import AuditRequest
from dpverify.options.shared import LearnerOptions
from dpverify.reports.audit import Subject
from dpverify.subjects import declared
from dpverify.subjects.losses import gather, size_of
from dpverify.subjects.target import Target, claim_of, learner_budget
from dpverify_audits.errors import InputError
from dpverify_audits.findings import Pair
from dpverify_audits.interfaces import Mechanism, Neighbours
from dpverify_audits.jitted import learner_plays
from dpverify_audits.neighbours import Given
from dpverify_audits.neighbours.losssets import LossSet, as_numbers
from dpverify_audits.neighbours.rounds import Rounds


def stored_options(request: AuditRequest) -> dict[str, Any]:
    """The options that shape a learner, as JSON."""
    options = request.given(LearnerOptions)
    options |= {name: True for name in ("secure", "bandit") if getattr(request, name)}
    if "actions" in options:
        options["actions"] = np.asarray(options["actions"]).tolist()
    if hasattr(options.get("aggregator"), "name"):
        options["aggregator"] = options["aggregator"].name
    if not isinstance(options.get("geometry", ""), str):
        options["geometry"] = "a custom Geometry"
    return options


def loss_neighbours(
    request: AuditRequest, pair: Pair | None, sweep: Rounds
) -> tuple[Neighbours, tuple[str, ...]]:
    """The given pair, the neighbours of the given losses, or else `sweep`; and any notes."""
    if pair:
        pair = replace(pair, a=as_numbers("input a", pair.a, 2), b=as_numbers("input b", pair.b, 2))
        if sweep.compiled:  # a user's class may have neighbours and losses of its own kind
            if not sweep.holds(pair):
                raise InputError("a learner's inputs must have one shape, and differ in one round")
            replace(sweep, data=pair.a).bases(exact=False)  # refuse too many cells
            sweep.loss_set(pair.a.shape[1]).require(np.vstack([pair.a, pair.b]))
        return Given(None, [pair]), ()
    if request.losses is None:
        reading = {name: getattr(request, name) for name in ("target", "error_cap", "clip")}
        rules.unused("an audit without a file of losses", **reading)
        return sweep, ()
    found = gather(request, sweep.loss_set)
    return replace(sweep, data=found.values), found.notes


def class_target(request: AuditRequest, pair: Pair | None, cls: Any, name: str) -> Target:
    def loss_set(dim: int) -> LossSet:
        return domains.find(geometry, dim).losses if geometry else LossSet(dim)

    claim = claim_of(request)
    plays = learner_plays(cls, *learner_budget(claim), request.bandit)
    size = size_of(request, as_numbers("input a", pair.a, 2) if pair else request.losses)
    geometry = request.geometry or declared.decision_set(plays, *size)
    near, notes = loss_neighbours(
        request, pair, Rounds(None, loss_set, request.rounds, request.dim)
    )
    subject = Subject("learner", name, stored_options(request))
    return Target(
        request, claim, subject, Mechanism(function=plays, by_round=True), near, cls, notes
    )
