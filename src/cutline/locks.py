"""One writer at a time. The system frees a lock when its process ends, however it ends."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cutline.errors import CutlineError

_NO_LOCKS_HERE = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LOCK_FILE = ".cutline.lock"


@contextmanager
def locked(path: Path, if_taken: CutlineError) -> Iterator[None]:
    """The file goes afterwards. On a file system that has no locks, nothing is held."""
    from filelock import FileLock, Timeout  # It imports asyncio, which is slow.

    if path.is_symlink():  # Older filelocks would empty the file that it leads to.
        raise CutlineError(f"{path}: a link, where cutline needs a file of its own; delete it")
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
    lock, before = FileLock(path), _identity(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise if_taken from None
    except (NotImplementedError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_LOCKS_HERE:
            raise
    if before is None or _identity(path) != before:  # Ours is a file that its last holder removed.
        lock.release()
        raise if_taken
    try:
        yield
    finally:
        with suppress(OSError):  # While it is held. Windows refuses, and removes it on release.
            path.unlink()
        lock.release()


@contextmanager
def locked_folder(folder: Path, if_taken: CutlineError) -> Iterator[None]:
    """It is made if need be, and then removed again if nothing was left in it."""
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(folder / _LOCK_FILE, if_taken):
            yield
    finally:
        if not existed:
            with suppress(OSError):
                folder.rmdir()


def is_lock(path: Path) -> bool:
    return path.name == _LOCK_FILE


def _identity(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return os.stat(path).st_ino
    return None
