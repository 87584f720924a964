"""How large an input may be. Sizes are measured before anything is kept in memory."""

from wearfair.errors import UserError

MAX_BYTES = 4_000_000_000  # of one file, unpacked
MAX_PACKING = 250  # bytes unpacked for each byte of gzip or zip, once a file has given more than FREE_BYTES
FREE_BYTES = 200_000_000
MAX_WORKBOOK_BYTES = 500_000_000  # unpacked; a workbook has to be held in memory whole
MAX_WORKBOOK_CELLS = 20_000_000
MAX_ROWS = 50_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 500_000_000
MAX_LINE = 1_000_000  # characters
MAX_DOCUMENT_BYTES = 100_000_000  # of XML or JSON that is held in memory whole
MAX_STREAMED_BYTES = 40_000_000_000  # of Apple Health's XML
MAX_FILES = 1_000_000
MAX_CATEGORIES = 30  # of one feature
MAX_CLIP_SECONDS = 300
MAX_WINDOWS = 5_000_000  # of one recording
MAX_CLASSES = 100


def refuse_past(name: object, size: float, limit: int, unit: str) -> None:
    if size > limit:
        raise UserError(
            f"{name} is past the limit of {limit:,} {unit}. Split it, or keep only the part that you need."
        )


def refuse_packing(name: object, unpacked: int, packed: int) -> None:
    if unpacked > FREE_BYTES:
        refuse_past(name, unpacked / packed, MAX_PACKING, "bytes unpacked for each byte")


def refuse_shape(name: object, rows: int, columns: int) -> None:
    refuse_past(name, columns, MAX_COLUMNS, "columns")
    refuse_past(name, rows, MAX_ROWS, "rows")
    refuse_past(name, rows * columns, MAX_CELLS, "cells")
