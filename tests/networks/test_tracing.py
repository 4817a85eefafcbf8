import json
import sys
from pathlib import Path

import onnx
import pytest
import torch
from safetensors.torch import load_file

import cutline
from cutline.model.folder import GRAPHS


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_holds_neither_weights_nor_local_paths(model, name):
    content = (model / name).read_bytes()
    for path in (sys.prefix, Path(cutline.__file__).parent, model.parent):
        assert str(path).encode() not in content
    filled = json.loads((model / "model.json").read_text())["graphs"][name]
    tensors = {it.name: it for it in onnx.load_from_string(content).graph.initializer}
    assert filled
    assert all(not tensors[key].raw_data for key in filled)
    assert sum(len(it.raw_data) for it in tensors.values()) < 2000


def test_weights_are_stored_once_in_half_precision_and_as_readable_as_the_rest(model):
    weights = load_file(model / "decoder.safetensors")
    assert {it.dtype for it in weights.values()} == {torch.float16}
    assert len({path.stat().st_mode for path in model.iterdir()}) == 1


def test_the_card_gives_data_scores_and_command(model):
    card, facts = (model / "README.md").read_text(encoding="utf-8"), cutline.info(model)
    assert f"`shapes`: {facts['data'][0]['images']} training pictures" in card
    assert f"| {facts['scores']['cider']:.1f} |" in card
    assert "cutline train shapes --out MODEL --recipe default --set" in card
