"""A few of the kills that kills.py makes."""

import shutil
import sys
from pathlib import Path

import pytest
from forking import started

SCRIPT = str(Path(__file__).with_name("kills.py"))
KILLS = f"import runpy; runpy.run_path({SCRIPT!r}, run_name='__main__')"


@pytest.mark.skipif(sys.platform != "linux", reason="it forks a process that has loaded torch")
@pytest.mark.usefixtures("model")  # Its graphs serve.
def test_killed_jobs_finish_as_unbroken_ones(common_folder):
    with started(KILLS, "--kills", 2, "--graphs", common_folder / "cache" / "graphs") as finish:
        said, status = finish()
    kills = 12 if shutil.which("exiftool") else 10
    assert (said.splitlines()[-1], status) == (f"{kills} of {kills} kills survived", 0), said
