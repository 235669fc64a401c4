"""The bounds against exact sums and closed forms, and whole audits against their stated level."""

import math

import numpy as np
import pytest
from scipy import stats

from benchmarks import false_alarms
from dpverify_audits.claims import ZCDP, ApproxDP, GaussianDP, PureDP
from dpverify_audits.sampling import bounds
from dpverify_audits.sampling.bounds import Level, lower_limit, upper_limit
from dpverify_audits.sampling.events import best_cut

ONE = PureDP(1.0)


@pytest.mark.parametrize("alpha", [0.5, 0.025, 1e-12])
@pytest.mark.parametrize("trials", [1000, 10**6, 10**8, 10**9, 10**11])
def test_limits_are_valid_and_tight_at_awkward_counts(trials, alpha):
    for hits in {0, 1, 999, 1000, trials // 3, trials - 1000, trials - 999, trials}:
        low, high = lower_limit(hits, trials, alpha), upper_limit(hits, trials, alpha)
        assert 0 <= low <= hits / trials <= high <= 1
        assert hits == 0 or stats.binom.sf(hits - 1, trials, low) <= alpha
        assert hits == trials or stats.binom.cdf(hits, trials, high) <= alpha
        assert (high - low) * trials < 16 * math.sqrt(min(hits, trials - hits)) + 60


def test_a_wrong_limit_from_the_library_is_not_believed(monkeypatch):
    from statsmodels.stats import proportion

    real = proportion.proportion_confint

    def faulty(count, *rest, **keywords):
        return (0.9, 1e-9) if count == 50 else real(count, *rest, **keywords)

    monkeypatch.setattr(proportion, "proportion_confint", faulty)
    level, cap = Level(0.02, independent=False), stats.beta.ppf(0.99, 52, 149)
    for hits, floor in ((190, stats.beta.ppf(0.01, 190, 11)), (195, stats.beta.ppf(0.01, 195, 6))):
        assert level.certified(PureDP(0.5), (hits, 50), 200) == pytest.approx(
            math.log(floor / cap), rel=1e-4
        )
    assert level.certified(ONE, (50, 1), 200) == pytest.approx(
        math.log(stats.beta.ppf(0.01, 49, 152) / stats.beta.ppf(0.99, 2, 199)), rel=1e-4
    )


@pytest.mark.parametrize("trials", [40, 1000, 10**6, 10**9])
def test_a_bound_is_the_same_from_either_library(trials):
    for hits in np.random.default_rng(0).integers(trials + 1, size=(20, 2)).tolist():
        quick = Level(0.05).bound(PureDP(0), tuple(hits), trials)
        assert Level(0.05).certified(PureDP(0), tuple(hits), trials) == pytest.approx(quick, 1e-9)


@pytest.mark.parametrize("claim", [ONE, ApproxDP(1, 0.1), GaussianDP(1), ZCDP(1)], ids=str)
@pytest.mark.parametrize("independent", [True, False])
def test_the_exact_chance_of_overstating_the_loss_is_within_alpha(claim, independent):
    trials, level = 40, Level(0.1, independent)
    counts = np.arange(trials + 1)
    floors = np.array([[lower_limit(k, trials, a) for k in counts] for a, _ in level.splits()])
    caps = np.array([[upper_limit(k, trials, a) for k in counts] for _, a in level.splits()])
    table = claim.loss(*np.broadcast_arrays(floors[:, :, None], caps[:, None, :])).min(axis=0)
    assert level.bound(claim, (35, 4), trials) == table[35, 4]
    assert level.ceiling(claim, trials) == pytest.approx(table[trials, 0])
    chances = np.linspace(0.01, 0.99, 30)
    laws = stats.binom.pmf(counts, trials, chances[:, None])
    errors = [
        laws[i] @ (table > max(0, claim.loss(p, q))) @ laws[j]
        for i, p in enumerate(chances)
        for j, q in enumerate(chances)
    ]
    assert 0.001 < max(errors) <= level.alpha


@pytest.mark.parametrize("alpha", [0.9, 0.05, 1e-9])
def test_the_bands_spend_no_more_than_alpha(alpha):
    floors, caps = np.array(Level(alpha).splits()).T
    assert (np.diff(floors) <= 0).all()
    assert caps[0] + floors @ np.diff(caps, append=1) <= alpha * (1 + 1e-12)


def test_losses_match_their_closed_forms():
    assert ApproxDP(1, 0.1).loss(0.5, 0.1) == pytest.approx(math.log(4))
    cuts = np.linspace(-4, 5, 19)
    often, rarely = stats.norm.sf(cuts - 1), stats.norm.sf(cuts)
    assert GaussianDP(1).loss(often, rarely) == pytest.approx(1)
    assert 0.3 < ZCDP(1).loss(often, rarely).max() <= 0.5
    # Randomized response is exactly (epsilon tanh(epsilon / 2))-zCDP.
    chance = 1 / (1 + math.exp(-2))
    assert ZCDP(1).loss(chance, 1 - chance) == pytest.approx(2 * math.tanh(1), rel=2e-3)


@pytest.mark.parametrize("claim", [PureDP(0), ONE, PureDP(9), GaussianDP(2), ZCDP(3)], ids=str)
def test_trials_to_refute_is_the_least_that_could(claim):
    level, size = Level(0.05), claim.size
    needed = level.trials_to_refute(claim)
    assert level.bound(claim, (needed - 1, 0), needed - 1) <= size
    assert level.bound(claim, (needed, 0), needed) > size


def test_the_event_is_chosen_by_its_bound_and_not_its_raw_ratio():
    counts = np.array([[6_000, 3_996, 4], [8_500, 1_500, 0]])
    cut = best_cut(counts, ONE, 50_000, Level(0.05))
    assert (cut.low, cut.side) == (1, 0)


def test_whole_audits_keep_their_level():
    """At confidence 0.5, so that an excess would show. A valid audit fails with chance 0.001."""
    case = false_alarms.CASES["randomized response"]
    alarms = false_alarms.count_alarms(case, audits=60, confidence=0.5)
    assert 0 < alarms <= false_alarms.allowed(60, 0.5)


def test_the_false_alarm_check_fails_on_a_bound_with_no_margin(monkeypatch):
    monkeypatch.setattr(bounds, "lower_limit", lambda hits, trials, *_: hits / trials)
    monkeypatch.setattr(bounds, "upper_limit", lambda hits, trials, *_: hits / trials)
    case = false_alarms.CASES["randomized response"]
    assert false_alarms.count_alarms(case, 30, 0.95) > false_alarms.allowed(30, 0.95)
