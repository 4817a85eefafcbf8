"""Recipes: every setting of a model and its training, read and validated."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, model_validator

from cutline.documents import read_toml
from cutline.errors import RecipeError
from cutline.settings import (
    DecoderSettings,
    EmbeddingSettings,
    EncoderSettings,
    FineTuneSettings,
    SearchSettings,
    Section,
    SelfCriticalSettings,
    StageSettings,
    TextSettings,
    TrainSettings,
)

RECIPE_FORMAT = 1
STAGES = ("train", "fine_tune", "self_critical")

_BUILT_IN = Path(__file__).parent / "recipes"
_OPTIONS = "decoder.options."


class Recipe(Section):
    format: int = RECIPE_FORMAT
    encoder: EncoderSettings = EncoderSettings()
    text: TextSettings = TextSettings()
    decoder: DecoderSettings = DecoderSettings()
    embeddings: EmbeddingSettings = EmbeddingSettings()
    train: TrainSettings = TrainSettings()
    fine_tune: FineTuneSettings = FineTuneSettings()
    self_critical: SelfCriticalSettings = SelfCriticalSettings()
    search: SearchSettings = SearchSettings()

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if not self.stages():
            raise ValueError("train.epochs: it is 0, and so are the later stages' epochs")
        if self.embeddings.source and self.text.code != "word":
            raise ValueError(
                f"embeddings.source: it gives vectors of words, so text.code must be word, not "
                f"{self.text.code}"
            )
        if self.text.digits != "auto" and not self.text.code.endswith("radix"):
            raise ValueError(f"text.digits: the {self.text.code} code has none")
        if self.train.augment == "crop-flip" and not self.encoder.margin:
            raise ValueError(
                "train.augment: crop-flip needs a margin to crop; encoder.margin=32 is COMIC's"
            )
        return self

    def stages(self) -> dict[str, StageSettings]:
        """The stages that have epochs, in the order that they run."""
        return {name: stage for name in STAGES if (stage := getattr(self, name)).epochs}

    def flat(self) -> dict[str, Any]:
        """Every setting under its dotted key."""
        table = self.model_dump(exclude={"format": True, "decoder": {"options"}})
        own = {f"{section}.{key}": it for section in table for key, it in table[section].items()}
        return own | {_OPTIONS + key: it for key, it in self.decoder.options.items()}

    def updated(self, settings: Mapping[str, object]) -> "Recipe":
        """This recipe with dotted keys set. Strings are read as a command line would spell them."""
        table = self.model_dump()
        for dotted, value in settings.items():
            section, _, key = dotted.partition(".")
            if dotted.startswith(_OPTIONS):
                table["decoder"]["options"][dotted.removeprefix(_OPTIONS)] = _typed(value)
            elif dotted not in Recipe().flat():
                raise RecipeError(_unknown_key(dotted))
            else:
                is_text = type(getattr(self, section)).model_fields[key].annotation is str
                table[section][key] = _typed(value, is_text)
        return _validate(table, origin="")


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_recipe(recipe: str | os.PathLike[str]) -> Recipe:
    """A built-in recipe by name, or a TOML file."""
    path = _find(recipe, beside=Path(), origin="")
    return _validate(_read(path, extending=()), origin=f"{path}: ")


def _find(recipe: str | os.PathLike[str], beside: Path, origin: str) -> Path:
    names = built_in_recipes()
    path = _BUILT_IN / f"{recipe}.toml" if recipe in names else beside / recipe
    if not os.path.isfile(path):
        raise RecipeError(
            f"{origin}{recipe}: no such recipe or file; the recipes are {', '.join(names)}"
        )
    return path


def _read(path: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in extending:
        raise RecipeError(f"{path}: extends itself")
    table = read_toml(path, "recipe", RECIPE_FORMAT)
    if "extends" not in table:
        return table
    parent = _find(str(table.pop("extends")), path.parent, origin=f"{path}: extends ")
    return _laid_over(_read(parent, (*extending, path.resolve())), table)


def _laid_over(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    tables = [key for key in above if all(isinstance(it.get(key), dict) for it in (below, above))]
    return below | above | {key: _laid_over(below[key], above[key]) for key in tables}


def _typed(value: object, is_text: bool = False) -> object:
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    if is_text:
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text


def _validate(table: dict[str, Any], origin: str) -> Recipe:
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(str(part) for part in fault["loc"][:2])
        if fault["type"] == "extra_forbidden":
            message = _unknown_key(key)
        elif fault["type"] == "value_error":
            message = str(fault["ctx"]["error"])
        else:
            message = f"{key}: {fault['msg'].replace('Input', 'it')}, not {fault['input']!r}"
        raise RecipeError(origin + message) from error


def _unknown_key(key: str) -> str:
    keys = list(Recipe().flat())
    close = [known for known in keys if known.endswith(f".{key}")]
    close += difflib.get_close_matches(key, keys, n=1)
    hint = f"did you mean {close[0]}?" if close else "`cutline info --recipe default` lists them"
    return f"unknown recipe key {key!r}; {hint}"
