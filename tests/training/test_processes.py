"""A batch gives the same update, however it is split over passes and processes."""

import re
import socket
import sys

import numpy as np
import pytest
import torch
from drawing import drawn_corpus, flags
from forking import started
from safetensors.torch import load_file

import cutline

# Dropout is drawn for each part of a batch, and Adam would blow rounding errors up to whole steps.
SETTINGS = {"decoder.dropout": 0, "train.adam_epsilon": 1e-3, "train.augment": "flip"}
for stage in ("train", "fine_tune", "self_critical"):
    # The last batch has one picture, so one process gets none.
    SETTINGS |= {f"{stage}.epochs": 1, f"{stage}.epoch_pictures": 41, f"{stage}.batch_size": 5}
SETTINGS |= {"fine_tune.encoder_learning_rate": 1e-3, "self_critical.learning_rate": 1e-3}
SETTINGS |= {"self_critical.method": "sample"}
IN_PASSES = {f"{stage}.accumulate": 2 for stage in ("train", "fine_tune", "self_critical")}

COMMAND = """
import os
from cutline.cli import main
from cutline.training import updates
if os.environ.get("DYING") == os.environ["RANK"]:
    updates.Updater.update = lambda *batch: os._exit(9)
main()
"""


def run_two(arguments, **environment):
    """As torchrun starts them, but meeting at a store that listens on the loopback address only."""
    listening = socket.create_server(("127.0.0.1", 0))
    port = listening.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listening.detach(), use_libuv=False
    )
    shared = environment | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port)}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with (
        started(COMMAND, *arguments, **shared, RANK="0", LOCAL_RANK="0") as leader,
        started(COMMAND, *arguments, **shared, RANK="1", LOCAL_RANK="1") as follower,
    ):
        ended = leader(), follower()
    # Some versions of torch's own C++ announce the connection.
    return [(re.sub(r"\[Gloo\] Rank .*\n", "", said), status) for said, status in ended]


def assert_same_run(folder, other):
    ours, theirs = (load_file(it / "checkpoint.safetensors") for it in (folder, other))
    assert ours.keys() == theirs.keys()
    for key in (it for it in ours if it.startswith("decoder/")):
        # Each stage starts from weights in half precision, which may round either way.
        torch.testing.assert_close(ours[key], theirs[key], atol=2e-4, rtol=2e-3)
    ours, theirs = (cutline.info(it)["training"]["epochs"] for it in (folder, other))
    assert [it["loss"] for it in ours] == pytest.approx([it["loss"] for it in theirs], rel=1e-4)
    assert [it["scores"] for it in ours] == [it["scores"] for it in theirs]


def test_accumulated_passes_match_one(shapes, tiny, tmp_path):
    cutline.train(shapes, tmp_path / "one", settings=tiny | SETTINGS)
    cutline.train(shapes, tmp_path / "two", settings=tiny | SETTINGS | IN_PASSES)
    assert_same_run(tmp_path / "one", tmp_path / "two")


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_share_the_encoding_and_match_one(tiny, tmp_path, new_cache):
    data, cache = drawn_corpus(tmp_path / "data", 90), new_cache(tmp_path / "cache")
    arguments = ["train", data, "--out", tmp_path / "two", *flags(tiny | SETTINGS | IN_PASSES)]
    (said, status), follower = run_two(arguments)
    assert (status, follower) == (0, ("", 0)), said
    assert "2 processes" in said
    for features in (cache / "features").iterdir():
        first, second = (set(np.load(it)["key"]) for it in features.iterdir())
        assert first.isdisjoint(second)

    new_cache(tmp_path / "other-cache")
    cutline.train(data, tmp_path / "one", settings=tiny | SETTINGS)
    assert_same_run(tmp_path / "one", tmp_path / "two")

    longer = ["--resume", "--set", "self_critical.epochs=2"]
    assert [status for _, status in run_two(arguments + longer)] == [0, 0]
    cutline.train(data, tmp_path / "one", resume=True, settings={"self_critical.epochs": 2})
    assert_same_run(tmp_path / "one", tmp_path / "two")

    longer = ["--resume", "--set", "self_critical.epochs=3"]
    (said, status), _ = run_two(arguments + longer, DYING="1")
    assert (status, "Traceback" in said) == (2, False)
    assert said.splitlines()[-1].startswith("error: lost touch with another process")
