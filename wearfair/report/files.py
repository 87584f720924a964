"""`report.json` and `report.html`."""

import json
from dataclasses import asdict, fields
from pathlib import Path

from wearfair.fairness.result import Audit
from wearfair.files import write_atomically
from wearfair.report.card import RunCard
from wearfair.report.wording import conclude

FORMAT_VERSION = 1


def write_report(audit: Audit, folder: str | Path, *, run: RunCard | None = None) -> None:
    """Write `report.json` and `report.html`, in place of any that are there."""
    from wearfair.report.page import report_page  # matplotlib takes half a second to import

    card = run and {field.name: getattr(run, field.name) for field in fields(run) if field.name != "events"}
    if run and card and run.study:
        card["study"] = asdict(run.study)
    document = {
        "format_version": FORMAT_VERSION,
        "synthetic": bool(run and run.synthetic),
        "verdict": asdict(conclude(audit)),
        **audit.model_dump(),
        "run": card,
    }
    page = report_page(audit, run)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(
        folder / "report.json", json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
    )
    write_atomically(folder / "report.html", page)
