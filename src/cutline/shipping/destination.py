"""An export's folder, which is a model only once it is whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cutline.errors import ModelError, some_of
from cutline.locks import locked_folder
from cutline.runtime.manifest import MANIFEST_FILE
from cutline.storage import aside_in, naming, replace

_MOVING = ".moving"
"""In the aside: the names of the files that are being moved out of it."""


@contextmanager
def filled_aside(folder: Path) -> Iterator[Path]:
    """Inside the folder, since it may be a mount point or the working directory."""
    aside = aside_in(folder, owner="export")
    _check_is_free(folder, aside)
    with locked_folder(folder, ModelError(f"{folder}: another cutline is writing there now")):
        _undo(folder, aside)  # What a killed export left.
        try:
            with naming(folder):
                aside.mkdir()
                yield aside
                _check_is_free(folder, aside)
                # The manifest goes last, because it is what makes the folder a model.
                files = sorted(aside.iterdir(), key=lambda it: it.name == MANIFEST_FILE)
                (aside / _MOVING).write_text("\n".join(it.name for it in files), encoding="utf-8")
                for path in files:
                    replace(path, folder / path.name)
        finally:
            _undo(folder, aside)


def _check_is_free(folder: Path, aside: Path) -> None:
    """Hidden files may stay: the folder may be a new git repository, to publish from."""
    if folder.exists() and not folder.is_dir():
        raise ModelError(f"{folder}: a file, so no folder can be made there")
    if held := sorted(it.name for it in {*folder.glob("[!.]*")} - _half_moved(folder, aside)):
        raise ModelError(f"{folder}: holds {some_of(held, 3)}; use a new or empty --out")


def _half_moved(folder: Path, aside: Path) -> set[Path]:
    if not all((aside / name).is_file() for name in (_MOVING, MANIFEST_FILE)):
        return set()
    names = (aside / _MOVING).read_text(encoding="utf-8", errors="replace").split("\n")
    return {it for it in folder.iterdir() if it.name in names and not (aside / it.name).exists()}


def _undo(folder: Path, aside: Path) -> None:
    for path in _half_moved(folder, aside):
        path.unlink()
    shutil.rmtree(aside, ignore_errors=True)
