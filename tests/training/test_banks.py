"""Where a resumed run takes its bank from."""

import shutil
from pathlib import Path

import pytest

import cutline


@pytest.fixture
def source(knowing, photos):
    for path, text in photos.items():
        Path(path).with_suffix(".txt").write_text(text)
    return shutil.copytree(knowing, Path("source"))


def damage(model):
    (path := Path(model, "names.safetensors")).write_bytes(path.read_bytes()[:-9])


def test_a_run_resumes_without_the_folder_that_its_bank_came_from(source, knowing, tiny):
    settings = tiny | {"encoder.name": str(knowing.parent / "encoder"), "encoder.grid": 2}
    cutline.train("photos", "run", settings=settings | {"names.bank": "source", "train.epochs": 1})
    shutil.rmtree(source)
    resumed = cutline.train("photos", "run", resume=True, settings={"train.epochs": 2})
    assert len(cutline.info(resumed)["training"]["epochs"]) == 2
    assert cutline.info(resumed)["names"] == cutline.info(knowing)["names"]


def test_a_damaged_bank_is_replaced_from_the_origin_or_else_named(source):
    settings = {"train.epochs": 1, "self_critical.epochs": 0}
    cutline.train("photos", "run", from_model=source, settings=settings)
    damage("run")
    assert cutline.info(cutline.train("photos", "run", resume=True))["names"]

    damage("run")
    source.rename("moved")
    with pytest.raises(cutline.CutlineError, match=r"run.names\.safetensors: cut short"):
        cutline.train("photos", "run", resume=True)

    Path("run/model.json").unlink()  # As before the first epoch ends.
    with pytest.raises(cutline.CutlineError, match="needs the names of the model that was there"):
        cutline.train("photos", "run", resume=True)
    damage(Path("moved").rename(source))
    with pytest.raises(cutline.CutlineError, match=r"source.names\.safetensors: cut short"):
        cutline.train("photos", "run", resume=True)
