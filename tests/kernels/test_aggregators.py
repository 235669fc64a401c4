"""Each aggregator's noise is a matrix times its draws. Impulses on a tape give that matrix."""

import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.random import SeedSequence
from numpy.testing import assert_allclose
from scipy import linalg
from scipy.optimize import linprog

from dpverify.engine.cpu import draw_vectors
from dpverify.learners.aggregators import calibrate, toeplitz
from dpverify_kernels import aggregators, faults
from dpverify_kernels.convolution import CausalFilter
from dpverify_kernels.driver import noise_runner
from dpverify_kernels.random import noise
from tests import oracles_noise as oracle

DELTA = 1e-6
KINDS = [
    *((name, law) for name in ("tree", "kary", "honaker") for law in ("laplace", "gaussian")),
    ("toeplitz", "gaussian"),
    ("blt", "gaussian"),
]
HORIZONS = [1, 2, 3, 4, 5, 8, 9, 16, 17, 41, 64, 65]
every_kind = pytest.mark.parametrize(("name", "law"), KINDS)


def plan_for(name, law, rounds, **changes):
    return replace(calibrate(name, law, rounds, 1, 1.0, 1.0, DELTA), **changes)


def matrix_of(plan, rounds, phase=0):
    """Shaped (rounds, draws), at scale 1: lane j of the tape holds an impulse in draw j."""
    if plan.name == "toeplitz":
        return plan.premix(rounds, plan.padded)(np.eye(2 * rounds))
    shape, cursors = np.array(replace(plan, scale=1.0).shape), np.zeros(rounds, np.int64)

    def run(draw, tape, lanes):
        store, out = np.zeros((plan.registers, 1, lanes)), np.zeros((rounds, 1, lanes))
        source = noise.tape_source(tape, phase)
        noise_runner(plan.kernel, draw)(source, shape, store, 0, out, cursors)
        return out[:, 0]

    run(noise.count_terms, np.zeros((0, 0, 0)), 1)
    draws = max(1, cursors[-1])
    return run(noise.term_tape, np.eye(draws)[:, None], draws)


def columns(matrix):
    """Draws are exchangeable and symmetric, so the sorted columns, up to sign, fix the law."""
    used = matrix.T[np.abs(matrix).max(axis=0, initial=0) > 1e-6]
    signed = [column * np.sign(column[np.abs(column).argmax()]) for column in used]
    return sorted(tuple(column.round(6)) for column in signed)


def check_matrix(plan, name, law, rounds):
    ours, theirs = matrix_of(plan, rounds), oracle.design(name, law, rounds, plan.padded)
    assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-9)
    assert_allclose(columns(ours), columns(theirs), atol=2e-6)


def check_one_marginal(plan, rounds):
    """Every round weighs its draws alike; for normal draws only the variance matters."""
    weights = np.sort(np.abs(matrix_of(plan, rounds)), axis=1)
    assert_allclose(np.square(weights).sum(axis=1), plan.variance, rtol=1e-9)
    if plan.law != "gaussian":
        assert_allclose(weights - weights[0], 0, atol=1e-12)


def spent(plan, rounds, phase=0):
    """The epsilon, or the mu, of the cheapest shift of the draws that hides the worst loss."""
    matrix, costs = matrix_of(plan, rounds, phase), []
    for changed in range(rounds - 1):
        step = 1.0 * (np.arange(rounds) > changed)
        if plan.law == "gaussian":
            shift = np.linalg.lstsq(matrix, step)[0]
            costs.append(np.linalg.norm(shift) if np.allclose(matrix @ shift, step) else math.inf)
        else:
            found = linprog(
                np.ones(2 * matrix.shape[1]), A_eq=np.hstack([matrix, -matrix]), b_eq=step
            )
            costs.append(found.fun if found.success else math.inf)
    return max(costs) / plan.scale


@every_kind
@pytest.mark.parametrize("padded", [True, False])
def test_the_matrix_is_the_definitions(name, law, padded):
    for rounds in HORIZONS:
        check_matrix(plan_for(name, law, rounds, padded=padded), name, law, rounds)


@pytest.mark.parametrize(("law", "rounds", "levels"), [("laplace", 1000, 3), ("gaussian", 400, 3)])
def test_a_tall_kary_tree(law, rounds, levels):
    plan = plan_for("kary", law, rounds, padded=False)
    assert plan.levels >= levels
    check_matrix(plan, "kary", law, rounds)


@every_kind
def test_every_round_has_one_law(name, law):
    for rounds in HORIZONS:
        check_one_marginal(plan_for(name, law, rounds), rounds)


@every_kind
@pytest.mark.parametrize("rounds", [2, 3, 8, 9, 17])
def test_the_scale_pays_for_the_worst_loss(name, law, rounds):
    budget = oracle.gaussian_mu(1.0, DELTA) if law == "gaussian" else 1.0
    bare = spent(plan_for(name, law, rounds, padded=False), rounds)
    assert spent(plan_for(name, law, rounds), rounds) <= bare * (1 + 1e-7) <= budget * (1 + 2e-7)
    if name in ("tree", "toeplitz", "blt"):
        assert bare == pytest.approx(budget, rel=1e-7)


@pytest.mark.parametrize("columns", [1, 5, 64, 131])
@pytest.mark.parametrize("rounds", [1, 2, 3, 4, 32, 33, 34, 700])
def test_the_causal_filter_equals_the_matrix_product(rounds, columns):
    rng = np.random.default_rng(rounds)
    series, weights = rng.normal(size=rounds - 1), rng.normal(size=rounds)
    values = rng.normal(size=(2 * rounds, columns))
    expected = weights[:, None] * values[1::2]
    expected[1:] += np.tril(linalg.toeplitz(series)) @ values[2::2]
    assert_allclose(CausalFilter(series, weights)(values), expected, atol=1e-12)


@pytest.mark.parametrize(("dim", "lanes"), [(70, 1), (3, 5), (3, 64)])
def test_fresh_draws_are_filtered_as_given_ones_are(dim, lanes):
    mix, out = toeplitz.toeplitz_premix(9, True), np.empty((9, dim, lanes))
    mix.of_normals(noise.random_source(SeedSequence(1)), out)
    groups, source = (3 if lanes == 64 else 1), noise.random_source(SeedSequence(1))
    draws = [
        draw_vectors(noise.gaussian, source, 18, out[0].size // groups, 1) for _ in range(groups)
    ]
    assert_allclose(out.reshape(9, -1), mix(np.hstack(draws))[..., 0], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("tree", {"kernel": aggregators.fresh}),
        ("tree", {"kernel": faults.reused}),
        ("kary", {"kernel": faults.kary_redrawn}),
    ],
)
def test_redrawn_or_reused_noise_is_caught_though_each_round_looks_right(name, changes):
    plan = plan_for(name, "laplace", 41, **changes)
    check_one_marginal(plan, 41)
    assert spent(plan, 41) > 1.2
    with pytest.raises(AssertionError):
        check_matrix(plan, name, "laplace", 41)


def test_missing_padding_is_caught():
    with pytest.raises(AssertionError):
        check_one_marginal(plan_for("tree", "laplace", 9, padded=False), 9)
