"""The file that `--output` names: checked before the work, and written whole after it.

No format can show whether a person has corrected a caption in it. So the cache holds a receipt,
named by the hash of each output, and only a file that still has such a hash is replaced unasked.
A captioning job's receipt lists its rows, as a journal does, for a rerun that can't reach them all.
"""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from cutline.errors import CutlineError
from cutline.files import (
    cache_folder,
    cache_root,
    check_not_an_input,
    naming,
    sha256_of,
    write_whole,
    written_aside,
)
from cutline.folders import has_picture_or_raw_suffix
from cutline.images import looks_like_a_picture
from cutline.writers.journal import NOT_A_ROW, parsed_row, row_line
from cutline.writers.rows import Row

_RECEIPT = {"kind": "cutline-receipt", "format": 2}
_RECEIPT_WITHOUT_KEYWORDS = _RECEIPT | {"format": 1}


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
    if has_picture_or_raw_suffix(path.name) or looks_like_a_picture(str(path)):
        raise CutlineError(f"{path}: a picture's name, and cutline never writes over a picture")
    check_not_an_input(path, inputs)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise CutlineError(f"{path}: can't write in {folder}")
    if not overwrite and path.exists() and path.stat().st_size and not _receipt(path).exists():
        raise CutlineError(f"{path}: holds text that may be a person's own; {remedy}")


def write_output(
    path: Path,
    chunks: Iterable[str],
    owner: str | None = None,
    rows: Sequence[Row] = (),
    is_all_ours: bool = True,
) -> None:
    """`rows` are what the chunks say, for `rows_in`. With a person's text, it gets no receipt."""
    if is_stream(path):
        with naming(path):
            _write(path, chunks)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    former = _receipt(path) if rows and os.access(path, os.R_OK) else None
    with written_aside(_real(path), owner, same_file=True) as aside:
        _write(aside, chunks)
        receipt = _give_receipt(aside, rows) if is_all_ours else None
    if former not in (None, receipt):
        with suppress(OSError):  # Or the cache would grow by a copy with every rerun.
            os.truncate(str(former), 0)


def rows_in(path: Path) -> list[Row] | None:
    """Those of an earlier output, named from the current folder. None if they aren't known."""
    with suppress(OSError, *NOT_A_ROW), _receipt(path).open("rb") as receipt:
        header = json.loads(receipt.readline())
        rows = [parsed_row(line)[1] for line in receipt]
        if header in (
            it | {"from": header["from"]} for it in (_RECEIPT, _RECEIPT_WITHOUT_KEYWORDS)
        ):
            then = _real(_real(path).parent / header["from"])
            if then == _real(Path()):
                return rows
            return [row._replace(file_name=str(then / row.file_name)) for row in rows]
    return None


def has_receipt(sha256: str) -> bool:
    return (cache_root() / "outputs" / sha256).exists()


def relative_to(folder: Path, path: str) -> str:
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # On another drive.
        return path


def write_picture(path: Path, content: bytes) -> None:
    """One that we drew. It replaces no picture but another that we drew."""
    check_picture_output(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_aside(_real(path), same_file=True) as aside:
        aside.write_bytes(content)
        _give_receipt(aside)


def check_picture_output(path: Path) -> None:
    if path.is_dir() or (path.exists() and not _receipt(path).exists()):
        raise CutlineError(f"{path}: is there already; delete it, or choose another name")


def _real(path: Path) -> Path:
    """`resolve` raises on a loop of links."""
    return Path(os.path.realpath(path))


def _give_receipt(output: Path, rows: Sequence[Row] = ()) -> Path:
    receipt = _receipt(output)
    with suppress(OSError):  # Without a receipt, the next run asks before it replaces the file.
        cache_folder("outputs")
        receipt.touch()
        if rows:  # Their names may be relative to the current folder, which may move with them.
            header = json.dumps(_RECEIPT | {"from": relative_to(output.parent, os.getcwd())})
            write_whole(receipt, b"".join([f"{header}\n".encode(), *map(row_line, rows)]))
    return receipt


def _receipt(output: Path) -> Path:
    return cache_root() / "outputs" / sha256_of(output)


def _write(path: Path, chunks: Iterable[str]) -> None:
    with path.open("a", encoding="utf-8", errors="surrogateescape", newline="") as file:
        file.writelines(chunks)
