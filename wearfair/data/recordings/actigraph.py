"""The ten lines that ActiLife writes above a CSV file, which may be all that gives its times and columns."""

import re
from dataclasses import dataclass

import numpy as np

from wearfair.data.recordings.clock import Clock
from wearfair.data.recordings.recipe import SECOND
from wearfair.data.sheet import Sheet
from wearfair.data.tables import Table
from wearfair.data.times import DateOrder
from wearfair.errors import UserError

_BY_MODE = {4: "Axis2", 8: "Axis3", 1: "Steps", 2: "HR", 16: "Lux"}  # each bit's column, in the file's order
_POSTURES = ("Off", "Standing", "Sitting", "Lying")


@dataclass(frozen=True)
class Banner:
    start: int  # microseconds, on the local clock
    step: float  # microseconds from row to row
    date_order: DateOrder
    raw: bool  # acceleration in g, and not counts
    mode: int

    def clock(self, rows: int) -> Clock:
        return Clock(self.start + np.rint(np.arange(rows) * self.step).astype(np.int64), True, False)

    def columns(self, sheet: Sheet) -> list[str]:
        names = ["Axis1", *(name for bit, name in _BY_MODE.items() if self.mode & bit)]
        if self.raw:
            names = [f"Accelerometer {axis}" for axis in "XYZ"]
        elif self.mode & 32:
            postures = [f"Inclinometer {posture}" for posture in _POSTURES]
            names += postures if len(sheet.header) > len(names) + 1 else ["Inclinometer"]
        filled = len(sheet.header) - next(n for n, cell in enumerate(sheet.header[::-1]) if cell.strip())
        if filled != len(names):
            raise UserError(
                f"{sheet.name} has {filled} columns and no header, but mode {self.mode} has {len(names)}. "
                "Export it with column headers, or name them with --columns."
            )
        return names + [""] * (len(sheet.header) - filled)


def read_banner(sheet: Sheet) -> Banner | None:
    text = "\n".join(" ".join(filter(None, row)) for row in sheet.titles)
    if "created by actigraph" not in text.lower():
        return None

    def field(name: str, pattern: str) -> str:
        if match := re.search(rf"{re.escape(name)}\s*({pattern})", text, re.IGNORECASE):
            return match[1]
        raise UserError(f"{sheet.name} has no {name!r} in the lines above its data. Export it again.")

    written = re.search(r"date format\s+(\S)", text, re.IGNORECASE)
    order: DateOrder = "day-first" if written and written[1] in "dD" else "month-first"
    day, clock = field("Start Date", r"\d+\D+\d+\D+\d+"), field("Start Time", r"\d+:\d+:\d+(?: [AP]M)?")
    start = Table.of(f"{sheet.name}, above its data", start=f"{day} {clock}").times("start", order)
    hours, minutes, seconds = map(int, field("Epoch Period (hh:mm:ss)", r"\d+:\d+:\d+").split(":"))
    epoch = 3600 * hours + 60 * minutes + seconds
    step = epoch * SECOND or SECOND / int(field(" at", r"[1-9]\d*(?= ?Hz)"))
    mode = re.search(r"Mode\s*=\s*(\d+)", text, re.IGNORECASE)
    return Banner(start.to_physical()[0], step, order, not epoch, int(mode[1]) if mode else 0)
