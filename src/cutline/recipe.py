"""Recipes: every setting of a model and its training, with its range and its default.

docs/reference.md is made from the settings' docstrings.
"""

import difflib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from cutline.documents import read_toml
from cutline.errors import RecipeError
from cutline.limits import MAX_BEAM
from cutline.model.decoders import DECODERS

# Decoders pool smaller grids from this one, so one feature cache serves all of them.
SHARED_GRID = 8
NAME_FACTS = 6
"""How many numbers a decoder reads of a name, after its vector."""

_CLASS_PATH = re.compile(r"\w+(\.\w+)*:\w+")

_Count = Annotated[int, Field(ge=1)]
_CountOrNone = Annotated[int, Field(ge=0)]
_Rate = Annotated[float, Field(ge=0, lt=1)]
_Weight = Annotated[float, Field(ge=0)]
_Positive = Annotated[float, Field(gt=0)]
_Width = Annotated[int, Field(ge=1, le=MAX_BEAM)]
_Seed = Annotated[int, Field(ge=0, lt=2**32)]

RECIPE_FORMAT = 3
"""Of a recipe's file. In files of older formats, `default` names the recipe that it named then."""
STAGES = ("train", "fine_tune", "self_critical")

_BUILT_IN = Path(__file__).parent / "recipes"
_OPTIONS = "decoder.options."


class Section(BaseModel):
    # A default here is what a stored recipe means by leaving a key out, so none may change.
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True
    )


class EncoderSettings(Section):
    name: str = "facebook/dinov2-small"
    """A short name, a hub name, a folder, or a name in timm's list."""
    weights: str = ""
    """A file to take instead of the name's own weights."""
    image_size: Annotated[int, Field(ge=1, le=4096)] = 224
    """The side of what the encoder sees."""
    margin: Annotated[int, Field(ge=0, le=1024)] = 0
    """Pictures are squashed to this much more, and cropped to the middle."""
    grid: _Count | Literal["full", "auto"] = 8
    """The side of the feature grid, or `full` for the encoder's own, or `auto` for that but at most
    8. Grids up to 8 are pooled from one cache."""
    early_layer: _CountOrNone = 0
    """DINOv2 and SigLIP only. This block's output goes beside the last one's, which doubles the
    channels. Early blocks keep the colours that later ones drop."""

    def side_of_grid(self, own: int) -> int:
        """For an encoder whose own grid has this side."""
        if isinstance(self.grid, int):
            return self.grid
        return own if self.grid == "full" else min(own, SHARED_GRID)


class TextSettings(Section):
    exact: bool = False
    """Learn captions as they are written, with their case and punctuation, and spell rare words in
    pieces. Setting `lowercase`, `lemmatise` or a code that isn't radix turns it off."""
    code: Literal["radix", "variable-radix", "word", "character", "subword"] = "radix"
    """How a word is spelled in the decoder's symbols."""
    base: Annotated[int, Field(ge=2)] = 256
    """The number of digits to choose from, or of subwords."""
    digits: Annotated[int, Field(ge=1, le=32)] | Literal["auto"] = "auto"
    """A radix code's length, or a variable one's longest; `auto` is the least that will do."""
    min_count: _Count | Literal["auto"] = 5
    """Rarer words become the unknown word, or in exact text are spelled in pieces. `auto` lowers it
    from 5 until at most 3% of the text is that rare."""
    keep: _Count | Literal["all"] = "all"
    """At most this many words, the commonest."""
    max_words: _Count = 20
    """Captions are cut here, in training and in search. In exact text, punctuation counts."""
    lowercase: bool = True
    """For text that isn't exact."""
    lemmatise: bool = False
    """Learn dictionary forms, which spoils the captions' grammar. Needs the `lemma` extra."""
    language: str = "en"
    """For lemmatising, one of simplemma's codes; and the language of the model's page."""

    @property
    def could_be_exact(self) -> bool:
        return not self.lemmatise and self.code not in ("character", "subword")

    @model_validator(mode="after")
    def _is_exact_throughout(self) -> Self:
        if self.exact and (self.lowercase or not self.could_be_exact):
            raise ValueError(
                "text.exact: it goes with a radix or word code, and with text.lowercase and "
                "text.lemmatise false"
            )
        return self


class DecoderSettings(Section):
    kind: str = "comic"
    """`comic`, `transformer`, `show-tell`, `show-attend-tell`, or your own `module:Class`."""
    hidden: _Count = 512
    """LSTM units, or the transformer's width."""
    embedding: _Count = 256
    """A symbol's embedding."""
    attention: _Count = 512
    """Attention channels."""
    heads: _Count = 8
    """`comic` and `transformer`. Must divide the attention channels and the values."""
    projection: Literal["none", "untied", "tied"] = "tied"
    """`comic` only. What attention averages: the keys (`tied`), a second projection (`untied`) or
    the features (`none`)."""
    start: Literal["hidden", "first_input"] = "hidden"
    """`comic` only. The image sets the first hidden state (`hidden`), or is the LSTM's first input
    (`first_input`)."""
    share_embeddings: bool = False
    """Score symbols with the input embedding, through a projection if the widths differ."""
    dropout: _Rate = 0.35
    """On the LSTM's output, and in `comic` its input too; in `transformer`, on the input and on all
    that a layer adds."""
    attention_dropout: _Rate = 0.0
    """On the weights of the attention to the image."""
    layers: Annotated[int, Field(ge=1, le=64)] = 3
    """`transformer` only. How many there are."""
    share_layers: bool = False
    """`transformer` only. One layer's weights serve them all."""
    feed_forward: _Count = 1024
    """`transformer` only. The width inside each feed-forward network."""
    options: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """For a class of your own, as `decoder.options.NAME`."""

    @property
    def is_imported(self) -> bool:
        return self.kind not in DECODERS

    @field_validator("kind")
    @classmethod
    def _known_or_a_class(cls, kind: str) -> str:
        if kind not in DECODERS and not _CLASS_PATH.fullmatch(kind):
            raise ValueError(
                f"decoder.kind: it should be {', '.join(DECODERS)} or "
                f"package.module:Class, not {kind!r}"
            )
        return kind

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not self.is_imported and DECODERS[self.kind].has_heads and self.attention % self.heads:
            raise ValueError(
                f"decoder.heads: {self.heads} heads don't divide decoder.attention, "
                f"{self.attention}"
            )
        if self.options and not self.is_imported:
            raise ValueError(f"decoder.options: they are for a class of your own, not {self.kind}")
        return self


class EmbeddingSettings(Section):
    source: str = ""
    """Word vectors to start from: a GloVe or word2vec file, `bert`, or a model like it."""
    frozen: bool = False
    """Leave the input embedding as it starts."""
    new_symbols: _CountOrNone = 0
    """With `--from` and variable radix, this many of the new words get a symbol each, the commonest
    first."""


class NameSettings(Section):
    bank: str = ""
    """Names for the decoder to read and point at, and for keywords: a model that has some, such as
    `default`; or `everyday`, to embed cutline's lists anew. SigLIP and exact text only."""
    plain: bool = False
    """Where the encoder doesn't bear out the decoder's caption, give a plain one in English, made
    of the bank's names."""


class StageSettings(Section):
    """What each stage of a run sets for itself."""

    epochs: _CountOrNone = 0
    """0 skips the stage."""
    patience: _CountOrNone = 0
    """End the stage after this many epochs without a better one; 0 never does."""
    epoch_pictures: _Count | Literal["all"] = "all"
    """How many pictures an epoch draws."""
    batch_size: _Count | Literal["auto"] = 32
    """In the corpus's captions, rounded to whole images. `auto` is a fiftieth of the corpus, and at
    least 8."""
    largest_batch: _Count = 80
    """The most that `auto` takes."""
    accumulate: _Count = 1
    """The passes that a batch is split into."""
    learning_rate: _Positive = 1e-4
    """Where the schedule begins."""
    final_learning_rate: _Weight = 1e-6
    """Where the schedule ends."""
    schedule: Literal["halving", "cosine", "constant"] = "cosine"
    """How the rate falls."""
    halve_every: _Count = 4
    """In epochs, for `halving`."""
    warmup: _Rate = 0.0
    """The share of the stage over which the rate rises from zero."""


class TrainSettings(StageSettings):
    """The first stage, over the frozen encoder; and what all the stages share."""

    epochs: _CountOrNone = 20
    learning_rate: _Positive = 1e-3
    final_learning_rate: _Weight = 2e-4
    schedule: Literal["halving", "cosine", "constant"] = "halving"
    augment: Literal["none", "flip", "crop-flip"] = "none"
    """`flip` mirrors half the pictures, from a cache of twice the size. `crop-flip` also crops at
    random within the margin, and runs the encoder for every batch."""
    fast_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """This share of the pictures is learned as `--fast` sees them, while the encoder is frozen."""
    l2: _Weight = 1e-5
    """For Adam's parameters: λ in the penalty λ‖θ‖²."""
    weight_decay: _Weight = 0.0
    """For Muon's matrices: each update shrinks them by this times the learning rate."""
    optimiser: Literal["adam", "muon"] = "adam"
    """With `muon`, the decoder's matrices take Muon's updates, scaled to the size of Adam's.
    Embeddings, the output layer, vectors and the encoder stay with Adam."""
    attention_penalty: _Weight = 1.0
    """The doubly stochastic penalty's weight. The transformer has no such penalty."""
    label_smoothing: _Rate = 0.0
    """The share of each target's probability that is spread over all symbols."""
    clip_norm: _Weight = 0.0
    """The gradient's largest norm; 0 is no limit."""
    adam_epsilon: _Positive = 1e-8
    """Added below the line in Adam's update."""
    keep_by: Literal["cider", "bleu4"] = "cider"
    """The validation score that picks the best epoch."""
    hold_out: bool = True
    """A corpus that has splits, but none for validation, gives up some training pictures for it."""
    min_validation: _CountOrNone = 0
    """With fewer validation pictures, and no `patience`, the last epoch is kept."""
    seed: _Seed = 0
    """Of the first weights, the data's order and the dropout."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Of training, and of the cached features; with `auto`, those may be int8's."""
    tensorboard: bool = False
    """Also log for TensorBoard. Needs the `tensorboard` extra."""


class FineTuneSettings(StageSettings):
    encoder_stages: _Count | Literal["all"] = 2
    """How many of the encoder's last stages are tuned, or `all`."""
    encoder_learning_rate: _Positive = 1e-5
    """It falls in step with the decoder's."""


class SelfCriticalSettings(StageSettings):
    batch_size: _Count | Literal["auto"] = 50
    method: Literal["beam", "beam-mean", "sample"] = "beam"
    """`sample`: each sample against the mean reward of the others. `beam`: each beam hypothesis
    against the greedy caption. `beam-mean`: against the beam's mean."""
    hypotheses: Annotated[int, Field(ge=2, le=MAX_BEAM)] = 5
    """For each picture."""
    cider_weight: _Weight = 1.0
    """The weight of CIDEr-D in the reward. Neither score is × 100 there."""
    bleu_weight: _Weight = 0.0
    """The weight of BLEU-4 in the reward."""

    @model_validator(mode="after")
    def _rewards_something(self) -> Self:
        if not self.cider_weight + self.bleu_weight:
            raise ValueError("self_critical.cider_weight: with bleu_weight also 0, nothing is won")
        return self


class SearchSettings(Section):
    beam: _Width = 3
    """For validation, and the model's default."""
    length_penalty: Annotated[float, Field(ge=0, le=10)] = 0.0
    """Captions are ranked by log-probability / length to this power."""
    no_repeat: _CountOrNone = 0
    """No run of this many words comes twice; 0 allows any."""
    usual_repeats: Annotated[float, Field(ge=0, le=1)] = 1.0
    """If a larger share of the training captions breaks `no_repeat`, training sets that to 0,
    unless `--set` gave it. About 4% of people's captions repeat a pair of words."""
    whole_words: bool = False
    """Hypotheses compete after each word, not each symbol, and their length is in words."""


class Recipe(Section):
    format: int = 1
    """Of the settings as a model stores them, whose meanings never change."""
    encoder: EncoderSettings = EncoderSettings()
    text: TextSettings = TextSettings()
    decoder: DecoderSettings = DecoderSettings()
    embeddings: EmbeddingSettings = EmbeddingSettings()
    names: NameSettings = NameSettings()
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
        if self.embeddings.source and self.text.exact:
            raise ValueError("embeddings.source: it gives vectors of words, so text can't be exact")
        if self.names.bank and not self.text.exact:
            raise ValueError("names.bank: it needs text.exact")
        if self.names.plain and not self.names.bank:
            raise ValueError("names.plain: it needs names.bank")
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

    def width_read(self, embedding: int) -> int:
        """Of what the decoder takes for an embedding of this width: a name's may follow it."""
        return 2 * embedding + NAME_FACTS if self.names.bank else embedding

    def chooses_by(self, validation_pictures: int) -> bool:
        """Whether so many pick the best epoch. Whoever asks for patience wants them to."""
        is_asked_to = any(stage.patience for stage in self.stages().values())
        return is_asked_to or validation_pictures >= self.train.min_validation

    def flat(self) -> dict[str, Any]:
        """Every setting under its dotted key."""
        table = self.model_dump(exclude={"format": True, "decoder": {"options"}})
        own = {f"{section}.{key}": it for section in table for key, it in table[section].items()}
        return own | {_OPTIONS + key: it for key, it in self.decoder.options.items()}

    def updated(self, settings: Mapping[str, object]) -> "Recipe":
        """This recipe with dotted keys set. Strings are read as a command line would spell them."""
        table, given = self.model_dump(), {}
        for dotted, value in settings.items():
            section, _, key = dotted.partition(".")
            if dotted.startswith(_OPTIONS):
                table["decoder"]["options"][dotted.removeprefix(_OPTIONS)] = _typed(value)
            elif dotted not in Recipe().flat():
                raise RecipeError(_unknown_key(dotted))
            else:
                is_text = type(getattr(self, section)).model_fields[key].annotation is str
                table[section][key] = given[dotted] = _typed(value, is_text)
        table["text"] |= _implied(self.text.exact, given)
        return _validate(table, origin="")


def _implied(is_exact: bool, given: Mapping[str, object]) -> dict[str, bool]:
    """To ask for lower case or for the papers' codes is to give up exact text, and back again."""
    gives_up = (
        given.get("text.lowercase") is True
        or given.get("text.lemmatise") is True
        or given.get("text.code") in ("word", "character", "subword")
    )
    exact = given.get("text.exact", is_exact and not gives_up)
    if not isinstance(exact, bool) or exact == is_exact:
        return {}
    return (
        {"exact": exact} if "text.lowercase" in given else {"exact": exact, "lowercase": not exact}
    )


def as_named_in(file_format: int, name: str) -> str:
    """The built-in recipe that a stored file means by a name."""
    return f"default-v{file_format}" if file_format < RECIPE_FORMAT and name == "default" else name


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
    file_format = table.pop("format", 1)
    if "extends" not in table:
        below = {}
    else:
        name = as_named_in(file_format, str(table.pop("extends")))
        parent = _find(name, path.parent, origin=f"{path}: extends ")
        below = _read(parent, (*extending, path.resolve()))
    if isinstance(text := table.get("text"), dict):
        is_exact = isinstance(below.get("text"), dict) and below["text"].get("exact") is True
        text |= _implied(is_exact, {f"text.{key}": it for key, it in text.items()})
    return _laid_over(below, table)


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
