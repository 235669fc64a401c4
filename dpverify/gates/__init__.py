"""The gates declared under [tool.dpverify]: privacy claims, regret and growth rates."""

from collections.abc import Sequence
from pathlib import Path

from dpverify.gates.results import CheckReport, GateResult

__all__ = ["CheckReport", "GateResult", "check"]


def check(
    config: str | Path | None = None,
    *,
    only: Sequence[str] = (),
    seed: int | None = None,
    time: float | None = None,
    jobs: int | None = None,
    update_baseline: bool = False,
    witness: str | Path | None = None,
    html: str | Path | None = None,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
) -> CheckReport:
    """Run the gates of `config`, or of the nearest pyproject.toml that has some.

    `only` selects gates by name. `witness` is a folder for the witnesses of failed privacy gates.
    The working directory is the configuration's folder while the gates run.
    """
    from dpverify.gates.config import read_config
    from dpverify.gates.suite import run_suite
    from dpverify.reports import write_reports

    suite = read_config(config, seed=seed, time=time, jobs=jobs)
    folder = None if witness is None else Path(witness).resolve()
    report = run_suite(suite, [only] if isinstance(only, str) else only, update_baseline, folder)
    write_reports(report, html=html, junit=junit, markdown=markdown)
    return report
