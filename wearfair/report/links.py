"""A report's pointers to pages that other commands write. Until a page exists, its command stands there."""

import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from markupsafe import Markup

from wearfair.files import write_atomically


def link(report: Path, slot: Literal["explanation", "comparison"], page: Path, caveat: str = "") -> None:
    """Point the `report` at `page`. A report without that slot stays as it is."""
    if report.is_file():
        address = quote(Path(os.path.relpath(page, report.parent)).as_posix())
        filled = Markup('<dd id="{}"><a href="{}">Read the {}</a>. {}</dd>').format(
            slot, address, slot, caveat
        )
        text = report.read_text(encoding="utf-8")
        write_atomically(report, re.sub(f'<dd id="{slot}">.*?</dd>', lambda _: filled, text, count=1))
