"""Replacing a file changes nothing but its content."""

import os
import sys

import pytest

from cutline.files import write_whole

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's attributes")


@pytest.fixture
def owned(tmp_path):
    (path := tmp_path / "a.txt").write_text("the longer, earlier text")
    try:
        os.setxattr(path, "user.tag", b"red")
    except OSError:
        pytest.skip("this file system has no extended attributes")
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    path.chmod(0o640)
    return path


def facts(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode, os.getxattr(path, "user.tag")


def refuse(*_):
    raise PermissionError


@pytest.mark.parametrize("refused", [(), ("chown", "setxattr"), ("link",)])
def test_the_owner_the_mode_and_the_attributes_stay(owned, monkeypatch, refused):
    before = facts(owned)
    for name in refused:
        monkeypatch.setattr(os, name, refuse)
    write_whole(owned, "new", same_file=True)
    assert (facts(owned), owned.read_text(), os.listdir(owned.parent)) == (before, "new", ["a.txt"])


def test_a_snapshot_of_one_of_our_own_files_stays_as_it_was(owned):
    os.link(owned, snapshot := owned.with_name("snapshot"))
    write_whole(owned, "new")
    assert (snapshot.read_text(), facts(snapshot)) == ("the longer, earlier text", facts(owned))


@pytest.mark.parametrize(
    "flags", [["--format", "sidecar"], ["--format", "xmp"], ["--output", "photos/000.txt"]]
)
def test_a_hard_link_to_a_sidecar_or_an_output_sees_the_new_text(run, model, photos, flags):
    path = "photos/000.png.xmp" if "xmp" in flags else "photos/000.txt"
    caption = ("caption", "photos/000.png", "--model", model, *flags, "--existing", "overwrite")
    run(*caption, "--prefix", "at first, ")
    os.link(path, "other")
    run(*caption)
    assert os.path.samefile(path, "other")
    with open("other", encoding="utf-8") as file:
        assert "red circle" in (text := file.read()) and "first" not in text  # noqa: PT018
