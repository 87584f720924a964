"""`wearfair` in a process of its own, forked from one that has done its imports, which take seconds.

A test of what a program imports, or of its installed script, starts it with `subprocess`.
"""

import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from wearfair.cli.main import main

FORKS = multiprocessing.get_context("forkserver")
IMPORTED = ("client.daemon", "server.conduct", "simulation.compare", "report.charts")
FORKS.set_forkserver_preload([f"wearfair.{module}" for module in IMPORTED])


class Program(FORKS.Process):
    """It starts at once, appends what it says to files, and is used as a `subprocess.Popen` is."""

    def __init__(self, *words, stdout=os.devnull, stderr=os.devnull, cwd=None, imports=()):
        super().__init__()
        self.words, self.outputs, self.imports = [*map(str, words)], (stdout, stderr), imports
        self.cwd, self.environment = cwd or Path.cwd(), dict(os.environ)
        self.start()

    def run(self):
        os.chdir(self.cwd)
        os.environ.clear()
        os.environ.update(self.environment)
        for descriptor, path in enumerate(self.outputs, start=1):
            with Path(path).open("ab") as file:
                os.dup2(file.fileno(), descriptor)
        for module in self.imports:
            importlib.import_module(module)
        sys.argv = ["wearfair", *self.words]
        main()

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.words, timeout)
        return self.exitcode


def run_wearfair(*words, cwd=None):
    """As `subprocess.run` with its output captured."""
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        status = Program(*words, stdout=stdout, stderr=stderr, cwd=cwd).wait()
        return subprocess.CompletedProcess(words, status, stdout.read_text(), stderr.read_text())
