"""Fetching one tower of an encoder's file, from a stand-in for the hub."""

import hashlib
import re

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save
from serving import Quiet, http_server

from cutline import CutlineError
from cutline.model import tower
from cutline.model.encoder_files import WEIGHTS_FILE, EncoderSource
from cutline.model.encoders import KNOWN_ENCODERS, Tower

RANDOM = np.random.default_rng(0)
WANTED = {f"vision_model.{it}": RANDOM.random((50, 20), np.float32) for it in "abc"}
WHOLE = save({"text_model.a": RANDOM.random(90_000, np.float32), "z": np.ones(9, "f"), **WANTED})
WANTED_BYTES = 3 * 50 * 20 * 4


@pytest.fixture
def source(tmp_path, monkeypatch, new_cache):
    """Its checksum is that of the library's own file of the wanted tensors."""
    new_cache(tmp_path / "cache")
    header = tower._header_and_span("vision_model.", lambda at, count: WHOLE[at : at + count])[0]
    digest = hashlib.sha256(header + save(WANTED)[-WANTED_BYTES:]).hexdigest()
    known = KNOWN_ENCODERS["siglip2-base"]
    known = known._replace(source="someone/towers", tower=Tower("vision_model.", digest))
    monkeypatch.setitem(KNOWN_ENCODERS, "towers", known)
    monkeypatch.setattr(tower, "_CHUNK_BYTES", 1000)
    return EncoderSource.named("towers")


@pytest.fixture
def hub(monkeypatch):
    class Ranges(Quiet):
        content, sent, allowance = WHOLE, 0, len(WHOLE)

        def do_GET(self):
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            if Ranges.sent > Ranges.allowance:
                self.send_error(403)
                return
            Ranges.sent += len(part := Ranges.content[first : last + 1])
            self.send_response(206)
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            self.wfile.write(part)

    with http_server(Ranges) as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield Ranges


def assert_is_the_tower(path):
    np.testing.assert_equal(load_file(path), WANTED)


def test_only_the_tower_is_fetched_and_only_once_though_the_first_try_breaks_off(source, hub):
    hub.allowance = 7000
    with pytest.raises(CutlineError, match=r"can't download the encoder someone/towers.*403"):
        source.fetch(WEIGHTS_FILE)
    hub.allowance = len(WHOLE)
    assert_is_the_tower(source.fetch(WEIGHTS_FILE))
    assert WANTED_BYTES < hub.sent < WANTED_BYTES + 1000  # The header, twice.
    hub.allowance = 0
    assert_is_the_tower(source.fetch(WEIGHTS_FILE))


def test_a_damaged_download_is_refused_and_not_continued(source, hub):
    hub.content = WHOLE[:-500] + bytes(500)
    with pytest.raises(CutlineError, match="checksum is wrong"):
        source.fetch(WEIGHTS_FILE)
    hub.content = WHOLE
    assert_is_the_tower(source.fetch(WEIGHTS_FILE))


def test_the_whole_file_put_in_place_by_hand_needs_no_network(source, hub):
    (whole := source.by_hand(WEIGHTS_FILE)).parent.mkdir(parents=True)
    for content, cause in (
        (b"<p>Not found</p>", "not a safetensors"),
        (WHOLE[:-99], "short"),
    ):
        whole.write_bytes(content)
        with pytest.raises(CutlineError, match=f"{re.escape(str(whole))}: .*{cause}"):
            source.fetch(WEIGHTS_FILE)
    whole.write_bytes(WHOLE)
    assert_is_the_tower(source.fetch(WEIGHTS_FILE))
    assert hub.sent == 0
