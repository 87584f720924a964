"""A report's pointers to pages that other commands write. Until a page exists, its command stands there."""

import os
import re
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from markupsafe import Markup

from wearfair.files import write_atomically

PAGES = ("report.html", "explain.html", "comparison.html")
_TO_A_PAGE = re.compile(rf'<a href="((?:[^"]*/)?({"|".join(map(re.escape, PAGES))}))"')


def link(report: Path, slot: Literal["explanation", "comparison"], page: Path, caveat: str = "") -> None:
    """Point the `report` at `page`. A report without that slot stays as it is."""
    if report.is_file():
        address = quote(Path(os.path.relpath(page, report.parent)).as_posix())
        filled = Markup('<dd id="{}"><a href="{}">Read the {}</a>. {}</dd>').format(
            slot, address, slot, caveat
        )
        text = report.read_text(encoding="utf-8")
        write_atomically(report, re.sub(f'<dd id="{slot}">.*?</dd>', lambda _: filled, text, count=1))


def pages_of(report: Path) -> dict[str, Path]:
    """The report, and the pages that it links to and that are still there, by their files' names."""
    links = _TO_A_PAGE.findall(report.read_text(encoding="utf-8"))
    linked = {name: report.parent / unquote(address) for address, name in links}
    return {name: page for name, page in linked.items() if page.is_file()} | {report.name: report}


def as_served(page: Path, query: str) -> str:
    """With its links as a server has them: side by side, wherever their files lie, and ending in `query`."""
    return _TO_A_PAGE.sub(lambda link: f'<a href="{link[2]}{query}"', page.read_text(encoding="utf-8"))
