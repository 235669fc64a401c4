"""Users' kernels, as learners and aggregators. Each audit of a sound one errs once in 10^6."""

import math
from functools import partial

import numpy as np
import pytest

import dpverify

LOSSES = np.random.default_rng(0).uniform(-1, 1, (9, 2)) / 2
audit = partial(
    dpverify.audit, epsilon=1, rounds=5, dim=2, trials=20_000, confidence=1 - 1e-6, seed=0
)


@dpverify.learner_kernel("cube")
def clipped(t, sums, rate, memory, play):
    for i in range(len(sums)):
        for trial in range(sums.shape[1]):
            play[i, trial] = min(1.0, max(-1.0, -rate * sums[i, trial]))
            sums[i, trial] = 0.0  # which must not hide anything from alignment


def walk(t, draws, memory, out):
    for i in range(len(out)):
        for trial in range(out.shape[1]):
            memory[0, i, trial] += draws[0, i, trial] * (t > 0)
            out[i, trial] = memory[0, i, trial]


each_loss = dpverify.aggregator_kernel(uses=1, memory=1)(walk)


@dpverify.aggregator_kernel(uses=lambda rounds, dim: rounds - 1)
def truncated(t, draws, memory, out):
    for i in range(len(out)):
        for trial in range(out.shape[1]):
            out[i, trial] = min(draws[0, i, trial], 40.0)


def add_up(t, feedback, rate, memory, play):
    for i in range(len(play)):
        for trial in range(len(feedback)):
            memory[i, trial] += play[i, trial] * feedback[trial]


@dpverify.bandit_kernel(update=add_up, memory=lambda rounds, dim: dim)
def greedy(t, coins, rate, memory, play):
    for trial in range(play.shape[1]):
        first = coins[0, trial] < (0.9 if memory[0, trial] <= memory[1, trial] else 0.1)
        play[0, trial], play[1, trial] = first, not first


def test_a_kernel_plays_as_the_built_in_that_it_copies():
    own, built_in = (
        dpverify.simulate(each, LOSSES, epsilon=1, trials=100, seed=0) for each in (clipped, "cube")
    )
    np.testing.assert_allclose(own, built_in, atol=1e-12)
    dpverify.check_learner(clipped, aggregator=each_loss)


def test_an_aggregator_gives_the_noise_that_it_describes():
    sums = dpverify.simulate(
        "running-sum", np.zeros((4, 1)), aggregator=each_loss, epsilon=1, trials=20_000, seed=0
    )
    steps = np.diff(sums[..., 0])
    np.testing.assert_allclose(np.cov(steps.T), 2 * np.eye(3), atol=0.2)
    report = dpverify.regret("cube", LOSSES, epsilon=1, aggregator=[each_loss, "tree"], seed=0)
    assert [row.bound is None for row in report.rows] == [True, False]
    assert report.to_json()["rows"][0]["aggregator"].endswith(":walk")


@pytest.mark.parametrize(
    "subject",
    [{"subject": clipped}, {"subject": "hedge", "aggregator": each_loss}, {"subject": greedy}],
    ids=["learner", "aggregator", "bandit"],
)
def test_it_is_covered_and_one_per_cent_too_little_noise_is_refuted(subject):
    sound, thin = audit(**subject), audit(**subject, fault="thin-noise")
    assert (sound.covered, sound.cost) == (True, pytest.approx(1))
    assert (thin.verdict, thin.cost) == ("miscalibrated", pytest.approx(1.01))


def test_an_aggregator_that_understates_its_uses_is_refuted():
    cheat = dpverify.aggregator_kernel(uses=0.25, memory=1)(walk)
    assert audit("cube", aggregator=cheat).verdict == "violation"


def test_noise_that_is_not_linear_is_not_taken_on_trust():
    assert not audit("cube", aggregator=truncated, rounds=3).covered


def test_a_bandit_learns_from_what_it_suffers():
    plays = dpverify.simulate(greedy, [[1, 0]] * 30, epsilon=math.inf, trials=2000, seed=0)
    assert plays[:, -1, 1].mean() == pytest.approx(0.9, abs=0.04)


def test_a_file_names_it_for_audits_witnesses_and_checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "import dpverify\n@dpverify.aggregator_kernel(uses=1)\ndef mix(t, draws, memory, out):\n"
    text += "    for k in range(out.size): out.flat[k] = draws.flat[k]\n"
    (tmp_path / "mine.py").write_text(text)
    run = partial(audit, "hedge", aggregator="mine.py:mix", checkpoint="c.json")
    assert "--aggregator mine.py:mix" in run(witness="w.json").command
    assert dpverify.replay("w.json", seed=0).cost == pytest.approx(4)
    (tmp_path / "mine.py").write_text(text + "# edited\n")
    with pytest.raises(dpverify.InputError, match="checkpoint"):
        run()


@pytest.mark.parametrize("bandit", ["exp3", "tests.api.test_own_kernels:greedy"])
def test_a_bandits_aligned_witness_replays(bandit, tmp_path):
    audit(bandit, fault="thin-noise", method="alignment", trials=None, witness=tmp_path / "w.json")
    assert dpverify.replay(tmp_path / "w.json").cost == pytest.approx(1.01)


@pytest.mark.parametrize(
    ("learner", "options", "cause"),
    [
        ("cube", {"aggregator": dpverify.aggregator_kernel(uses=1)(walk)}, "IndexError"),
        ("cube", {"aggregator": dpverify.aggregator_kernel(uses=0)(walk)}, "the uses of"),
        ("cube", {"aggregator": dpverify.aggregator_kernel(uses=lambda t: t)(walk)}, "rounds, dim"),
        ("cube", {"aggregator": each_loss, "fault": "shared-draw"}, "replaces the aggregator"),
        (dpverify.learner_kernel("cube")(lambda t, s, r, m, play: None), {}, "outside the cube"),
        (dpverify.learner_kernel("cube")(lambda t, s, r, m, play: s.nope), {}, "cannot compile"),
        (dpverify.learner_kernel("cube")(lambda t, sums: None), {}, "its parameters"),
        (each_loss, {}, "is an aggregator"),
    ],
)
def test_a_faulty_kernel_is_refused_before_it_runs(learner, options, cause):
    with pytest.raises(dpverify.InputError, match=cause):
        dpverify.simulate(learner, LOSSES, epsilon=1, **options)


def test_an_exception_after_the_trial_run_is_not_lost():
    @dpverify.aggregator_kernel(uses=1)
    def fussy(t, draws, memory, out):
        if out.shape[1] > 10:
            raise ValueError
        out.fill(0.0)

    with pytest.raises(dpverify.InputError, match="your kernel raised"):
        dpverify.regret("cube", LOSSES, epsilon=1, aggregator=fussy)


def test_it_streams_but_keeps_no_state_file(tmp_path):
    start = partial(dpverify.running_sum, rounds=3, epsilon=1e9, aggregator=each_loss)
    assert start().add(0.5) == pytest.approx(0.5, abs=1e-6)
    with pytest.raises(dpverify.InputError, match="your own kernel"):
        start(state=tmp_path / "state.json")
