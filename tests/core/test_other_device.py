"""Without a GPU: no task mixes its tensors with the processor's. `test_cuda.py` tries a real one."""

import json
import subprocess
import sys
from pathlib import Path


def test_each_way_to_train_keeps_its_tensors_together():
    program = Path(__file__).with_name("pretend_device.py")
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=400, check=False)
    assert not done.returncode, done.stderr
    outcomes = json.loads(done.stdout)
    assert min(made for made, _ in outcomes.values()) > 100
    del outcomes["private"]  # whose noise never repeats
    assert max(gap for _, gap in outcomes.values()) < 1e-4
