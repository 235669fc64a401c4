"""Work out, from a request, what is to be audited and on which inputs."""

import inspect
import os
import re
from collections.abc import Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dpverify.inputs import code
from dpverify.inputs.canaries import read_canaries
from dpverify.inputs.inputs import is_table_file, read_inputs
from dpverify.inputs.pairs import difference, identical
from dpverify.inputs.samples import read_samples
from dpverify.options import rules
from dpverify.options.base import options_of
from dpverify.options.requests import AuditRequest, SearchOptions
from dpverify.options.shared import FileOptions, LearnerOptions, LossOptions
from dpverify.reports.audit import Subject
from dpverify.subjects.losses import require_used
from dpverify.subjects.relations import relation_around
from dpverify.subjects.target import Target, claim_of
from dpverify_audits.errors import InputError
from dpverify_audits.findings import Pair
from dpverify_audits.interfaces import Mechanism
from dpverify_audits.mechanisms import Function
from dpverify_audits.neighbours import Given

_TABLE = re.compile(r"((pd|pandas)[\w.]*\.)?DataFrame")
_OPTIONAL = re.compile(r"<class |(typing\.)?(Optional|ForwardRef)|\|? ?None ?\|?|[][()'\"> ]")


def is_built_in(subject: Any) -> bool:
    """Whether it is a built-in's name, or a learner of the same kind."""
    found = code.loaded(subject)
    return isinstance(found, str) or code.is_kernel(found)


def _read(
    given: Sequence[Any], options: FileOptions, as_table: bool = False
) -> tuple[list[Any], list[str]]:
    """A path object names a file. A string is data, since a mechanism may take strings."""
    paths = [Path(each) for each in given if isinstance(each, os.PathLike)]
    require_used(options, paths, "as_")
    values, notes = read_inputs(paths, options, as_table)
    return [values.pop(0) if isinstance(each, os.PathLike) else each for each in given], notes


def _takes_table(function: Any) -> bool:
    """Whether the first parameter is annotated as a pandas table, or as an optional one."""
    annotations = []
    for evaluate in (False, True):  # a string may be an alias, or a name for type checkers alone
        with suppress(Exception):
            first, *_ = inspect.signature(function, eval_str=evaluate).parameters.values()
            annotations.append(_OPTIONAL.sub("", str(first.annotation)))
    return any(map(_TABLE.fullmatch, annotations[-1:]))


def _given_pair(request: AuditRequest, as_table: bool) -> tuple[Pair, list[str]]:
    (a, b), notes = _read(request.inputs or (request.a, request.b), request, as_table)
    if identical(a, b):
        cause = "a and b are the same input, so no audit could fail; make them neighbours"
        raise InputError(". ".join([cause, *notes]))
    return Pair(a, b), [*notes, difference(a, b)] if notes else []


def _only(subject: str, request: AuditRequest, *taken: str) -> None:
    given = request.given(SearchOptions, LossOptions, LearnerOptions)
    given |= {"bandit": request.bandit, "secure": request.secure, "device": request.device != "cpu"}
    rules.unused(subject, **{key: value for key, value in given.items() if key not in taken})


def resolve(request: AuditRequest, pair: Pair | None = None) -> Target:
    """`pair` is a witness's, which stands in for the request's inputs."""
    if request.samples is not None:
        return _samples(request)
    if request.canaries is not None:
        return _canaries(request)
    subject, home = request.subject, os.getcwd()
    found = code.load(subject) if code.is_reference(subject) else subject
    with chdir(home):  # the import may have changed the folder
        return _target(request, pair, found)


def _target(request: AuditRequest, pair: Pair | None, found: Any) -> Target:
    subject, notes = request.subject, list[str]()
    as_table = request.as_ == "table" if request.as_ else _takes_table(found)
    if pair is None and (request.inputs or request.a is not None):
        pair, notes = _given_pair(request, as_table)
    if is_built_in(subject) or code.is_learner(found):
        if not pair and request.losses is None:
            require_used(request, [])
        target = _learner(request, pair, found)
    else:
        target = _function(request, pair, found, as_table)
    return replace(target, notes=(*notes, *target.notes))


def _name(subject: Any) -> str:
    return subject if isinstance(subject, str) else code.reference_to(subject)


def _learner(request: AuditRequest, pair: Pair | None, found: Any) -> Target:
    subject, losses = request.subject, () if pair else options_of(LossOptions)
    if is_built_in(subject):
        from dpverify.subjects.builtin import built_in_target

        taken = (*options_of(LearnerOptions), "secure", "device", *losses)
        _only(f"the built-in {getattr(subject, 'name', subject)}", request, *taken)
        return built_in_target(request, pair)
    from dpverify.subjects.classes import class_target

    _only("a learner class", request, "bandit", "geometry", *losses)
    return class_target(request, pair, found, _name(subject))


def _function(request: AuditRequest, pair: Pair | None, found: Any, as_table: bool) -> Target:
    Function(found)  # check its signature
    searching = () if pair else options_of(SearchOptions)
    _only("a function on a given pair" if pair else "a function", request, *searching)
    target = Target(
        request, claim_of(request), Subject("function", _name(request.subject)),
        Mechanism(function=found), Given(None, [pair] if pair else []), found,
    )  # fmt: skip
    if pair:
        return target
    if request.around is None:
        raise InputError(
            "give two neighbouring inputs (--inputs A B), or one to search around (--around)"
        )
    if isinstance(request.around, os.PathLike) and not request.as_:
        named = [request.unit or "0", *(request.bounds if isinstance(request.bounds, dict) else ())]
        has_names = not all(str(each).isdigit() for each in named)  # which an array would lose
        as_table |= has_names and is_table_file(Path(request.around))
    (around,), notes = _read([request.around], request, as_table)
    return replace(target, neighbours=relation_around(around, request), notes=tuple(notes))


def _samples(request: AuditRequest) -> Target:
    if request.inputs or request.a is not None:
        raise InputError("samples are audited on their own; leave out the inputs")
    _only("stored samples", request)
    assert request.samples is not None
    name, (a, b), notes = "the given samples", request.samples, list[str]()
    paths = [Path(each) for each in (a, b) if isinstance(each, str | os.PathLike)]
    require_used(request, paths, "key_order")
    if len(paths) == 1:
        raise InputError("give the samples as two files or as two sequences, not one of each")
    if paths:
        name, ((a, b), notes) = f"{os.fspath(a)} and {os.fspath(b)}", read_samples(paths, request)
    # Equal mappings are different outputs if their keys come in another order.
    if identical(a, b) and len(a) and (not isinstance(a, list) or repr(a) == repr(list(b))):
        raise InputError(
            "the two samples are the same, so no audit could fail; make one on each of two "
            "neighbouring inputs, with different seeds"
        )
    mechanism = Mechanism(outputs=(a, b), hidden_noise="stored samples do not show their noise")
    subject = Subject("samples", name)
    return Target(request, claim_of(request), subject, mechanism, Given(None, []), None, (*notes,))


def _canaries(request: AuditRequest) -> Target:
    assert request.canaries is not None
    _only("canaries", request)
    rules.unused(
        "canaries", inputs=request.inputs or request.a is not None, trials=request.trials,
        float_bits=request.float_bits, checkpoint=request.checkpoint,
    )  # fmt: skip
    paths = [Path(each) for each in request.canaries if isinstance(each, str | os.PathLike)]
    require_used(request, paths)
    scores, notes = read_canaries(request.canaries, request)
    mechanism = Mechanism(canaries=scores, hidden_noise="scores of canaries do not show the noise")
    subject = Subject("samples", " and ".join(map(str, paths)) or "the run behind these canaries")
    return Target(request, claim_of(request), subject, mechanism, Given(None, []), None, (*notes,))
