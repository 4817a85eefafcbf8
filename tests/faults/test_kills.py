"""A few of the kills that kills.py makes."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it forks a process that has loaded torch")
def test_killed_jobs_finish_as_unbroken_ones():
    script = Path(__file__).with_name("kills.py")
    command = [sys.executable, script, "--kills", "2", "--borrow-graphs"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert ran.stdout.endswith("10 of 10 kills survived\n"), ran.stdout + ran.stderr
