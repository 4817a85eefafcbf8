"""Past a limit, a process with 2 GB of address space gives one line that names the limit."""

import gzip
import io
import json
import struct
import subprocess
import sys
import tarfile
import zlib

import pytest
from PIL import Image

import cutline

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2_000_000_000,) * 2)
import cutline.__main__
"""
DEEP = b"[" * 5_000_000


def sparse(path):
    with path.open("wb") as file:
        file.write(b"image,caption\n")
        file.truncate(3_000_000_000)


def png(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    head = chunk(b"IHDR", struct.pack(">2I5B", width, height, 1, 0, 0, 0, 0))
    rows = zlib.compress(bytes((2 + width // 8) * height), 1)
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def jpeg_claiming(side):
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue().replace(b"\x08\0\x08\0\x08", b"\x08" + side.to_bytes(2) * 2)


def header(size=0, kind=tarfile.REGTYPE):
    (member := tarfile.TarInfo("a.txt")).size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


CAPTION, SCORE = ["caption", "--model", "{model}", "{}"], ["score", "said.json", "{}"]
LONG_NAME = gzip.compress(b"a" * 10**6) * 5000
CASES = {
    "a.png": (lambda: png(20_000, 20_000), CAPTION, "179 megapixels"),
    "a.jpg": (lambda: jpeg_claiming(60_000), CAPTION, "250 megapixels"),
    "thin.png": (lambda: png(100_000_000, 1), CAPTION, "1,000,000 pixels"),
    "large.jpg": (sparse, CAPTION, "1,000 MB"),
    "large.csv": (sparse, SCORE, "1,000 MB"),
    "large.toml": (sparse, ["info", "--recipe", "{}"], "32 MB"),
    "long.csv": (lambda: b"image,caption\na.jpg," + b"a " * 10**7, SCORE, "20,000"),
    "long.json": (lambda: b'{"1": "%s"}' % (b"a " * 10**7), ["score", "{}", "said.json"], "20,000"),
    "deep.json": (lambda: b'{"images": ' + DEEP, SCORE, "nested deeper than the parser's limit"),
    "deep.jsonl": (lambda: b'{"text": ' + DEEP, SCORE, "nested deeper than the parser's limit"),
    "deep.toml": (
        lambda: b"a = " + DEEP,
        ["info", "--recipe", "{}"],
        "nested deeper than the parser's limit",
    ),
    "many.tgz": (lambda: gzip.compress(header(0, b"5") * 1001) * 1000, SCORE, "1,000,000"),
    "member.tgz": (lambda: gzip.compress(header(5 * 10**9) + bytes(512)), SCORE, "1,000 MB"),
    "name.tgz": (lambda: gzip.compress(header(5 * 10**9, b"L")) + LONG_NAME, SCORE, "32 MB"),
}


def capped(arguments, folder):
    command = [sys.executable, "-c", CAPPED, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("name", CASES)
def test_what_is_past_a_limit_is_refused_by_name(model, tmp_path, name):
    make, command, limit = CASES[name]
    make(tmp_path / name) if make is sparse else (tmp_path / name).write_bytes(make())
    (tmp_path / "said.json").write_text('{"1": "a dog"}')
    ran = capped([it.format(name, model=model) for it in command], tmp_path)
    (line,) = ran.stderr.splitlines()
    said = limit if name.startswith("deep") else f"limit of {limit}"
    assert (ran.returncode, name in line, said in line) == (2, True, True), line


def test_a_phones_200_megapixels_and_the_widest_beam_are_within_the_limits(run, model, tmp_path):
    Image.new("L", (16_320, 12_240), 200).save(tmp_path / "a.jpg")
    ran = capped(["caption", "a.jpg", "--model", str(model), "--beam", "64"], tmp_path)
    assert (ran.returncode, ran.stderr, ran.stdout[:8]) == (0, "", "a.jpg\ta ")
    assert run("caption", tmp_path, "--model", model, "--beam", 65).refused("from 1 to 64")


@pytest.mark.parametrize(
    "template", ['{"1": %s}', '[{"image_id": 1, "caption": %s}]', '{"image": %s, "text": "a"}']
)
def test_nesting_that_the_parser_just_takes_overflows_nothing_after_it(tmp_path, template):
    for depth in range(300, 1100, 7):
        (path := tmp_path / "a.json").write_text(template % ("[" * depth + "]" * depth))
        for pair in ((path, {1: ["a"]}), ({1: "a"}, path)):
            with pytest.raises(cutline.CutlineError, match=r"a\.json"):
                cutline.score(*pair)
    (path := tmp_path / "a.toml").write_text("train" + ".a" * 1500 + " = 1")
    with pytest.raises(cutline.CutlineError, match=r"a\.toml"):
        cutline.info(recipe=path)


def test_brackets_in_a_caption_are_no_nesting(tmp_path):
    text = '\\"' + "[{" * 200
    (path := tmp_path / "a.json").write_text(json.dumps({"1": text}))
    assert cutline.score(path, {1: ["a"]}).per_image[0].text == text
