"""The journals here are as version 0.1 wrote them, stopped after two of three pictures."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from cutline.writers.journal import journal_at
from cutline.writers.rows import Row

STORED = Path(__file__).parents[1] / "stored"
OF_AN_OUTPUT = (
    '{"format": 1, "job": {"models": ["c7f0a8d2b7d6"], "prefix": "", "search": {"length_penalty": '
    '0.0, "max_words": 20, "no_repeat": 0, "opening": [], "results": 2, "seed": 0, "temperature": '
    'null, "width": 3}}, "kind": "cutline-journal"}\n'
    '["HERE/photos/000.png", "347:1700000000000000000", "a red cross", -1.398577332496643, '
    '[["a red circle", -1.6686571836471558]], 0.819]\n'
    '["HERE/photos/001.png", "377:1700000000000000000", "a blue circle", -0.9050205945968628, '
    '[["a green circle", -1.6393636465072632]], 0.879]\n'
)
OF_SIDECARS = (
    '{"format": 1, "job": {"min_confidence": 0.1, "models": ["c7f0a8d2b7d6"], "prefix": "", '
    '"search": {"length_penalty": 0.0, "max_words": 20, "no_repeat": 0, "opening": [], "results": '
    '1, "seed": 0, "temperature": null, "width": 3}, "sentences": true}, '
    '"kind": "cutline-journal"}\n'
    '["HERE/photos/000.png", "347:1700000000000000000", "A red cross.", -1.398577332496643, [], '
    "0.819]\n"
    '["HERE/photos/001.png", "377:1700000000000000000", "A blue circle.", -0.9050205945968628, [], '
    "0.879]\n"
)
SIDECAR_JOB = (
    "CaptionRequest(paths=['photos'], models=['model'], beam=None, search=SearchOptions("
    "length_penalty=None, no_repeat=None, n_best=1, opening='', sample=False, temperature=1.0, "
    "seed=0), result_format='sidecar', output=None, prefix='', existing='overwrite', "
    "refresh=False, xmp_name='auto', ids=None, shard=Shard(number=1, of=1), dry_run=False)"
)


@pytest.fixture
def caption(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUTLINE_CACHE", "cache")
    shutil.copytree(STORED / "0.1/export", "model")
    os.mkdir("photos")
    for name in ("000.png", "001.png", "002.png"):
        os.utime(shutil.copy(STORED / "shapes" / name, "photos"), (1_700_000_000,) * 2)
    return lambda *flags: run("caption", "photos", "--model", "model", *flags)


def test_an_outputs_journal_of_format_1_continues(caption):
    Path("out.jsonl.partial").write_text(OF_AN_OUTPUT.replace("HERE", os.getcwd()))
    ran = caption("--output", "out.jsonl", "--n-best", 2)
    assert ran.err == "1 captioned; 2 done by an earlier run\n"
    assert Path("out.jsonl").read_text().splitlines()[0] == (
        '{"file_name": "photos/000.png", "text": "a red cross", "score": -1.3986, '
        '"confidence": 0.819, "alternatives": [{"text": "a red circle", "score": -1.6687}]}'
    )


def test_an_outputs_journal_of_format_2_continues(caption):
    header, *rows = OF_AN_OUTPUT.replace("HERE", os.getcwd()).splitlines()
    fields = ("file_name", "stamp", "text", "score", "alternatives", "confidence")
    rows = [json.dumps(dict(zip(fields, json.loads(it), strict=True))) for it in rows]
    lines = [header.replace('"format": 1', '"format": 2'), *rows, ""]
    Path("out.jsonl.partial").write_text("\n".join(lines))
    ran = caption("--output", "out.jsonl", "--n-best", 2)
    assert ran.err == "1 captioned; 2 done by an earlier run\n"


def test_a_receipt_of_format_1_still_keeps_the_rows_of_pictures_out_of_reach(caption):
    caption("--output", "out.jsonl")
    written, (receipt,) = Path("out.jsonl").read_text(), Path("cache/outputs").iterdir()
    assert '"format": 2' in receipt.read_text()
    receipt.write_text(receipt.read_text().replace('"format": 2', '"format": 1'))
    Path("photos/000.png").write_bytes(b"")
    assert "1 kept from an earlier run" in caption("--output", "out.jsonl").err
    assert Path("out.jsonl").read_text() == written


def test_a_sidecar_jobs_journal_of_format_1_is_found_and_continues(caption):
    name = hashlib.sha256(json.dumps([os.getcwd(), SIDECAR_JOB]).encode()).hexdigest()[:24]
    os.makedirs("cache/jobs")
    Path(f"cache/jobs/{name}.jsonl").write_text(OF_SIDECARS.replace("HERE", os.getcwd()))
    ran = caption("--format", "sidecar", "--existing", "overwrite")
    assert ran.err == "1 captioned; 2 done by an earlier run\n"


@pytest.mark.parametrize(
    "row", [Row("a.png", "a dog"), Row("a.png", "", 0.0, 0, 0.0, [["a cat", None]], ["cat"])]
)
def test_every_field_of_a_row_comes_back(tmp_path, row):
    with pytest.raises(KeyboardInterrupt), journal_at(tmp_path / "j", {}, "out") as journal:  # noqa: PT012
        journal.begin(row.file_name)
        journal.note(row)
        raise KeyboardInterrupt
    with journal_at(tmp_path / "j", {}, "out") as journal:
        assert journal.noted(row.file_name) == row
