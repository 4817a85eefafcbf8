"""`cutline caption one.jpg` from the start of its process, with a warm cache."""

import compileall
import sys
from argparse import Namespace
from pathlib import Path

from measuring import CUTLINE, measure
from rounds import show, show_ratio

import cutline

_LIBRARIES = "import numpy, onnxruntime, PIL.Image, pydantic.main, regex, typer"


def run(asked: Namespace) -> None:
    compileall.compile_dir(Path(cutline.__file__).parent, quiet=1)  # As pip does.
    command = (*CUTLINE, "caption", min(asked.photos.rglob("*.jpg")), "--device", asked.device)
    measure(*command)
    rounds = [
        (measure(*command), measure(sys.executable, "-c", _LIBRARIES), measure(*CUTLINE, "--help"))
        for _ in range(5 * asked.rounds)
    ]
    ours, imports, helps = ([it.seconds for it in own] for own in zip(*rounds, strict=True))
    show("one picture, seconds", ours)
    show("one picture, peak MB", [own.megabytes for own, _, _ in rounds])
    show("importing its libraries and no more, seconds", imports)
    show_ratio("one picture / those imports", ours, imports)
    show("--help, seconds", helps)
