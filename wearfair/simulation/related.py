"""Links from runs' reports to comparisons of the same rows, which lie in or beside their folders."""

from contextlib import suppress
from pathlib import Path

from wearfair.errors import UserError
from wearfair.report.links import link
from wearfair.simulation.folder import RunFolder

COMPARISON, ROWS = "comparison.html", "trials/rows.sha256"
"""In a comparison's folder: its page, and the digest of the rows behind it."""


def link_run(run: Path, digest: str) -> None:
    """To the newest such comparison, if there is one."""
    run = run.resolve()
    pages = [*run.glob(f"*/{COMPARISON}"), *run.parent.glob(f"*/{COMPARISON}")]
    with suppress(OSError):  # a neighbour's folder need not be ours to read
        if pages := [page for page in pages if (page.parent / ROWS).read_text() == digest]:
            link(run / "report.html", "comparison", max(pages, key=lambda page: page.stat().st_mtime))


def link_comparison(comparison: Path, digest: str) -> None:
    """From every such run."""
    around = comparison.resolve().parent
    for run in [around, *(file.parent for file in around.glob("*/run.json"))]:
        with suppress(OSError, UserError):
            if RunFolder(run).provenance().digest == digest:
                link(run / "report.html", "comparison", comparison.resolve() / COMPARISON)
