"""A run's figures over time: JSON lines, and TensorBoard's events if the recipe asks."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

from cutline.errors import missing_extra
from cutline.files import naming
from cutline.recipe import Recipe
from cutline.training.checkpoint import BOARD_FOLDER, LOG_FILE, Run

LOG_FORMAT = 1


def check_loggable(recipe: Recipe) -> None:
    if recipe.train.tensorboard and not find_spec("tensorboard"):
        raise missing_extra("tensorboard", "train.tensorboard")


def read_log(folder: Path) -> list[dict[str, Any]]:
    """Without whatever line a kill or an editor has spoiled."""
    events = []
    for line in (folder / LOG_FILE).read_bytes().splitlines():
        with suppress(ValueError):
            events.append(json.loads(line))
    return [it for it in events if isinstance(it, dict) and it.get("format") == LOG_FORMAT]


class Log:
    """Without a file, as in a process that doesn't lead, it notes nothing."""

    def __init__(self, run: Run, file: BinaryIO | None = None, board: Any = None) -> None:
        self._run, self._file, self._board = run, file, board

    def note(
        self,
        event: str,
        stage: str,
        epoch: int,
        figures: Mapping[str, float],
        captions: Sequence[str] = (),
    ) -> None:
        if self._file is None:
            return
        updates = self._run.updates
        where = {"event": event, "stage": stage, "epoch": epoch, "updates": updates}
        said = {"captions": captions} if captions else {}
        line = json.dumps({"format": LOG_FORMAT, **where, **figures, **said})
        with naming(self._file.name):
            self._file.write(line.encode() + b"\n")
            self._file.flush()
        self._run.log_bytes = self._file.tell()
        if self._board is not None:
            for name, value in figures.items():
                self._board.add_scalar(f"{event}/{name}", value, updates)
            if event != "update":
                self._board.flush()


@contextmanager
def opened_log(folder: Path, run: Run, writes: bool) -> Iterator[Log]:
    """What was logged after the checkpoint is dropped, since it will be done again."""
    if not writes:
        yield Log(run)
        return
    with ExitStack() as opened:
        file, board = (folder / LOG_FILE).open("ab"), None
        opened.callback(_close, file)
        file.seek(file.truncate(min(run.log_bytes, file.tell())))
        if run.recipe.train.tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            board = SummaryWriter(str(folder / BOARD_FOLDER), purge_step=run.updates + 1)
            opened.callback(board.close)
        yield Log(run, file, board)


def _close(file: BinaryIO) -> None:
    with suppress(OSError):  # On a full disk, it would fail as the last line did, and hide that.
        file.close()
