"""`report.json`, `report.html` and the tables."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from wearfair.data.ids import without_ids
from wearfair.data.writing import write_table
from wearfair.fairness.result import Audit
from wearfair.files import write_atomically
from wearfair.report.card import RunCard
from wearfair.report.wording import conclude

FORMAT_VERSION = 1


def write_report(audit: Audit, folder: str | Path, *, run: RunCard | None = None) -> None:
    """Write `report.json`, `report.html` and a `report_<table>.csv` for each table, in place of any there."""
    from wearfair.report.page import report_page  # matplotlib takes half a second to import

    run = run or RunCard(data="Predictions given in Python")
    audit = audit.model_copy(
        update={"notes": [*map(without_ids, audit.notes)], "synthetic": audit.synthetic or run.synthetic}
    )
    run = replace(
        run,
        synthetic=audit.synthetic,
        notes=[*map(without_ids, run.notes)],
        findings=[replace(finding, text=without_ids(finding.text)) for finding in run.findings],
    )
    card = asdict(replace(run, events=()))
    del card["events"]
    document = {
        "format_version": FORMAT_VERSION,
        "verdict": asdict(conclude(audit)),
        **audit.model_dump(),
        "run": card,
    }
    page = report_page(audit, run)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in audit.tables().items():
        write_table(table, folder / f"report_{name}.csv")
    write_atomically(
        folder / "report.json", json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
    )
    write_atomically(folder / "report.html", page)
