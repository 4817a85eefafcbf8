import csv
import io
import json
import pickle
import shutil

import pytest
import torch
from editing import reseal
from safetensors.torch import load_file, save_file

import cutline


def rows(ran):
    assert ran.status == 0
    return [json.loads(line) for line in ran.out.splitlines()]


def test_the_n_best_come_in_order_in_every_format_that_can_hold_them(run, model, photos, tmp_path):
    command = ("caption", "photos", "--model", model, "--n-best", 4)
    expected = []
    for row in rows(run(*command, "--format", "jsonl")):
        found = [row, *row["alternatives"]]
        assert row["text"] == photos[row["file_name"]]
        assert len({it["text"] for it in found}) == 4
        assert found == sorted(found, key=lambda it: -it["score"])
        expected += [[row["file_name"], it["text"]] for it in found]
    assert [line.split("\t") for line in run(*command).out.splitlines()] == expected
    assert run(*command, "--output", "out.csv").status == 0
    written = csv.reader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert [it[:2] for it in written][1:] == expected


def test_samples_follow_the_seed_and_the_picture_alone(run, model, photos):
    def drawn(source, seed):
        flags = ("--sample", "--temperature", 3, "--seed", seed, "--format", "jsonl")
        return [it["text"] for it in rows(run("caption", source, "--model", model, *flags))]

    assert drawn("photos", 1) == drawn("photos", 1) != drawn("photos", 2)
    assert drawn(list(photos)[-1], 1) == drawn("photos", 1)[-1:]


def test_an_opening_is_continued(model, lower_case, photos):
    for own, opening, written in (
        (lower_case, "A blue", "a blue "),
        (model, "a blue", "a blue "),
        (model, "Zwölf: a", "Zwölf: a"),
    ):
        search = cutline.SearchOptions(opening=opening)
        texts = [it.text for it in cutline.Captioner.load(own).caption_many(photos, search=search)]
        assert all(text.startswith(written) for text in texts)
        assert len(set(texts)) > 1


def test_an_ensemble_is_between_its_members_and_is_named_in_the_signature(
    run, model, shapes, photos, tmp_path
):
    other = shutil.copytree(model, tmp_path / "other")
    weights = load_file(model / "decoder.safetensors")
    flattened = {key: torch.mul(weights[key], 0.5) for key in ("norm.weight", "norm.bias")}
    save_file(weights | flattened, other / "decoder.safetensors")
    reseal(other)
    path = next(iter(photos))
    together = pickle.loads(pickle.dumps(cutline.Captioner.load([model, other]))).caption(path)
    assert cutline.caption(path, other).score < together.score < cutline.caption(path, model).score

    flags = ("--model", model, "--model", other, "--no-repeat", 2, "--length-penalty", 0.5)
    signature = json.loads(run("evaluate", shapes, *flags, "--json").out)["signature"]
    assert signature.endswith(
        "|beam:3|whole-words|length-penalty:0.5|no-repeat:2|precision:fp32|ensemble:2"
    )


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--opening", "a photo of"], "doesn't know 'photo', 'of'"),
        (["--opening", "..."], "no caption can begin"),
        (["--opening", "a " * 32], "end at 32 words"),
        (["--n-best", 3, "--beam", 2], "can't give the 3 best"),
        (["--n-best", 2, "--format", "xmp"], "--n-best goes with"),
        (["--sample", "--beam", 2], "no beam"),
        (["--seed", 2], "go with --sample"),
        (["--sample", "--temperature", 0], "temperature must be"),
        (["--length-penalty", "nan"], "length penalty must be"),
        (["--no-repeat", -1], "at least 0"),
    ],
)
def test_flags_that_cannot_be_met_get_one_line(run, lower_case, photos, flags, said):
    assert run("caption", "photos", "--model", lower_case, *flags).refused(said)
