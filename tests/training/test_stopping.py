"""However a run is stopped, `--resume` ends with the weights and the log of an unbroken one."""

import json
import signal
import sys

import pytest
import torch
from drawing import flags
from forking import started
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cutline

CHAIN = {"train.epochs": 2, "train.augment": "flip", "train.tensorboard": True}
CHAIN |= {"self_critical.method": "sample"}
for stage in ("fine_tune", "self_critical"):
    CHAIN |= {f"{stage}.epochs": 2, f"{stage}.epoch_pictures": 72, f"{stage}.batch_size": 12}

# The command line, which signals itself at its 30th report of training and saves after each batch.
KILLING = """
import os, sys
from cutline.cli import main, console
from cutline.training import loop
number, reports = int(sys.argv.pop(1)), []
loop._CHECKPOINT_SECONDS = 0 if number == 9 else 1000
def report(self, event, show=console._Display.__call__):
    reports.extend([event] * (getattr(event, "stage", "") == "Training"))
    if len(reports) == 30 and event is reports[-1]:
        os.kill(os.getpid(), number)
    show(self, event)
console._Display.__call__ = report
main()
"""


@pytest.fixture(scope="module")
def unbroken(shapes, tiny, tmp_path_factory):
    return cutline.train(shapes, tmp_path_factory.mktemp("unbroken"), settings=tiny | CHAIN).model


def logged(folder):
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) | {"seconds": None} for line in lines]


def assert_resumes(shapes, folder, unbroken):
    """The first report of its training."""
    events = []
    cutline.train(shapes, folder, resume=True, on_event=events.append)
    for name in ("checkpoint.safetensors", "decoder.safetensors", "encoder.safetensors"):
        ours, theirs = load_file(folder / name), load_file(unbroken / name)
        assert ours.keys() == theirs.keys()
        assert all(torch.equal(ours[key], theirs[key]) for key in ours)
    assert logged(folder) == logged(unbroken)
    return next(it for it in events if getattr(it, "unit", "") == "captions")


@pytest.mark.parametrize("stage", ["Training", "Fine-tuning", "Self-critical"])
@pytest.mark.parametrize("how", ["ctrl-c", "crash"])
def test_stopped_in_any_stage(shapes, tiny, unbroken, tmp_path, stage, how):
    stopped_at = []

    def stop(event):
        share = 0.7 if how == "ctrl-c" else 0.4
        if getattr(event, "stage", "") == stage and event.done > share * event.total:
            stopped_at.append(event.done)
            if how == "crash":
                raise KeyboardInterrupt
            signal.raise_signal(signal.SIGINT) if len(stopped_at) == 1 else None

    with pytest.raises(KeyboardInterrupt):
        cutline.train(shapes, tmp_path, settings=tiny | CHAIN, on_event=stop)
    first = assert_resumes(shapes, tmp_path, unbroken)
    assert (first.stage, first.done) == (stage, stopped_at[-1] if how == "ctrl-c" else 0)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has neither signal")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_killed_in_mid_epoch(shapes, tiny, unbroken, tmp_path, name):
    number = getattr(signal, name)
    command = ["train", shapes, "--out", tmp_path, *flags(tiny | CHAIN)]
    with started(KILLING, int(number), *command) as finish:
        said, status = finish()
    assert status == -number, said
    assert ("Saved, " in said) == (name == "SIGTERM")
    first = assert_resumes(shapes, tmp_path, unbroken)
    assert first.total / 2 < first.done < first.total


def test_the_log_and_tensorboard_hold_the_runs_figures(unbroken):
    epochs = cutline.info(unbroken)["training"]["epochs"]
    lines = [line for line in logged(unbroken) if line["event"] == "epoch"]
    expected = [(it["stage"], it["loss"], it["scores"]["cider"]) for it in epochs]
    assert [(it["stage"], it["loss"], it["cider"]) for it in lines] == expected
    board = EventAccumulator(str(unbroken / "tensorboard")).Reload()
    points = board.Scalars("epoch/cider")
    assert [it.step for it in points] == [it["updates"] for it in lines]
    assert [it.value for it in points] == pytest.approx([it["cider"] for it in lines])
    steps = [it.step for it in board.Scalars("update/loss")]
    assert steps == [*range(1, 10), *range(10, lines[-1]["updates"] + 1, 10)]


def test_a_stage_that_is_over_cannot_be_shortened(run, shapes, unbroken):
    ran = run("train", shapes, "--out", unbroken, "--resume", "--set", "train.epochs=1")
    assert ran.refused("train.epochs", "already past")
