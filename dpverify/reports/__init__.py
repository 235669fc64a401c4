"""Render results as text, JSON, Markdown, JUnit XML and HTML."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dpverify.reports.sections import Results

__all__ = ["write_reports"]


def write_reports(
    results: "Results",
    *,
    html: str | Path | None = None,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
) -> None:
    """Write the result of an audit, a regret run or a check to each file that is named."""
    from dpverify.audits.files import write_atomically
    from dpverify.reports.summaries import junit_xml, markdown_summary

    if junit is not None:
        write_atomically(junit, junit_xml(results))
    if markdown is not None:
        write_atomically(markdown, markdown_summary(results))
    if html is not None:
        from dpverify.reports.page import html_page

        write_atomically(html, html_page(results))
