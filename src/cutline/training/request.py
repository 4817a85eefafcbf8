"""What `train` was asked for, and the recipe that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cutline.corpus.examples import Corpus
from cutline.errors import RecipeError
from cutline.model.decoders import DECODERS
from cutline.model.folder import ModelFolder
from cutline.networks.devices import device_named
from cutline.recipe import STAGES, Recipe, load_recipe
from cutline.text.words import split_words
from cutline.training.checkpoint import Run, earlier_run
from cutline.training.optimisers import epochs_of, next_stage

# A trained model's weights and codes mean nothing under other values of these.
_FIXED_BY_WEIGHTS = (
    "encoder.name", "encoder.weights", "encoder.image_size", "encoder.margin", "encoder.grid",
    "encoder.early_layer", "names.bank",
    "text.exact", "text.code", "text.base", "text.digits", "text.lowercase", "text.lemmatise",
    "text.language",
    "decoder.kind", "decoder.hidden", "decoder.embedding", "decoder.attention", "decoder.heads",
    "decoder.projection", "decoder.start", "decoder.share_embeddings", "decoder.layers",
    "decoder.share_layers", "decoder.feed_forward",
)  # fmt: skip
_MAY_CHANGE_ON_RESUME = (
    "train.precision", "train.tensorboard",
    *(f"{stage}.{key}" for stage in STAGES for key in ("epochs", "patience", "accumulate")),
)  # fmt: skip
_DECIDE_ON_EXACT_TEXT = (
    "text.exact", "text.lowercase", "text.code", *(f"{stage}.epochs" for stage in STAGES),
)  # fmt: skip
_EPOCHS_OF_ONE_CAPTION, _FEWEST_EPOCHS, _MOST_EPOCHS = 200, 4, 30
_SAMPLED_CAPTIONS = 5000


@dataclass(frozen=True)
class Request:
    corpora: Sequence[Corpus]
    folder: Path
    recipe: str | None
    settings: Mapping[str, object]
    origin: ModelFolder | None
    resume: bool
    device: str
    report: Path | None = None


def is_fixed_by_weights(key: str) -> bool:
    return key in _FIXED_BY_WEIGHTS or key.startswith("decoder.options.")


def choose_recipe(request: Request, origin: Recipe | None, earlier: Run | None) -> Recipe:
    """`origin` is the recipe of the model that `--from` names."""
    name, settings = request.recipe, request.settings
    named = load_recipe(name_of(request))
    if name is None and origin is not None:
        named = named.updated({"train.epochs": _epochs_to_adapt(request.corpora)})
    # What `default` names may change with a release, and a run keeps what it began with.
    if earlier is not None and (name is None or name == earlier.recipe_name == "default"):
        recipe = earlier.recipe.updated(settings)
    elif origin is not None:
        recipe = _from_model(origin, named, name is not None, settings)
    else:
        recipe = named.updated(settings)
    if origin is None and list(recipe.stages()) == ["self_critical"]:
        raise RecipeError("train.epochs: self-critical training needs epochs before it, or --from")
    if "search.no_repeat" not in settings and _usually_repeats(request.corpora, recipe):
        recipe = recipe.updated({"search.no_repeat": 0})
    kind = recipe.decoder.kind
    if recipe.decoder.is_imported and kind not in (
        named.decoder.kind,
        settings.get("decoder.kind"),
    ):
        raise RecipeError(
            f"decoder.kind: the folder's decoder is the class {kind}, and a folder never makes "
            f"cutline import code. If you trust it, add --set decoder.kind={kind}"
        )
    return recipe


def check_beforehand(request: Request) -> None:
    """Refuse now what would otherwise be refused after a teacher's hours of work."""
    device_named(request.device)
    earlier = earlier_run(request.folder, request.resume)
    if earlier is None:
        choose_recipe(request, request.origin.manifest.recipe if request.origin else None, None)


def idle_keys(recipe: Recipe, settings: Mapping[str, object]) -> list[str]:
    """Those that were set, though they are another decoder's."""
    others = (it for kind, it in DECODERS.items() if kind != recipe.decoder.kind)
    return [key for family in others for key in family.own_keys if key in settings]


def name_of(request: Request) -> str:
    return request.recipe or ("default" if request.origin is None else "adapt-exact")


def _epochs_to_adapt(corpora: Sequence[Corpus]) -> int:
    """A smaller corpus is gone through more often, but not so often as to learn it by heart."""
    captions = max(1, len(_captions_in(corpora)))
    return max(_FEWEST_EPOCHS, min(round(_EPOCHS_OF_ONE_CAPTION / captions**0.5), _MOST_EPOCHS))


def _usually_repeats(corpora: Sequence[Corpus], recipe: Recipe) -> bool:
    """As captions of one pattern do: "a red disc beside a red cross" must stay sayable."""
    if not (size := recipe.search.no_repeat) or recipe.search.usual_repeats == 1:
        return False
    captions, repeating = _captions_in(corpora), 0
    sample = captions[:: 1 + len(captions) // _SAMPLED_CAPTIONS]
    for words in map(split_words, sample):
        runs = [tuple(words[at : at + size]) for at in range(len(words) - size + 1)]
        repeating += len(set(runs)) < len(runs)
    return repeating > recipe.search.usual_repeats * len(sample)


def _captions_in(corpora: Sequence[Corpus]) -> list[str]:
    examples = [it for corpus in corpora for it in corpus.examples]
    learned = [it for it in examples if it.split == "train"] or examples
    return [text for it in learned for text in it.captions]


def _from_model(
    origin: Recipe, named: Recipe, is_named: bool, settings: Mapping[str, object]
) -> Recipe:
    if _becomes_exact(origin, named, settings):
        words = max(origin.text.max_words, named.text.max_words)
        origin = origin.updated(
            {"embeddings.source": "", "text.exact": True, "text.max_words": words}
        )
        origin = origin.updated({"search.whole_words": named.search.whole_words})
    own = origin.flat()
    brought = {
        key: value
        for key, value in own.items()
        if is_fixed_by_weights(key)
        or not (is_named or key.startswith((*STAGES, "embeddings", "names")))
    }
    recipe = named.updated(brought | {"embeddings.source": ""} | dict(settings))
    if recipe.embeddings.source:
        raise RecipeError("embeddings.source: with --from, the model brings its own embeddings")
    for key, value in recipe.flat().items():
        if is_fixed_by_weights(key) and value != own.get(key):
            raise RecipeError(
                f"{key}: the model that --from names has {own.get(key)!r}, not {value!r}, and its "
                "weights depend on that"
            )
    return recipe


def _becomes_exact(origin: Recipe, named: Recipe, settings: Mapping[str, object]) -> bool:
    """A model of words can learn exact text, but not from a reward, which sees none of it."""
    if origin.text.exact or not origin.text.could_be_exact:
        return False
    deciding = {key: settings[key] for key in _DECIDE_ON_EXACT_TEXT if key in settings}
    asked = named.updated({"embeddings.source": "", "text.digits": "auto"} | deciding)
    if list(asked.stages()) == ["self_critical"]:
        return False
    if "text.lowercase" in settings and "text.exact" not in settings and origin.text.lowercase:
        return not asked.text.lowercase
    return asked.text.exact


def check_resumable(run: Run, recipe: Recipe, folder: Path) -> None:
    before, now = run.recipe.flat(), recipe.flat()
    for key in now | before:
        if now.get(key) != before.get(key) and key not in _MAY_CHANGE_ON_RESUME:
            raise RecipeError(
                f"{key}: the run in {folder} has {before.get(key)!r}, not {now.get(key)!r}; "
                "--resume can change only epochs, patience, accumulate, precision and tensorboard"
            )
    for stage in (passed := STAGES[: STAGES.index(run.stage)]):
        if now[key := f"{stage}.epochs"] < before[key]:
            raise RecipeError(f"{key}: the run in {folder} is already past that stage")
    own = epochs_of(run.stage, run.epochs)
    if now[f"{run.stage}.epochs"] < (begun := len(own) + bool(run.batch_losses)):
        raise RecipeError(
            f"{run.stage}.epochs: the run in {folder} has already reached epoch {begun}"
        )
    if run.batch_losses and next_stage(recipe, run.epochs) not in (*passed, run.stage):
        raise RecipeError(f"{run.stage}.patience: the run in {folder} has already waited longer")
