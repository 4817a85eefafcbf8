"""An epoch's time beside another program, against its time on an idle machine."""

import subprocess
import sys
from argparse import Namespace
from contextlib import contextmanager
from itertools import count, islice

from rounds import show_ratio

import cutline
from cutline.corpus.pictures import content_of
from cutline.corpus.reader import read_corpus

_PICTURES = 250
_NEIGHBOURS = {
    "idle": "",
    "one core busy": "while True: pass",
    "another torch program": "import torch\nx = torch.ones(500, 500)\nwhile True: x @ x",
}


@contextmanager
def _beside(program: str):
    with subprocess.Popen([sys.executable, "-c", program]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


def run(asked: Namespace) -> None:
    (data := asked.scratch / "crowding").mkdir()
    for number, example in enumerate(islice(read_corpus(asked.corpus).examples, _PICTURES)):
        (data / f"{number}.jpg").write_bytes(content_of(example))
        (data / f"{number}.txt").write_text("\n".join(example.captions), encoding="utf-8")
    settings, numbers = {"train.epochs": 1, "self_critical.epochs": 0}, count()

    def epoch_seconds(program: str) -> float:
        with _beside(program):
            trained = cutline.train(data, f"{data}-{next(numbers)}", settings=settings)
        return cutline.info(trained)["training"]["epochs"][0]["seconds"]

    seconds = {name: [] for name in _NEIGHBOURS}
    for _ in range(asked.rounds):
        for name, program in _NEIGHBOURS.items():
            seconds[name].append(epoch_seconds(program))
    for name in list(_NEIGHBOURS)[1:]:
        show_ratio(f"an epoch with {name}, against idle", seconds[name], seconds["idle"])
