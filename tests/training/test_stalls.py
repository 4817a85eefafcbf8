"""Each family learns with its own optimiser settings, whatever the size of an encoder's output."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

import cutline
from cutline.training import run as session

SHORT = {"encoder.margin": 0, "train.augment": "none", "train.batch_size": 6, "train.epochs": 8}
SHORT |= {"fine_tune.epochs": 0, "train.patience": 0}


@pytest.fixture
def trained(shapes, tiny, tmp_path, monkeypatch):
    """Gives the validation BLEU-1 and the warnings."""
    monkeypatch.setattr(session, "try_export", lambda *_: {})

    def trained(recipe, loudness, **changes):
        encoder = shutil.copytree(tiny["encoder.name"], tmp_path / "encoder")
        weights = load_file(encoder / "model.safetensors")
        weights["layernorm.weight"] *= loudness
        save_file(weights, encoder / "model.safetensors")
        settings = {key: it for key, it in tiny.items() if key != "train.learning_rate"}
        settings |= SHORT | {"encoder.name": encoder} | changes
        events = []
        result = cutline.train(
            shapes, tmp_path / "run", recipe=recipe, settings=settings, on_event=events.append
        )
        notices = [it for it in events if isinstance(it, cutline.Notice)]
        return result.scores["bleu1"], " ".join(it.text for it in notices if it.warning)

    return trained


@pytest.mark.parametrize(
    ("recipe", "loudness"),
    [
        ("comic-256-v2", 10),
        ("comic-256-v2", 0.02),
        ("comic-baseline-v2", 10),
        ("comic-256", 10),
        ("show-tell", 10),
        ("show-attend-tell", 10),
        ("default", 10),
    ],
)
def test_it_learns_to_look(trained, recipe, loudness):
    """Without looking, a caption gets its article, and a third of the other words: 56%."""
    bleu, warnings = trained(recipe, loudness)
    assert bleu > 80
    assert "learned little" not in warnings


def test_a_run_that_learns_only_how_common_symbols_are_says_so(trained):
    _, warnings = trained("comic-256", 1, **{"train.adam_epsilon": 10.0})
    assert warnings.count("after 300 updates the decoder has learned little") == 1


def test_v2_would_not_learn_from_unbalanced_inputs(trained, monkeypatch):
    monkeypatch.setattr(session, "balance_inputs", lambda *_: None)
    assert trained("comic-256-v2", 10)[0] < 80
