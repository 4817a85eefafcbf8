import io
import json
import os
import signal
import sys
from dataclasses import dataclass
from unittest.mock import patch

import pytest
from drawing import TINY, draw_many, drawn_corpus, save_tiny_encoder, save_tiny_resnet
from hypothesis import settings

import cutline
from cutline.cli import main

# Networks this small gain nothing from threads, and the tests already run on every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# A shell's background job ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SLOW_FILES = """
    test_pages test_study test_recipes_learn test_docs test_failing_machine test_stopping
    test_processes test_kills test_explanation test_adapting test_server test_jars
    test_learning test_stored
""".split()


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left alone with one at the end."""
    place = {name: at for at, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda it: place.get(it.path.stem, len(place)))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as changes:
        changes.setenv("CUTLINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Settings for a model that trains in seconds."""
    return TINY | {"encoder.name": str(save_tiny_encoder(tmp_path_factory.mktemp("encoder")))}


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    return save_tiny_resnet(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return drawn_corpus(tmp_path_factory.mktemp("data") / "shapes", 270)


@pytest.fixture(scope="session")
def model(tmp_path_factory, shapes, tiny):
    return cutline.train(shapes, tmp_path_factory.mktemp("runs") / "model", settings=tiny).model


@pytest.fixture(scope="session")
def borrowed_graphs(model):
    """Export takes most of a tiny run's time, so runs like `model` borrow its graphs."""
    from cutline.networks.tracing import Graph

    listed = json.loads((model / "model.json").read_text())["graphs"]
    graphs = {name: Graph.of((model / name).read_bytes()) for name in listed}
    return lambda: patch("cutline.training.publisher.export_graphs", lambda *networks: graphs)


@pytest.fixture
def graphs_made_once(borrowed_graphs):
    with borrowed_graphs():
        yield


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Nine new pictures in ./photos, with their true captions by path."""
    monkeypatch.chdir(tmp_path)
    drawn = draw_many(tmp_path / "photos", 9, seed=2)
    return {os.path.join("photos", name): text for name, text in drawn.items()}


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
