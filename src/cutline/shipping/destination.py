"""An export's folder, which appears whole or not at all."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cutline.errors import ModelError, some_of
from cutline.runtime.folder import MANIFEST_FILE


def check_is_free(folder: Path) -> None:
    """Hidden files may stay: the folder may be a new git repository, to publish from."""
    if folder.exists() and not folder.is_dir():
        raise ModelError(f"{folder}: a file, so no folder can be made there")
    if held := sorted(path.name for path in folder.glob("[!.]*")):
        raise ModelError(f"{folder}: holds {some_of(held, 3)}; use a new or empty --out")


@contextmanager
def filled_aside(folder: Path) -> Iterator[Path]:
    """Inside the folder, since it may be a mount point or the working directory."""
    existed = folder.exists()
    (aside := folder / f".cutline-{uuid.uuid4().hex[:12]}.part").mkdir(parents=True)
    try:
        yield aside
        check_is_free(folder)
        # The manifest goes last, because it is what makes the folder a model.
        for path in sorted(aside.iterdir(), key=lambda it: it.name == MANIFEST_FILE):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(aside, ignore_errors=True)
        if not existed and not any(folder.iterdir()):
            folder.rmdir()
