"""Which files of a folder count as the user's pictures."""

import os
import sys

import pytest
from layouts import ITEMS, put

NOT_THEIRS = [
    "Photos Library.photoslibrary/originals/a.png", "$RECYCLE.BIN/S-1/a.png", "#recycle/a.png",
    "#snapshot/monday/a.png", "@Recycle/a.png", "Catalog Previews.lrdata/a.png",
    "album/a-masklabel.png",
]  # fmt: skip


@pytest.mark.parametrize("source", [".", "**/*.png", "*/*.png"])
def test_bins_libraries_and_masks_are_left_out_unless_named(run, tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    for name in (*NOT_THEIRS, "album/a.png"):
        put(tmp_path / name, ITEMS[0].content)
    ran = run("caption", source, "--dry-run")
    assert ran.out.split() == [os.path.join("album", "a.png")]
    assert "1 skipped as masks" in ran.err
    for named in ("#recycle", "#recycle/*.png"):
        assert run("caption", named, "--dry-run").out.split() == [os.path.join("#recycle", "a.png")]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no path so long")
def test_folders_may_nest_deeper_than_python_recurses(run, tmp_path):
    folder = tmp_path
    for _ in range(1100):
        (folder := folder / "d").mkdir()
    (picture := folder / "a.png").write_bytes(ITEMS[0].content)
    try:
        assert run("caption", tmp_path, "--dry-run").out == f"{picture}\n"
    finally:  # pytest's own clearing up recurses.
        picture.unlink()
        while folder != tmp_path:
            folder.rmdir()
            folder = folder.parent
