"""The file that `--output` names: checked before the work, and written whole after it.

No format can show whether a person has corrected a caption in it. So the cache remembers the hash
of every output, and only a file that still has such a hash is replaced unasked.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cutline.errors import CutlineError
from cutline.files import cache_root, check_not_an_input, naming, sha256_of, written_aside
from cutline.folders import has_picture_suffix
from cutline.images import looks_like_a_picture


def is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, which must be written to and never replaced."""
    special = path.exists() and not path.is_file() and not path.is_dir()
    return special or path.absolute() in (Path("/dev/stdout"), Path("/dev/stderr"))


def check_output(
    path: Path,
    inputs: Iterable[object] = (),
    overwrite: bool = False,
    remedy: str = "delete it, or choose another name",
) -> None:
    """Refuse a place that can't be written, or that holds anything but our own results."""
    if is_stream(path):
        return
    if path.is_dir():
        raise CutlineError(f"{path}: a folder, where a file's name is needed")
    if has_picture_suffix(path.name) or looks_like_a_picture(str(path)):
        raise CutlineError(f"{path}: a picture's name, and cutline never writes over a picture")
    check_not_an_input(path, inputs)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise CutlineError(f"{path}: can't write in {folder}")
    if not overwrite and path.exists() and path.stat().st_size and not _receipt(path).exists():
        raise CutlineError(f"{path}: holds text that may be a person's own; {remedy}")


def write_output(path: Path, chunks: Iterable[str], owner: str | None = None) -> None:
    if is_stream(path):
        with naming(path):
            _write(path, chunks)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_aside(_real(path), owner) as aside:
        _write(aside, chunks)
        _give_receipt(aside)


def write_picture(path: Path, content: bytes) -> None:
    """One that we drew. It replaces no picture but another that we drew."""
    check_picture_output(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_aside(_real(path)) as aside:
        aside.write_bytes(content)
        _give_receipt(aside)


def check_picture_output(path: Path) -> None:
    if path.is_dir() or (path.exists() and not _receipt(path).exists()):
        raise CutlineError(f"{path}: is there already; delete it, or choose another name")


def _real(path: Path) -> Path:
    """`resolve` raises on a loop of links."""
    return Path(os.path.realpath(path))


def _give_receipt(output: Path) -> None:
    with suppress(OSError):  # Without a receipt, the next run asks before it replaces the file.
        (receipt := _receipt(output)).parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()


def _receipt(output: Path) -> Path:
    return cache_root() / "outputs" / sha256_of(output)


def _write(path: Path, chunks: Iterable[str]) -> None:
    with path.open("a", encoding="utf-8", errors="surrogateescape", newline="") as file:
        file.writelines(chunks)
