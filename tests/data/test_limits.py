"""A small file that would unpack past the limits is refused in little memory."""

import gzip
import os
import subprocess
import sys
import zipfile

import polars as pl
import pytest
import xlsxwriter

READ = """
import sys
from pathlib import Path
from wearfair.data.tables import read_table
from wearfair.errors import UserError
try:
    read_table(sys.argv[1])
except UserError as error:
    print(error)
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def rows(path):
    path.write_bytes(gzip.compress(b"a,b\n") + gzip.compress(b"1,2\n" * 1_000_000) * 2000)


def long_rows(path):
    path.write_bytes(gzip.compress((b"1" * 5000 + b",2\n") * 2000) * 1000)


def one_line(path):
    path.write_bytes(gzip.compress(b"x" * 10_000_000) * 500)


def blank_and_wide(path):
    path.write_text(",".join(f"c{n}" for n in range(9000)) + "\n" * 1_000_000)


def sparse(path):
    with path.open("wb") as file:
        file.truncate(5_000_000_000)


def far_cell(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", 1)


def swollen_workbook(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/sharedStrings.xml", "w") as member,
    ):
        for _ in range(51):
            member.write(bytes(10_000_000))


def parquet(path):
    pl.LazyFrame().select(a=pl.repeat(True, 50_000_001)).sink_parquet(path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the limits from /proc")
def test_a_table_too_large_for_memory_gets_a_message(tmp_path):
    (path := tmp_path / "large.csv").write_bytes(b"a,b,c,d\n" + b"1,2,3,4\n" * 12_000_000)
    cap = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)"
    threads = os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    assert "doesn't fit in memory" in subprocess.check_output(
        [sys.executable, "-c", cap + READ, path], text=True, env=threads
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(
    "make", [rows, long_rows, one_line, blank_and_wide, sparse, far_cell, swollen_workbook, parquet]
)
def test_past_the_limit(tmp_path, make):
    make(path := tmp_path / "large")
    result = subprocess.run([sys.executable, "-c", READ, path], capture_output=True, text=True, check=True)
    message, kilobytes = result.stdout.splitlines()
    assert "past the limit" in message
    assert int(kilobytes) < 250_000
