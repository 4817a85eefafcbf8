"""The flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cutline.errors import RecipeError
from cutline.options import Asking, Device, Precision, ReadOptions, ScoreOptions, SearchOptions

Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="DIR",
        help="default, small, a folder, a hub name, vlm:NAME or api:NAME. Several: an ensemble.",
    ),
]
Beam = Annotated[
    int | None, Option("--beam", metavar="N", help="Beam width; 1 is greedy. Default: the model's.")
]
Keywords = Annotated[
    int, Option("--keywords", metavar="N", help="Also give up to N keywords for each picture.")
]
PrecisionFlag = Annotated[
    Precision, Option("--precision", help="The encoder's. auto is the fastest on this machine.")
]
Fast = Annotated[bool, Option("--fast", help="Nearly twice as fast, for worse captions.")]
DeviceFlag = Annotated[
    Device, Option("--device", help="Where the model runs. auto takes CUDA if it works.")
]
TrainingDevice = Annotated[
    str,
    Option(
        "--device", metavar="auto|cpu|cuda|cuda:N|mps", help="auto takes a GPU if there is one."
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
RecipeName = Annotated[
    str | None, Option("--recipe", metavar="NAME|FILE", help="A built-in recipe or a TOML file.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a recipe's key, as in train.epochs=5."),
]
Report = Annotated[
    Path | None, Option("--report", metavar="FILE.html", help="Also write a page, with pictures.")
]
PerImage = Annotated[
    Path | None, Option(metavar="FILE", help="Write each image's scores, as JSON lines.")
]
Best = Annotated[int, Option(min=0, metavar="N", help="List the N best images by CIDEr-D.")]
Worst = Annotated[int, Option(min=0, metavar="N", help="List the N worst.")]


def parse_settings(assignments: list[str] | None) -> dict[str, str]:
    pairs = parse_pairs("--set", assignments, "KEY=VALUE, as in train.epochs=5")
    return {key.strip(): value.strip() for key, value in pairs.items()}


def parse_pairs(flag: str, assignments: list[str] | None, form: str) -> dict[str, str]:
    if wrong := [it for it in assignments or () if "=" not in it]:
        raise RecipeError(f"{flag} {wrong[0]}: expected {form}")
    return dict(it.split("=", 1) for it in assignments or ())


def _reading(
    images: Annotated[
        Path | None, Option(metavar="DIR", help="Where the pictures are, if not near the captions.")
    ] = None,
    splits: Annotated[
        Path | None, Option(metavar="DIR", help="A folder of train, val and test lists of names.")
    ] = None,
    layout: Annotated[
        str | None, Option(metavar="NAME", help="The captions' layout. Default: detected.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The captions' encoding. Default: detected.")
    ] = None,
    image_column: Annotated[
        str | None, Option(metavar="NAME", help="The column that holds or names the picture.")
    ] = None,
    caption_column: Annotated[
        str | None, Option(metavar="NAME", help="The column that holds the caption.")
    ] = None,
) -> ReadOptions:
    return ReadOptions(**locals())


def _scoring(
    tokeniser: Annotated[
        str, Option(metavar="auto|ptb|unicode", help="ptb is the COCO toolkit's.")
    ] = ScoreOptions.tokeniser,
    meteor: Annotated[bool, Option("--meteor", help="Add METEOR 1.5. Needs Java.")] = False,
    spice: Annotated[bool, Option("--spice", help="Add SPICE. Needs Java and CoreNLP.")] = False,
    grounding: Annotated[
        bool, Option("--grounding", help="Add scores of whether captions fit their pictures.")
    ] = False,
    time_limit: Annotated[
        float, Option(metavar="SECONDS", help="The longest that METEOR or SPICE may take.")
    ] = ScoreOptions.time_limit,
    frequencies: Annotated[
        Path | None, Option(metavar="DATA", help="A larger set for CIDEr's document frequencies.")
    ] = None,
    training: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="The model's training data, to count its novel captions."),
    ] = None,
) -> ScoreOptions:
    training = training or []
    return ScoreOptions(**locals())


def _search(
    length_penalty: Annotated[
        float | None, Option(metavar="X", help="More favours longer captions; 0 is none, 1 a mean.")
    ] = None,
    no_repeat: Annotated[
        int | None, Option(metavar="N", help="Never say the same N words in a row twice.")
    ] = None,
    n_best: Annotated[int, Option(metavar="N", help="Give N captions for each picture.")] = 1,
    opening: Annotated[
        str, Option(metavar="WORDS", help='Go on from these words, as in "a photo of".')
    ] = "",
    sample: Annotated[bool, Option("--sample", help="Draw captions at random.")] = False,
    temperature: Annotated[
        float, Option(metavar="X", help="With --sample: below 1 is safer, above 1 bolder.")
    ] = 1.0,
    seed: Annotated[int, Option(metavar="N", help="With --sample.")] = 0,
    whole_words: Annotated[
        bool | None,
        Option("--whole-words/--no-whole-words", help="Compare hypotheses by words, not symbols."),
    ] = None,
) -> SearchOptions:
    return SearchOptions(**locals())


def _asking(
    endpoint: Annotated[
        str | None, Option(metavar="URL", help="Where api:NAME is served. It ends in /v1.")
    ] = None,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="What a large model is asked. Default: alt text.")
    ] = None,
) -> Asking:
    return Asking(**locals())


_GROUPS: dict[str, Callable[..., object]] = {
    "asking": _asking,
    "reading": _reading,
    "scoring": _scoring,
    "search": _search,
}


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's parameters that `_GROUPS` names into their flags; Typer can't."""
    own = inspect.signature(command).parameters
    groups = {name: inspect.signature(_GROUPS[name]).parameters for name in own if name in _GROUPS}

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        for name, flags in groups.items():
            given[name] = _GROUPS[name](**{flag: given.pop(flag) for flag in flags})
        command(**given)

    parameters = [it for name, it in own.items() if name not in groups]
    parameters += [it for flags in groups.values() for it in flags.values()]
    keyword_only = [it.replace(kind=inspect.Parameter.KEYWORD_ONLY) for it in parameters]
    gathered.__signature__ = inspect.Signature(keyword_only)  # type: ignore[attr-defined]
    gathered.__annotations__ = {it.name: it.annotation for it in parameters}
    return gathered
