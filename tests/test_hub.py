"""`--model owner/name`, against a stand-in for the hub that serves a folder as it is."""

import os
import subprocess
import sys
from pathlib import Path

from serving import Quiet, http_server, hub_of


def test_a_model_is_fetched_by_name_once_and_without_its_checkpoint(model, photos, tmp_path):
    def caption(name):
        command = [sys.executable, "-m", "cutline", "caption", "photos", "--model", name]
        ours = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub"), "no_proxy": "*"}
        return subprocess.run(command, env=os.environ | ours, capture_output=True, text=True)

    expected = "".join(f"{path}\t{text}\n" for path, text in photos.items())
    with hub_of(model) as hub:
        assert caption("someone/shapes").stdout == expected
        fetched = {Path(path).name for path in hub.asked}
        assert {"README.md", "decoder.safetensors"} < fetched
        assert not fetched & {"checkpoint.safetensors", "metrics.jsonl"}

        hub.asked.clear()
        assert caption("someone/shapes").stdout == expected
        assert "photos/typo: no such model folder\n" in caption("photos/typo").stderr
        assert hub.asked == []

        assert caption("someone/shapes@main").stdout == expected
        assert {Path(path).name for path in hub.asked if "/resolve/" in path} == {"model.json"}
        missing = caption("someone/else")
        assert (missing.returncode, missing.stderr.count("\n")) == (2, 1)
        assert "someone/else: no such model folder" in missing.stderr
        assert "the hub answered 404" in missing.stderr
    assert caption("someone/shapes@main").stdout == expected


def test_offline_mode_and_a_refusal_are_named(tmp_path):
    class Private(Quiet):
        def do_HEAD(self):
            self.send_error(401)

    def refusal(**more):
        command = [sys.executable, "-m", "cutline", "info", "someone/private"]
        ours = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        environment = os.environ | ours | {"no_proxy": "*", "HF_TOKEN": ""} | more
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    with http_server(Private) as hub:
        assert "HF_HUB_OFFLINE" in refusal(HF_HUB_OFFLINE="1")
        assert hub.asked == []
        said = refusal(HF_HUB_OFFLINE="0")
        assert ("401" in said, "HF_TOKEN" in said) == (True, True)
