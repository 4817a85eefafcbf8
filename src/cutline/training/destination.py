"""The folder that a run writes to: what may be in it already, and who else is writing there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cutline.errors import ModelError, some_of
from cutline.locks import is_lock, locked_folder
from cutline.runtime.folder import CARD_FILE
from cutline.runtime.manifest import MANIFEST_FILE
from cutline.runtime.references import check_stays_inside
from cutline.storage import leftovers_in
from cutline.training.checkpoint import CHECKPOINT_FILE, Run, read_run
from cutline.training.logs import BOARD_FOLDER, LOG_FILE

_READ_OR_APPENDED_TO = (CHECKPOINT_FILE, LOG_FILE, BOARD_FOLDER, CARD_FILE, MANIFEST_FILE)


@contextmanager
def claimed(folder: Path, resume: bool) -> Iterator[Run | None]:
    """Hold `folder` for one run, and yield the run to continue if there is one."""
    _earlier_run(folder, resume)  # Before the lock, so that a refused folder isn't even touched.
    with locked_folder(folder, ModelError(f"{folder}: another run is training there now")):
        for leftover in leftovers_in(folder):
            leftover.unlink()
        yield _earlier_run(folder, resume)


def _earlier_run(folder: Path, resume: bool) -> Run | None:
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise ModelError(f"{folder}: a file, so no model folder can be made there")
    harmless = {folder / ".DS_Store", *leftovers_in(folder)}
    held = sorted(it.name for it in folder.iterdir() if it not in harmless and not is_lock(it))
    if not held:
        return None
    if CHECKPOINT_FILE in held:
        for path in (folder / name for name in _READ_OR_APPENDED_TO if name in held):
            check_stays_inside(path)
            if path.exists() and not (path.is_file() or path.is_dir()):  # A pipe would hang.
                raise ModelError(f"{path}: neither a file nor a folder; delete it")
        run = read_run(folder)
        if not resume:
            raise ModelError(
                f"{folder}: holds a run; continue it with --resume, or use another --out"
            )
        return run
    if MANIFEST_FILE in held and resume:
        raise ModelError(f"{folder}: has no {CHECKPOINT_FILE} to resume from; use another --out")
    raise ModelError(
        f"{folder}: holds something else ({some_of(held, 3)}); use a new or empty --out"
    )
