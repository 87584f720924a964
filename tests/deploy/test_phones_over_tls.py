"""A short study of phones that come and go, on real connections and compressed days."""

import subprocess
import sys


def test_it_finishes_although_the_server_is_killed_twice(request):
    script = request.config.rootpath / "benchmarks" / "deploy_phones.py"
    options = ["--phones", "40", "--quick", "--day", "3", "--most-days", "90"]
    done = subprocess.run([sys.executable, script, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "The server started 3 times" in done.stdout
