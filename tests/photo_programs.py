"""What ExifTool and darktable make of pictures and their sidecars."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
needs_darktable = pytest.mark.skipif(not shutil.which("darktable-cli"), reason="needs darktable")


def read_with_exiftool(*paths):
    said = subprocess.check_output(["exiftool", "-json", "-n", "-validate", "-all", *paths])
    return json.loads(said)


def in_darktable(folder):
    """What its library holds of each picture, after it has imported a copy of them."""
    shutil.copytree("own", folder / "in")
    subprocess.run(
        ["darktable-cli", folder / "in", folder / "out/$(FILE_NAME)-$(SEQUENCE).jpg",
         "--width", "8", "--core", "--configdir", folder, "--cachedir", folder, "--library",
         folder / "library.db", "--disable-opencl", "--conf", "write_sidecar_files=on import"],
        check=True, capture_output=True,
    )  # fmt: skip
    questions = {
        "labels": "select color from color_labels where imgid = ?",
        "texts": "select key, value from meta_data where id = ?",
        "keywords": "select name from tagged_images join data.tags on tagid = tags.id "
        "where imgid = ? and name not like 'darktable|%'",
    }
    with closing(sqlite3.connect(folder / "library.db")) as library:
        library.execute("attach ? as data", [str(folder / "data.db")])
        return {
            name: {"stars": flags & 15}
            | {key: set(library.execute(it, [number])) for key, it in questions.items()}
            for number, name, flags in library.execute("select id, filename, flags from images")
        }
