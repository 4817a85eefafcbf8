"""Opening models, and getting their encoders."""

import os
import shutil
import socket
import subprocess
import sys

import huggingface_hub.file_download
import onnx
import pytest
from editing import edit

import cutline
from cutline.model.folder import GRAPHS

MODEL_FILES = ("model.json", "vocabulary.json", "decoder.safetensors", *GRAPHS)


@pytest.fixture
def copy(model, tmp_path, monkeypatch):
    """A model to damage, on a machine that has never prepared its encoder."""
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(model, tmp_path / "copy")


@pytest.mark.parametrize(
    "command", [["caption", "photos", "--model"], ["evaluate", "photos", "--model"], ["info"]]
)
def test_what_is_no_model_gets_one_line(run, photos, command):
    assert run(*command, "nowhere").refused("nowhere: no such model folder")
    assert run(*command, "photos").refused("photos: not a cutline model")
    assert run(*command, next(iter(photos))).refused("a model is a folder")


@pytest.mark.parametrize("name", MODEL_FILES)
def test_a_truncated_or_missing_file_is_named(run, photos, copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:150])
    assert run("caption", "photos", "--model", copy).refused(name)
    (copy / name).unlink()
    assert run("caption", "photos", "--model", copy).refused(name)


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("model.json", lambda it: it.update(format=99), "upgrade cutline"),
        ("model.json", lambda it: it.pop("kind"), "not a cutline model"),
        ("model.json", lambda it: it["encoder"].update(sha256="0" * 64), "not the weights"),
        ("vocabulary.json", lambda it: it.update(format=3), "upgrade cutline"),
        ("vocabulary.json", lambda it: it.update(symbols=99), "different models"),
        ("vocabulary.json", lambda it: it["words"].append(["x", [0, 0]]), "begins another's"),
    ],
)
def test_files_that_do_not_belong_are_refused(run, photos, copy, name, change, said):
    edit(copy / name, change)
    assert run("caption", "photos", "--model", copy).refused(said)


def test_the_encoders_weights_and_configuration_are_fetched_once_at_its_revision(
    copy, tiny, photos, tmp_path, monkeypatch
):
    edit(
        copy / "model.json", lambda it: it["encoder"].update(name="some/encoder", revision="f" * 40)
    )
    asked = []

    def download(name, file_name, revision):
        asked.append((name, file_name, revision))
        return os.path.join(tiny["encoder.name"], file_name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    path, text = next(iter(photos.items()))
    assert [cutline.Captioner.load(copy).caption(path).text for _ in range(2)] == [text, text]
    assert asked == [("some/encoder", it, "f" * 40) for it in ("model.safetensors", "config.json")]


@pytest.mark.parametrize("is_rebuilt", [True, False])
def test_a_damaged_prepared_encoder_is_noticed_and_made_again(
    copy, photos, tmp_path, monkeypatch, is_rebuilt
):
    if not is_rebuilt:
        monkeypatch.setattr("cutline.inference.onnx_encoder.vit_layout_of", lambda keys: None)
    path = next(iter(photos))
    said = cutline.Captioner.load(copy).caption(path)
    (prepared,) = (tmp_path / "cache" / "prepared").glob("*.onnx")
    whole = prepared.read_bytes()
    weights = max(onnx.load(prepared).graph.initializer, key=lambda it: len(it.raw_data)).raw_data
    for damaged in (whole.replace(weights, bytes(len(weights))), b"damaged"):
        prepared.write_bytes(damaged)
        again = cutline.Captioner.load(copy).caption(path)
        assert (again.text, again.score) == (said.text, pytest.approx(said.score, abs=1e-5))
        assert prepared.read_bytes() != damaged


def test_a_cache_that_cannot_be_written_only_costs_time(copy, photos, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder would be")
    path, text = next(iter(photos.items()))
    assert cutline.Captioner.load(copy).caption(path).text == text


def test_without_a_network_it_says_what_to_fetch_and_where_to_put_it(copy, tiny, photos, tmp_path):
    edit(
        copy / "model.json", lambda it: it["encoder"].update(name="some/encoder", revision="f" * 40)
    )
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # Ours, and not listening, so a connection is refused.
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        env = os.environ | hub | {"no_proxy": "127.0.0.1"}
        # The hub's client would wait half a minute between its tries.
        impatient = "import time; time.sleep = lambda seconds: None; import cutline.__main__"
        command = [sys.executable, "-c", impatient, "caption", "photos", "--model", str(copy)]
        ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert ran.returncode == 2
        (line,) = ran.stderr.splitlines()
        assert f"https://huggingface.co/some/encoder/resolve/{'f' * 40}/model.safetensors" in line

        place = line.rpartition(" at ")[2]
        os.makedirs(os.path.dirname(place))
        shutil.copy(os.path.join(tiny["encoder.name"], "model.safetensors"), place)
        ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (ran.returncode, len(ran.stdout.splitlines())) == (0, len(photos))


def test_onnx_runtimes_telemetry_never_starts(model, photos, tmp_path):
    """Its first act is to store an identifier under the home folder."""
    (home := tmp_path / "home").mkdir()
    kept = ("PATH", "PYTHONPATH", "CUTLINE_CACHE", "SYSTEMROOT")
    env = {name: os.environ[name] for name in kept if name in os.environ} | {"HOME": str(home)}
    command = [sys.executable, "-m", "cutline", "caption", "photos", "--model", str(model)]
    subprocess.run(command, env=env, check=True, capture_output=True)
    assert list(home.iterdir()) == []
