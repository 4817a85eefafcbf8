import json
import re
from pathlib import Path

import pytest

import cutline
from cutline.recipe import Recipe, built_in_recipes, load_recipe
from cutline.study.design import read_study


@pytest.mark.parametrize("name", built_in_recipes())
def test_every_built_in_recipe_is_described_without_weights(run, name):
    facts = json.loads(
        run("info", "--recipe", name, "--words", 9962, "--set", "train.epochs=3", "--json").out
    )
    assert facts["decoder_parameters"] > 9e5
    assert facts["recipe"]["train.epochs"] == 3


def test_a_file_is_a_recipe_and_set_has_the_last_word(run, tmp_path):
    text = "[train]\r\nepochs = 2\r\nlearning_rate = 1\r\nseed = 5\r\n"
    (path := tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig")
    ran = run(
        "info", "--recipe", path, "--set", "train.seed=6", "--set", "text.lowercase=false", "--json"
    )
    recipe = json.loads(ran.out)["recipe"]
    keys = ("train.epochs", "train.learning_rate", "train.seed", "text.lowercase")
    assert [recipe[key] for key in keys] == [2, 1.0, 6, False]


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("train.epoch=3", "unknown recipe key 'train.epoch'; did you mean train.epochs?"),
        ("epochs=3", "did you mean train.epochs?"),
        ("train.epochs", "KEY=VALUE"),
        ("train.epochs=0", "train.epochs"),
        ("train.epochs=many", "'many'"),
        ("train.epochs=true", "train.epochs"),
        ("train.learning_rate=nan", "train.learning_rate"),
        ("text.base=1", "text.base"),
        ("text.code=huffman", "'variable-radix'"),
        ("train.epochs=0", "later stages"),
        ("decoder.kind=gru", "package.module:Class"),
        ("decoder.options.depth=2", "a class of your own"),
        ("train.augment=crop-flip", "encoder.margin"),
        ("self_critical.cider_weight=0", "nothing is won"),
        ("decoder.heads=7", "7 heads don't divide"),
    ],
)
def test_a_bad_setting_gets_one_line_before_anything_is_read(run, tmp_path, setting, said):
    command = ("train", "no-data", "--out", tmp_path / "out", "--recipe", "comic-dinov2")
    assert run(*command, "--set", setting).refused(said)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[train]\nepoch = 3", "unknown recipe key 'train.epoch'"),
        ("[trian]\nepochs = 3", "unknown recipe key 'trian'"),
        ("[train\n", "line 1"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "other.toml"', "other.toml: no such recipe"),
        ("format = 4", "upgrade cutline"),
    ],
)
def test_a_bad_file_is_named(run, tmp_path, text, said):
    (path := tmp_path / "mine.toml").write_text(text)
    assert run("info", "--recipe", path).refused(path, said)


def test_a_recipe_extends_a_name_or_a_file_beside_it(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "comic-128"\n[train]\nseed = 4\nepochs = 1')
    (tmp_path / "b.toml").write_text('extends = "a.toml"\n[train]\nepochs = 2')
    expected = cutline.info(recipe="comic-128", settings={"train.seed": 4, "train.epochs": 2})
    assert cutline.info(recipe=tmp_path / "b.toml") == expected


@pytest.mark.parametrize(
    ("first_line", "meant"),
    [
        ("", "default-v1"),
        ("format = 1", "default-v1"),
        ("format = 2", "default-v2"),
        ("format = 3", "default"),
    ],
)
def test_a_stored_file_gets_the_default_that_it_was_written_for(tmp_path, first_line, meant):
    (path := tmp_path / "a.toml").write_text(f'{first_line}\nextends = "default"')
    assert cutline.info(recipe=path) == cutline.info(recipe=meant)
    path.write_text(f'{first_line}\n[data]\nshapes = "shapes"')
    (trial,) = read_study(path, {}, {}).trials
    assert trial.recipe == load_recipe(meant)


@pytest.mark.parametrize("setting", ["lowercase = true", 'code = "character"', "exact = false"])
def test_to_ask_for_the_papers_text_is_to_give_up_exact_text(tmp_path, setting):
    (path := tmp_path / "a.toml").write_text(f'format = 3\nextends = "default"\n[text]\n{setting}')
    key, value = setting.replace('"', "").split(" = ")
    by_flag = cutline.info(recipe="default", words=99, settings={f"text.{key}": value})
    assert cutline.info(recipe=path, words=99) == by_flag
    assert (by_flag["recipe"]["text.exact"], by_flag["recipe"]["text.lowercase"]) == (False, True)


def test_an_unknown_recipe_lists_the_known(run):
    assert run("info", "--recipe", "comic").refused("comic-256")


def test_the_manual_lists_every_key():
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^\| `(\w+\.\w+)`", page, re.MULTILINE))
    assert listed == {*Recipe().flat(), "decoder.options"}


def test_the_manual_names_every_recipe():
    pages = Path(__file__).parents[1] / "docs"
    text = "".join((pages / it).read_text(encoding="utf-8") for it in ("recipes.md", "papers.md"))
    assert [name for name in built_in_recipes() if f"`{name}`" not in text] == []
