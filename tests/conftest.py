import gc
import io
import os
import shutil
import signal
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from drawing import TINY, draw_many, drawn_corpus, save_tiny_encoder, save_tiny_resnet
from filelock import FileLock
from hypothesis import settings
from knowing import train_knowing_model
from PIL import Image
from plain_engine import KeywordEngine

import cutline
from cutline.cli import main

# Networks this small gain nothing from threads, and the tests already run on every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# A shell's background job ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Imports and tracing make millions of objects and little garbage.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SLOW_FILES = """
    test_pages test_page test_study test_recipes_learn test_docs test_failing_machine test_stopping
    test_processes test_kills test_explanation test_adapting test_server test_jars
    test_learning test_stored test_gpu
""".split()


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left alone with one at the end."""
    place = {name: at for at, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda it: place.get(it.path.stem, len(place)))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """All the workers of this session share it, and no other session does."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def made_once(common_folder):
    """Gives the folder of that name, which the first worker to ask for it fills with `make`."""

    def made_once(name, make):
        folder, done = common_folder / name, common_folder / f"{name}.done"
        with FileLock(common_folder / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                done.touch()
        return folder

    return made_once


@pytest.fixture(scope="session", autouse=True)
def _common_cache(common_folder):
    (common_folder / "cache" / "graphs").mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as changes:
        changes.setenv("CUTLINE_CACHE", str(common_folder / "cache"))
        yield


@pytest.fixture
def new_cache(common_folder, monkeypatch):
    """Changes to a cache that holds nothing but the session's graphs, which are slow to trace."""

    def new_cache(folder):
        (folder := Path(folder).resolve()).mkdir(exist_ok=True)
        (folder / "graphs").symlink_to(common_folder / "cache" / "graphs")
        monkeypatch.setenv("CUTLINE_CACHE", str(folder))
        return folder

    return new_cache


@pytest.fixture(scope="session")
def operators_listed_once():
    """Torch's exporter spends most of a second on the same list, for every graph."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    with pytest.MonkeyPatch.context() as changes:
        listed = staticmethod(cache(ONNXRegistry.from_torchlib))
        changes.setattr(ONNXRegistry, "from_torchlib", listed)
        yield


@pytest.fixture(scope="session")
def tiny(made_once, operators_listed_once):
    """Settings for a model that trains in seconds."""
    return TINY | {"encoder.name": str(made_once("encoder", save_tiny_encoder))}


@pytest.fixture(scope="session")
def resnet(made_once):
    return made_once("resnet", save_tiny_resnet)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return drawn_corpus(tmp_path_factory.mktemp("data") / "shapes", 270)


@pytest.fixture(scope="session")
def model(made_once, tmp_path_factory, shapes, tiny):
    """Each worker has its own copy, since even a refused `--resume` takes the folder's lock."""
    trained = made_once("model", lambda folder: cutline.train(shapes, folder, settings=tiny))
    return shutil.copytree(trained, tmp_path_factory.mktemp("runs") / "model")


@pytest.fixture(scope="session")
def lower_case(made_once, shapes, tiny):
    """As `model`, but without exact text, and searched by symbols. No test may change it."""
    return made_once(
        "lower-case", lambda it: cutline.train(shapes, it, recipe="default-v1", settings=tiny)
    )


@pytest.fixture(scope="session")
def knowing(made_once, operators_listed_once):
    """A model with a bank of names and a pointer. No test may change it."""
    return made_once("knowing", train_knowing_model) / "model"


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Nine new pictures in ./photos, with their true captions by path."""
    monkeypatch.chdir(tmp_path)
    drawn = draw_many(tmp_path / "photos", 9, seed=2)
    return {os.path.join("photos", name): text for name, text in drawn.items()}


@pytest.fixture
def colours(tmp_path, monkeypatch):
    """./red.jpg, green.jpg and blue.jpg, for a `KeywordEngine`. Calling it changes its names."""

    def knowing(*names):
        engine = KeywordEngine(names)
        monkeypatch.setattr("cutline.inference.captioner._engine_of", lambda *_: engine)

    monkeypatch.chdir(tmp_path)
    for colour in ("red", "green", "blue"):
        Image.new("RGB", (16, 16), colour).save(f"{colour}.jpg")
    knowing("sea", "Käse")
    return knowing


@dataclass
class Ran:
    status: int
    out: str
    err: str

    def refused(self, *parts):
        """Whether it ended with status 2 and one line that holds all these parts."""
        one_line = self.err.startswith("error: ") and self.err.count("\n") == 1
        return (
            self.status == 2
            and one_line
            and not self.out
            and all(str(it) in self.err for it in parts)
        )


@pytest.fixture
def run(capsys, monkeypatch):
    """The command line, in this process."""

    def run(*arguments, stdin=b""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["cutline", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return run
