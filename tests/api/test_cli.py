"""The command line: exit codes, JSON keys and messages."""

import io
import json
import shlex
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import dpverify
from dpverify.cli import main

MINE = """
    import threading
    import numpy as np

    LOCK = threading.Lock()  # does not pickle
    print("imported")

    def release(data, rng):
        with LOCK:
            return sum(data) + rng.laplace(0, 1)

    def thin(data, rng):
        print("called")
        return sum(data) + rng.laplace(0, 0.5)

    class Learner:
        def __init__(self, dim, rounds, epsilon, rng):
            self.rng, self.totals, self.scale = rng, np.zeros(dim), dim / epsilon

        def predict(self):
            weights = np.exp(-0.1 * (self.totals - self.totals.min()))
            return weights / weights.sum()

        def update(self, loss):
            self.totals += loss + self.rng.laplace(0, self.scale, len(loss))

    class Thin(Learner):
        def __init__(self, dim, rounds, epsilon, rng):
            super().__init__(dim, rounds, 1.01 * epsilon, rng)
"""
SURE = "--confidence 0.999999"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text(textwrap.dedent(MINE))
    (tmp_path / "broken.py").write_text("x = 1\nraise RuntimeError('no database')\n")
    (tmp_path / "a.json").write_text("[0, 1]")
    (tmp_path / "b.json").write_text("[1, 1]")
    (tmp_path / "losses.csv").write_text("date,x,y\n2020-01-01,0.1,0.9\n2020-01-02,0.2,1.5\n")

    def command(line):
        status = main(shlex.split(line))
        return status, *capsys.readouterr()

    return command


def test_audit_json_has_the_fixed_keys(run):
    status, out, _ = run(
        "audit hedge --epsilon 1 --fault reused-noise --trials 1e5 --seed 3 --json"
    )
    report = json.loads(out, parse_constant=pytest.fail)
    assert status == 1
    assert report.items() >= {
        "verdict": "violation", "epsilon_claimed": 1, "delta": 0, "confidence": 0.95, "seed": 3,
        "epsilon_aligned": "inf",
    }.items()  # fmt: skip
    assert report["epsilon_lower"] > 1
    assert 0 < report["trials"] <= 1e5
    assert report["seconds"] > 0


def test_the_printed_command_repeats_the_audit(run):
    _, out, _ = run("audit mine.py:release --epsilon 1 --inputs a.json b.json --trials 5000 --json")
    first = json.loads(out)
    second = json.loads(run(first["command"].removeprefix("dpverify ") + " --json")[1])
    assert second["epsilon_lower"] == first["epsilon_lower"] > 0


@pytest.mark.parametrize(
    ("line", "status", "cost"),
    [
        ("mine.py:release --inputs a.json b.json --jobs 2", 0, 1),
        ("mine.py:thin --inputs a.json b.json", 1, 2),
        ("mine.py:thin --around a.json --neighbours l1", 1, 2),
        ("mine.py:Learner --rounds 4 --dim 2", 0, 1),
        ("mine.py:Thin", 1, 1.01),
    ],
)
def test_users_code_is_audited_and_its_prints_stay_out_of_the_json(run, line, status, cost):
    found, out, _ = run(f"audit {line} --epsilon 1 --trials 6000 --seed 0 --json {SURE}")
    assert found == status
    assert json.loads(out)["epsilon_aligned"] == pytest.approx(cost, abs=1e-4)


def test_samples_from_files(run):
    rng = np.random.default_rng(0)
    np.savetxt("a.csv", rng.laplace(0, 0.5, 20_000))
    np.savetxt("b.csv", rng.laplace(1, 0.5, 20_000))
    assert run("audit --samples a.csv b.csv --epsilon 1 --seed 0")[0] == 1
    assert run(f"audit --samples a.csv b.csv --epsilon 2 --seed 0 {SURE}")[0] == 0


def test_regret_json_and_exit_codes(run):
    status, out, _ = run("regret hedge losses.csv --clip --epsilon 1 10 --seed 0 --json")
    report = json.loads(out)
    assert status == 0
    assert (report["rounds"], report["dim"], len(report["rows"])) == (2, 2, 2)
    assert {"regret", "regret_interval", "regret_nonprivate", "price", "bound"} <= set(report)
    status, _, err = run("regret hedge --fault follow-the-leader --seed 0")
    assert (status, "over the theorem's bound" in err) == (1, True)
    assert run("regret hedge --fault unshifted-softmax --seed 0 --json")[0] == 1


def test_the_listing_names_what_can_be_run(run):
    listing = json.loads(run("list --json")[1])
    names = {entry["name"] for entry in listing["learners"]}
    assert names >= {"hedge", "sphere", "cube", "ftrl", "exp3", "bandit-linear"}
    for harms, least in (("privacy", 18), ("regret", 4)):
        assert len({f["name"] for f in listing["faults"] if f["harms"] == harms}) >= least
    text = run("list")[1]
    assert all(entry["name"] in text for entries in listing.values() for entry in entries)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("audit hegde --epsilon 1", "did you mean 'hedge'"),
        ("audit hedge", "state one claim"),
        ("audit --epsilon 1", "name what to audit"),
        ("audit hedge --epsilon -1", "epsilon must be"),
        ("audit hedge --epsilon nan", "epsilon must be"),
        ("audit hedge --epsilon 1 --delta 2", "delta must"),
        ("audit hedge --epsilon 1 --confidence 95", "such as 0.95"),
        ("audit hedge --epsilon 1 --trials 3", "trials"),
        ("audit hedge --epsilon 1 --dim 1", "dim of 2 or more"),
        ("audit hedge --epsilon 1 --rounds 0", "rounds must"),
        ("audit hedge --epsilon 1 --rounds 1e9", "at most"),
        ("audit hedge --epsilon 1 --seed -1", "seed must"),
        ("audit hedge --epsilon 1 --jobs 0", "jobs must"),
        ("audit hedge --epsilon 1 --fault half", "half-noise"),
        ("audit hedge --epsilon 1 --fault noise/x", "noise/1.25"),
        ("audit hedge --epsilon 1 --aggregator blt", "needs a delta"),
        ("audit hedge --epsilon 1 --batch 3", "does not apply"),
        ("audit hedge --mu 1", "epsilon and delta"),
        ("audit hedge --epsilon 1 --losses losses.csv", "1.5"),
        ("audit hedge --epsilon 1 --losses losses.csv --clip --dim 3", "leave dim out"),
        ("audit dr14 --epsilon 1 --method alignment", "does not apply"),
        ("audit mine.py --epsilon 1", "file.py:name"),
        ("audit gone.py:f --epsilon 1", "check the path"),
        ("audit broken.py:f --epsilon 1", "line 2: RuntimeError: no database"),
        ("audit mine.py:relese --epsilon 1", "did you mean 'release'"),
        ("audit mine.py:release --epsilon 1", "--inputs"),
        ("audit mine.py:release --epsilon 1 --around a.json", "add-remove"),
        ("audit mine.py:release --epsilon 1 --inputs a.json gone.json", "gone.json"),
        ("audit mine.py:release --epsilon 1 --inputs a.json b.json --rounds 4", "does not apply"),
        ("regret hedge", "epsilon"),
        ("regret hedge gap --epsilon 1 --rounds 1e12 --aggregator honaker", "use kary"),
        ("regret hedge gone.csv --epsilon 1", "gone.csv"),
        ("regret mine.py:release --epsilon 1", "release needs `data`, but a learner is built from"),
        ("regret hedge gap --epsilon 1 --target x", "does not apply"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(run, line, message):
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert message in err
    assert "Traceback" not in err


def test_help_and_the_plugin_load_nothing_heavy():
    code = (
        "import sys, dpverify.pytest_plugin, dpverify.cli; dpverify.cli._parser();"
        "print(sorted({'numpy', 'numba', 'scipy'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[]"


def test_an_interrupt_ends_a_long_run_with_130():
    """The run would take hours, so ending at all shows that the kernels' threads gave way."""
    code = (
        "import signal, sys, dpverify.cli, dpverify.engine.cpu\n"
        "engine = dpverify.engine.cpu\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "check = engine.stop_if_abandoned\n"
        "engine.stop_if_abandoned = lambda: (print(file=sys.stderr, flush=True), check())\n"
        "sys.exit(dpverify.cli.main('regret hedge gap --rounds 1e7 --trials 1e6 --epsilon 1'"
        ".split()))"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as child:
        child.stderr.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1].endswith(b"interrupted\n")
    assert child.returncode == 130


def test_the_public_names_all_load():
    assert all(callable(getattr(dpverify, name)) for name in dpverify.__all__)
    assert dpverify.audit.__name__ == "audit"


def test_a_name_that_the_terminal_cannot_show_is_escaped(run, monkeypatch):
    np.save("pertes-é.npy", np.eye(2))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert run("regret hedge pertes-é.npy --epsilon 1")[0] == 0
    assert b"pertes-\\xe9.npy" in sys.stdout.buffer.getvalue()


def test_a_small_audit_of_a_function_loads_only_what_it_uses(tmp_path):
    (tmp_path / "mine.py").write_text("def count(data, rng): return sum(data) + rng.laplace(0, 1)")
    for name in "01":
        (tmp_path / f"{name}.json").write_text(f"[{name}]")
    code = (
        "import sys; from dpverify.cli import main\n"
        "status = main('audit mine.py:count --inputs 0.json 1.json --epsilon 1 --trials 1e4 "
        "--seed 0 --confidence 0.999999'.split())\n"
        "print(status, *sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    status, *loaded = done.stdout.splitlines()[-1].split()
    unused = "numba pandas matplotlib sklearn statsmodels joblib scipy.stats scipy.optimize"
    assert (status, set(unused.split()) & set(loaded)) == ("0", set())
