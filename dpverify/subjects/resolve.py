"""Work out, from the user's arguments, what is to be audited and on which inputs."""

import os
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from dpverify import checks, loading
from dpverify.audits import sampling
from dpverify.audits.calling import Mechanism, learner_function
from dpverify.audits.claims import ApproxDP, Claim, PureDP
from dpverify.audits.errors import InputError
from dpverify.audits.findings import Pair
from dpverify.learning import domains
from dpverify.learning.assembly import OPTIONS
from dpverify.learning.losssets import LossSet
from dpverify.losses import gather
from dpverify.results import Subject
from dpverify.subjects.builtin import BuiltIn
from dpverify.subjects.users import Code, LearnerPlays, Samples, learner_code, learner_on_pair

Options: TypeAlias = dict[str, Any]
Resolved: TypeAlias = tuple[Subject, Any, tuple[str, ...]]  # the name, the target, notes

SEARCH = ("around", "neighbours", "bounds", "special_values")
LOSSES = ("losses", "rounds", "dim", "target", "error_cap", "clip")


def _only(subject: str, options: Options, *taken: str) -> None:
    checks.unused(subject, **{key: value for key, value in options.items() if key not in taken})


def _read(value: Any) -> Any:
    """A path object names a file. A string is data, since a mechanism may take strings."""
    from dpverify.readers import read_input

    return read_input(os.fspath(value)) if isinstance(value, os.PathLike) else value


def _budget(claim: Claim) -> tuple[float, float]:
    if not isinstance(claim, PureDP | ApproxDP):
        raise InputError("a learner is built from epsilon and delta; state its claim in those")
    return claim.epsilon, claim.delta


def _sizes(options: Options) -> tuple[int | None, int | None]:
    rounds, dim = (options.get(key) for key in ("rounds", "dim"))
    return (
        None if rounds is None else checks.whole("rounds", rounds),
        None if dim is None else checks.whole("dim", dim),
    )


def _losses(options: Options, loss_set: Any) -> tuple[Any, tuple[str, ...]]:
    reading: Options = {key: options.get(key) for key in LOSSES[3:]}
    if options.get("losses") is None:
        checks.unused("an audit without a file of losses", **reading)
        return None, ()
    rounds, dim = _sizes(options)
    found = gather(options["losses"], loss_set, rounds=rounds, dim=dim, **reading)
    return found.values, found.notes


def _stored(options: Options) -> Options:
    """Options as JSON, for a witness."""
    plain = {
        key: value for key, value in options.items() if value is not None and value is not False
    }
    if "actions" in plain:
        plain["actions"] = np.asarray(plain["actions"]).tolist()
    if not isinstance(plain.get("geometry", ""), str):
        plain["geometry"] = "a custom Geometry"
    return plain


def _built_in(name: str, pair: Pair | None, claim: Claim, options: Options) -> Resolved:
    _only(f"the built-in {name}", options, *OPTIONS, "secure", "device", *(() if pair else LOSSES))
    own, secure = {key: options.get(key) for key in OPTIONS}, bool(options.get("secure"))
    own["actions"] = _read(own["actions"])
    rounds, dim = _sizes(options)
    if dim is None and own["actions"] is not None and np.ndim(own["actions"]) == 2:
        dim = np.shape(own["actions"])[1]
    device = options.get("device") or "cpu"
    target = BuiltIn(name, *_budget(claim), own, rounds, dim, secure=secure, device=device)
    subject = Subject("builtin", name, _stored({**own, "secure": secure}))
    if pair:
        return subject, target.on_pair(pair), ()
    losses, notes = _losses(options | {"dim": dim}, target.loss_set)
    return subject, replace(target, losses=losses), notes


def _learner(code: Any, name: str, pair: Pair | None, claim: Claim, options: Options) -> Resolved:
    _only("a learner class", options, "bandit", "geometry", *(() if pair else LOSSES))
    epsilon, delta = _budget(claim)
    learner_function(code, dim=2, rounds=2, epsilon=epsilon, delta=delta)  # check its signature
    plays = LearnerPlays(code, epsilon, delta, bool(options.get("bandit")))
    subject = Subject(
        "learner", name, _stored({key: options.get(key) for key in ("bandit", "geometry")})
    )
    if pair:
        return subject, learner_on_pair(plays, pair), ()

    def loss_set(dim: int) -> Any:
        geometry = options.get("geometry")
        return domains.find(geometry, dim).losses if geometry else LossSet(dim)

    losses, notes = _losses(options, loss_set)
    return subject, learner_code(plays, loss_set, *_sizes(options), losses), notes


def _function(code: Any, name: str, pair: Pair | None, options: Options) -> Resolved:
    Mechanism(code)  # check its signature
    _only(
        "a function on a given pair" if pair else "a function", options, *(() if pair else SEARCH)
    )
    if pair:
        return Subject("function", name), Code(code, [pair], [pair]), ()
    if options.get("around") is None:
        raise InputError(
            "give two neighbouring inputs (--inputs A B), or one to search around (--around)"
        )
    if options.get("neighbours") is None:
        raise InputError("say which inputs are neighbours: l1, linf, replace or add-remove")
    found = sampling.neighbours(
        _read(options["around"]), options["neighbours"], options.get("bounds"),
        bool(options.get("special_values")),
    )  # fmt: skip
    return Subject("function", name), Code(code, found, found), ()


def _samples(given: Any, options: Options) -> Resolved:
    from dpverify.readers import read_sample_pair

    _only("stored samples", options, "samples")
    if isinstance(given, str) or not hasattr(given, "__len__") or len(given) != 2:
        raise InputError(
            "samples must be two files or two sequences of outputs, one for each input"
        )
    if all(isinstance(each, str | os.PathLike) for each in given):
        name = " and ".join(map(os.fspath, given))
        return Subject("samples", name), Samples(*read_sample_pair(*given)), ()
    return Subject("samples", "the given samples"), Samples(*given), ()


def resolve(subject: Any, pair: Pair | None, claim: Claim, options: Options) -> Resolved:
    """The target has `default_budget`, `sample`, `align` and, if it is code, `retest`."""
    if options.get("samples") is not None:
        if subject is not None or pair:
            raise InputError("samples are audited on their own; leave out the mechanism and inputs")
        return _samples(options["samples"], options)
    if subject is None:
        raise InputError("name what to audit: a built-in such as hedge, file.py:name, or --samples")
    if pair:
        pair = Pair(_read(pair.a), _read(pair.b), pair.label)
    if isinstance(subject, str) and not loading.is_reference(subject):
        return _built_in(subject, pair, claim, options)
    code = loading.load(subject) if isinstance(subject, str) else subject
    name = subject if isinstance(subject, str) else loading.reference_to(code)
    if loading.is_learner(code):
        return _learner(code, name, pair, claim, options)
    return _function(code, name, pair, options)
