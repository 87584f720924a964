"""What the layout promises to whoever extends it, or runs it on Windows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import wearfair

PACKAGE = Path(wearfair.__file__).parent


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True, **options
    ).stdout


def test_the_docs_new_task_needs_only_its_own_file(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "wearfair")
    [example] = re.findall(
        r"```python\n(.*?)```", (PACKAGE.parent / "docs/architecture.md").read_text(), re.S
    )
    (copy / "tasks/row_count.py").write_text(example)
    asking = """
from wearfair.client.node import Node
from wearfair.simulation.cohort import load_cohort
from wearfair.simulation.grid import LocalGrid
from wearfair.sums.federation import Federation, Rules
from wearfair.tasks import TASKS

samples = load_cohort(participants=6).samples
grid = LocalGrid([Node(samples, dict.fromkeys(samples.participants, "training"))])
print(Federation(grid, Rules()).sum(TASKS["row_count"](most=50)).values)
"""
    assert python(asking, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}) == "[300.]\n"


def test_only_the_server_imports_what_windows_lacks():
    unix_only = re.compile(r"^\s*(import|from) (fcntl|resource|pwd|grp|termios)\b", re.M)
    users = {file.parent.name for file in PACKAGE.rglob("*.py") if unix_only.search(file.read_text())}
    assert users == {"server"}
