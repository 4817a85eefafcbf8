"""`train --teacher`, with a stand-in for the large model."""

import csv
import json
from pathlib import Path

import pytest
from drawing import draw_many, flags
from endpoints import completion, endpoint, refusal
from PIL import Image

import cutline
from cutline.training import publisher

GERMAN = {"red": "Etwas Rotes.", "green": "Etwas Grünes.", "blue": "Etwas Blaues."}


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return draw_many(Path("p"), 36, seed=3)


@pytest.fixture
def teacher():
    with endpoint(lambda asked: f"The image shows {GERMAN[asked.colour]}") as server:
        yield server


@pytest.fixture
def train(run, model, teacher, monkeypatch):
    def train(out, *more, epochs=1):
        with monkeypatch.context() as changes:
            if epochs == 1:  # Such a model is never run.
                changes.setattr(publisher, "export_graphs", lambda *networks: {})
            return run(
                "train", "p", "--from", model, "--teacher", *teacher.flags[1:], "--out", out,
                *flags({"train.epochs": epochs, "train.learning_rate": 0.01}), *more,
            )  # fmt: skip

    return train


def table():
    (path,) = Path("p").glob("*.teacher.csv")
    return path


def rows():
    with table().open(encoding="utf-8-sig", newline="") as file:
        return {row["file_name"]: row for row in csv.DictReader(file)}


def taught_in(model):
    return next(it["teacher"] for it in cutline.info(model)["data"] if it["teacher"])


def test_pictures_alone_become_a_model_in_the_teachers_language(train, teacher, drawn):
    ran = train("student", "--prompt", "Auf `Deutsch` <b>.", epochs=30)
    assert ran.status == 0, ran.err
    assert "api:seer will caption 36 pictures" in ran.err
    assert "that takes 18 s to 3 min" in ran.err
    assert "validation measures only agreement with the teacher" in ran.err
    expected = {name: GERMAN[text.split()[1]] for name, text in drawn.items()}
    assert {name: row["text"] for name, row in rows().items()} == expected

    unseen = draw_many(Path("new"), 9, seed=4)
    said = cutline.Captioner.load("student").caption_many(Path("new", it) for it in unseen)
    assert [it.text for it in said] == [GERMAN[text.split()[1]] for text in unseen.values()]
    card = Path("student/README.md").read_text(encoding="utf-8")
    assert "The teacher was `api:seer`, asked `` Auf `Deutsch` <b>. ``." in card
    assert "are model-labelled" in card
    assert "agreement with the teacher" in card
    assert teacher.url not in card + Path("student/model.json").read_text(encoding="utf-8")


def test_peoples_captions_are_kept_weigh_more_and_validate(train, teacher, drawn, monkeypatch):
    from cutline.training.likelihood import Likelihood

    for name in list(drawn)[:12]:
        Path("p", name).with_suffix(".txt").write_text(drawn[name])
    weights, learn = {}, Likelihood.__call__

    def watched(self, part):
        weights.update({it.key: it.weight for it in part.samples})
        return learn(self, part)

    monkeypatch.setattr(Likelihood, "__call__", watched)
    ran = train("student")
    assert "pictures that have people's captions" in ran.err
    assert (len(teacher.asked), sorted(rows())) == (24, list(drawn)[12:])
    assert taught_in("student")["validated"] == 0
    light, heavy = sorted(set(weights.values()))
    assert heavy == pytest.approx(3 * light)
    assert list(weights.values()).count(light) == taught_in("student")["learned"]
    assert "agreement" not in Path("student/README.md").read_text(encoding="utf-8")


def test_it_asks_once_and_a_persons_corrections_stand(train, teacher, drawn):
    train("first")
    corrected = rows()
    for name in list(drawn)[:10]:
        corrected[name]["text"] = "Schön; so."
    corrected["010.png"]["text"] = ""
    with table().open("w", encoding="utf-8-sig", newline="") as file:  # As a German Excel does.
        writer = csv.DictWriter(file, corrected["000.png"].keys(), delimiter=";")
        writer.writeheader()
        writer.writerows(corrected.values())
    for name in ("000.png", "011.png", "new.png"):
        Image.new("RGB", (30 + len(teacher.asked), 30 + ord(name[1])), "blue").save(f"p/{name}")
    ran = train("second")
    assert len(teacher.asked) == 36 + 2
    assert "26 as the teacher wrote them, 10 checked by a person, 1 left out" in ran.err
    assert (rows()["000.png"]["text"], rows()["011.png"]["text"]) == ("Schön; so.", GERMAN["blue"])


def test_a_stopped_teacher_continues(train, teacher, drawn):
    usual = teacher.answer
    teacher.answer = lambda asked: usual(asked) if asked.number < 20 else refusal(402, "Pay.")
    assert "no credit left" in train("student").err
    refused, teacher.answer = len(teacher.asked) - 20, usual
    assert train("student").status == 0
    assert len(teacher.asked) - refused == len(rows()) == 36


def test_loops_refusals_and_failures_are_left_out_and_told(train, teacher, drawn):
    odd = ["I'm sorry, I can't.", "a b c d " * 4, completion("A", "length"), "=1+1 x y, z"]
    odd.append(" ".join(f"w{number}" for number in range(70)))
    usual = teacher.answer
    teacher.answer = lambda asked: odd[asked.number] if asked.number < 5 else usual(asked)
    ran = train("student")
    assert "33 as the teacher wrote them, 2 left out" in ran.err
    assert "cut off" in ran.err
    notes = sorted(it["note"].partition(":")[0] for it in rows().values() if it["note"])
    assert notes == ["left out, as a loop", "left out, as a refusal"]
    assert "'=1+1 x y, z" in [it["text"] for it in rows().values()]


def test_nothing_is_asked_for_a_run_that_would_be_refused(train, teacher, drawn):
    assert train("p").refused("holds something else")
    assert train("student", "--set", "decoder.hidden=8").refused("decoder.hidden")
    assert not teacher.asked


def test_the_table_is_a_caption_file_but_never_the_folders_own(train, run, drawn):
    train("student")
    assert json.loads(run("inspect", table(), "--json").out)["images"] == 36
    assert run("inspect", "p").refused("found no captions")


def test_one_of_our_own_models_can_teach(run, model, drawn, monkeypatch):
    monkeypatch.setattr(publisher, "export_graphs", lambda *networks: {})
    job = ("train", "p", "--from", model, "--teacher", model, "--out", "student")
    assert run(*job, "--set", "train.epochs=1").status == 0
    assert {name: row["text"] for name, row in rows().items()} == drawn
