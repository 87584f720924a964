"""The one writer of tables."""

import gzip
import io
from pathlib import Path

import polars as pl

from wearfair.data.memory import refuse_unless_it_fits
from wearfair.data.values import escape
from wearfair.errors import UserError
from wearfair.files import write_atomically


def write_table(frame: pl.DataFrame, path: str | Path) -> None:
    """Write CSV, TSV, either with `.gz`, or Parquet, by the suffix. The file appears whole or not at all."""
    path = Path(path)
    kind = path.name.lower().removesuffix(".gz")
    if kind.endswith((".xlsx", ".xls", ".ods", ".json", ".zip", ".bz2", ".xz")):
        raise UserError(f"Can't write {path}. End its name with .csv, .tsv, .csv.gz or .parquet.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file, such as {path / 'table.csv'}.")
    refuse_unless_it_fits(path, 3 * frame.estimated_size())
    buffer = io.BytesIO()
    if kind.endswith((".parquet", ".pq")):
        frame.write_parquet(buffer)
    else:
        separator = "\t" if kind.endswith(".tsv") else ","
        _escaped(frame).write_csv(buffer, separator=separator, datetime_format="%FT%T%.f")
        if path.suffix.lower() == ".gz":
            buffer = io.BytesIO(gzip.compress(buffer.getvalue(), 4, mtime=0))
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        path.write_bytes(buffer.getvalue())
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path.resolve(), buffer.getvalue())


def _escaped(frame: pl.DataFrame) -> pl.DataFrame:
    header = pl.DataFrame({"name": frame.columns}).select(escape(pl.col("name"))).to_series()
    return frame.select(
        (
            escape(pl.nth(index).cast(pl.String))
            if dtype in (pl.String, pl.Categorical, pl.Enum)
            else pl.nth(index)
        ).alias(header[index])
        for index, dtype in enumerate(frame.dtypes)
    )
