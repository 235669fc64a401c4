import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dpverify
from benchmarks import baseline
from dpverify.engine import cpu
from dpverify.learners.catalogue import LEARNERS
from tests.kernels.laws import check_same_law
from tests.oracles_cases import Taped, oracle_of, spec_of

LOSSES = np.random.default_rng(0).random((11, 3))
VARIANTS = [
    *((name, {}) for name in LEARNERS),
    ("hedge", {"aggregator": "toeplitz", "delta": 1e-6}),
    ("hedge", {"aggregator": "auto"}),
    ("bandit-linear", {"geometry": "ball", "restarts": True}),
]


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_a_seed_gives_the_same_plays_for_any_jobs(name, options, monkeypatch):
    monkeypatch.setattr(cpu, "TASK_CELLS", 20_000)  # several chunks, and a ragged last block
    losses = oracle_of(spec_of(name, **options)).set.losses(11, np.random.default_rng(0))

    def plays(seed, jobs):
        return dpverify.simulate(
            name, losses, epsilon=4, trials=2003, seed=seed, jobs=jobs, **options
        )

    assert_array_equal(plays(1, 1), plays(1, 2))
    assert_array_equal(plays(1, 1), plays(1, 5))
    assert (plays(1, 1) != plays(2, 1)).any()
    assert (plays(None, 1) != plays(None, 1)).any()


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_a_long_run_played_in_spans_equals_one_played_at_once(name, options, monkeypatch):
    losses = oracle_of(spec_of(name, **options)).set.losses(50, np.random.default_rng(0))
    whole = dpverify.simulate(name, losses, epsilon=4, trials=5, seed=1, **options)
    monkeypatch.setattr(cpu, "TASK_CELLS", 5 * 3 * 7)
    assert_array_equal(
        dpverify.simulate(name, losses, epsilon=4, trials=5, seed=1, **options), whole
    )


@pytest.mark.parametrize("dim", [2, 3, 8, 12, 63, 64, 67])
@pytest.mark.parametrize(("rounds", "trials"), [(1, 8), (64, 9), (77, 75)])
def test_every_play_is_stored_in_its_place(rounds, trials, dim, monkeypatch):
    monkeypatch.setattr(cpu, "TASK_CELLS", 5 * trials * dim)  # spans end with rounds in the buffer
    spec = spec_of("hedge", rounds=rounds, dim=dim)
    taped, losses = Taped(spec, lanes=trials), np.random.default_rng(0).random((rounds, dim))
    np.testing.assert_allclose(taped.compiled(losses), taped.expected(losses), atol=1e-12)


def beside_the_baseline(rounds, dim, **options):
    """Each round's log-odds, and its change since round 1, since the last round and the parent."""
    losses, t, found = np.random.default_rng(1).random((rounds, dim)), np.arange(rounds), []
    for plays in (
        dpverify.simulate("hedge", losses, epsilon=2, trials=20_000, seed=0, **options),
        baseline.simulate(losses, 2, 20_000),
    ):
        odds = np.log(plays[:, :, 0] / plays[:, :, -1])
        changes = [odds - odds[:, earlier] for earlier in (0 * t, t - 1, t & (t - 1))]
        found.append(np.hstack([odds, plays[:, :, 1], *changes]))
    return found


@pytest.mark.parametrize(("rounds", "dim"), [(2, 2), (16, 2), (9, 5)])
def test_hedge_has_the_law_of_the_numpy_baseline(rounds, dim):
    check_same_law(*beside_the_baseline(rounds, dim))


@pytest.mark.parametrize("fault", ["noise/1.15", "redrawn-nodes", "no-padding"])
def test_that_comparison_can_fail(fault):
    with pytest.raises(AssertionError):
        check_same_law(*beside_the_baseline(16, 2, fault=fault))


@pytest.mark.parametrize(
    "form",
    [list, np.asfortranarray, lambda x: x.astype(int), lambda x: x.astype(bool), np.float32,
     lambda x: np.repeat(x, 2, axis=1)[:, ::2], lambda x: x.astype(">f8")],
)  # fmt: skip
def test_losses_may_come_in_any_layout_or_real_type(form):
    losses = LOSSES.round()
    expected = dpverify.simulate("hedge", losses, epsilon=1, seed=0)
    assert_array_equal(dpverify.simulate("hedge", form(losses), epsilon=1, seed=0), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learner": "hegde"}, "did you mean 'hedge'"),
        ({"losses": LOSSES[0]}, "shaped"),
        ({"losses": LOSSES[:0]}, "shaped"),
        ({"losses": [[0, 1], [0]]}, "rows of one length"),
        ({"losses": LOSSES[:, :1]}, "dim of 2 or more"),
        ({"epsilon": 0}, "above 0"),
        ({"epsilon": float("nan")}, "above 0"),
        ({"delta": 1}, "between 0 and 1"),
        ({"trials": 2.5}, "whole number"),
        ({"trials": 1e12}, "limit"),
        ({"seed": -1}, "seed"),
        ({"jobs": 0}, "jobs"),
        ({"agregator": "kary"}, "did you mean 'aggregator'"),
        ({"batch": 2}, "does not apply"),
        ({"aggregator": "blt"}, "needs a delta"),
        ({"aggregator": "max-norm", "noise": "l2"}, "max noise only"),
        ({"learner": "ftrl", "geometry": "p-ball:3"}, "1.05 to 2"),
        ({"learner": "ftrl", "geometry": "capped-simplex:0.3"}, "above 1/dim"),
        ({"learner": "bandit-linear", "actions": [[1, 0, 0], [0, 1, 0]]}, "span"),
        ({"learner": "bandit-linear", "actions": 2 * np.eye(3)}, "norm at most 1"),
        ({"learner": "bandit-linear", "losses": np.zeros((1, 100_000))}, "at most 256"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    with pytest.raises(dpverify.InputError, match=message):
        dpverify.simulate(**{"learner": "hedge", "losses": LOSSES, "epsilon": 1} | changes)
