"""Checksums that tie a model's files to its manifest, and a way to replace them all at once.

They show damage, edits and mixed-up files. They are no signature: anyone can seal a folder.

New files are first put beside the old under staged names. Replacing the manifest then switches
from the old model to the new, and only after that are they renamed. So a writer that is killed at
any moment leaves one whole model.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cutline.documents import parse_json, read_note
from cutline.files import replace, sha256_of, write_whole
from cutline.model.manifest import MANIFEST_FILE, MODEL_FORMAT, Manifest

_STAGED = ".next."


def sealed(manifest: Manifest, files: Mapping[str, bytes]) -> bytes:
    """The content of `model.json` for a folder of these files."""
    stored = json.loads(
        manifest.model_dump_json(exclude=None if manifest.exported else {"exported"})
    )
    checksums = {name: _checksum(name, files[name]) for name in sorted(files)}
    stored |= {"format": MODEL_FORMAT, "checksums": checksums}
    stored["seal"] = seal_of(stored)
    return (json.dumps(stored, indent=1, ensure_ascii=False) + "\n").encode()


def seal_of(stored: Mapping[str, Any]) -> str:
    """Of what the manifest says, however it is laid out."""
    said = {key: value for key, value in stored.items() if key != "seal"}
    return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()


def fits(path: Path, checksum: str) -> bool:
    if not path.is_file():  # Reading a pipe would hang.
        return False
    try:
        if path.suffix == ".json":
            return _checksum(path.name, read_note(path).encode()) == checksum
        return sha256_of(path) == checksum
    except (FileNotFoundError, UnicodeError):
        return False


def staged(path: Path) -> Path:
    return path.with_name(_STAGED + path.name)


def write_sealed(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    """Only the holder of the folder's lock may."""
    _settle(folder)
    try:
        for name, content in files.items():
            if (folder / name).is_symlink() or not fits(folder / name, _checksum(name, content)):
                write_whole(staged(folder / name), content)
        write_whole(folder / MANIFEST_FILE, sealed(manifest, files))
    finally:
        _settle(folder)


def _settle(folder: Path) -> None:
    """Staged files that the manifest vouches for take their places, and the others go."""
    checksums = {}
    with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        checksums = dict(parse_json(read_note(folder / MANIFEST_FILE))["checksums"])
    for path in folder.glob(f"{_STAGED}*"):
        if fits(path, checksums.get(name := path.name.removeprefix(_STAGED), "")):
            replace(path, folder / name)
        else:
            path.unlink()


def _checksum(name: str, content: bytes) -> str:
    """Git on Windows may change a text file's line endings."""
    is_text = name.endswith(".json")
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if is_text else content).hexdigest()
