"""Doing what a study still lacks: trainings, their tests, and at the end their speeds."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cutline.collection import Shard
from cutline.corpus.examples import Corpus
from cutline.corpus.pictures import content_or_fault
from cutline.corpus.reader import read_corpus
from cutline.errors import CutlineError, DataError, explained
from cutline.events import Listener, Notice
from cutline.inference.captioner import open_captioner
from cutline.inference.engine import Source
from cutline.metrics.references import References
from cutline.metrics.scorer import Scorer
from cutline.metrics.tokenisers import TOKENISERS, fitting_tokeniser
from cutline.model.decoders import decoder_parameters
from cutline.model.encoders import SMALL_ENCODER, known_encoder
from cutline.model.folder import ModelFolder
from cutline.model.manifest import MANIFEST_FILE
from cutline.networks.devices import device_named
from cutline.options import ScoreOptions, SearchOptions, Speed
from cutline.recipe import Recipe
from cutline.study.design import Study, Trial, digest_of
from cutline.study.results import Result, Results, rows_of
from cutline.text.codes import word_splitter
from cutline.training.checkpoint import CHECKPOINT_FILE, read_run
from cutline.training.hardware import operations_a_second
from cutline.training.optimisers import next_stage
from cutline.training.request import Request
from cutline.training.run import run_training
from cutline.training.validation import CachedCaptioner
from cutline.writers.output import write_output
from cutline.writers.rows import ROW_FORMATS, Row

_TIMED_PICTURES = 32

# The shares of the machine's rate that each reaches, and what a run takes to start, on two cores.
_ENCODER_SHARE, _DECODER_SHARE, _SECONDS_TO_START = 0.8, 0.45, 15
# What attention's few passes over a key's channel cost, counted in a matrix product's operations.
_ATTENTION_OPERATIONS = 150
_SAMPLED_CAPTIONS = 2000


class Runner:
    def __init__(
        self, study: Study, results: Results, shard: Shard, device: str, listener: Listener
    ) -> None:
        """Whatever is wrong with the data shows here, before any training."""
        self._results, self._device, self._listener = results, device, listener
        self._is_whole = shard.of == 1
        device_named(device)
        # A training that goes on from another stays on its machine.
        roots = list(dict.fromkeys(trial.training.root.key for trial in study.trials))
        ours = set(roots[shard.number - 1 :: shard.of])
        self._groups: dict[str, list[Trial]] = {}
        for trial in study.trials:
            if trial.training.root.key in ours:
                self._groups.setdefault(trial.training.key, []).append(trial)
        self._trials = [trial for group in self._groups.values() for trial in group]
        names = {name for it in self._trials for name in (it.corpus, *it.training.corpora)}
        self._corpora = {name: _read(name, study) for name in sorted(names)}
        self._hashes = {
            name: digest_of([(it.name, it.split, it.captions) for it in corpus.examples])
            for name, corpus in self._corpora.items()
        }
        for trial in self._trials:
            self._corpora[trial.corpus].split(trial.split)
            if (result := results.read(trial)) and result.data != self._data_of(trial):
                raise DataError(
                    f"{results.folder}: its result for {trial.variant!r} is of other captions or "
                    "splits than these; use another --out"
                )
        self._failures: list[str] = []
        self._failed: set[str] = set()

    def plan(self) -> str:
        estimator, lines, total = Estimator(self._corpora, self._device), [], 0.0
        for group in self._groups.values():
            wanted, first = self._wanted(group), group[0]
            seconds = estimator.seconds(wanted, not self._is_trained(first)) if wanted else 0
            names = "; ".join(dict.fromkeys(trial.variant for trial in group))
            lines.append(
                f"  {_duration(seconds) if wanted else 'done':>9}  {names} (seed {first.seed})"
            )
            total += seconds
        counts = f"{len(self._groups):,} trainings and {len(self._trials):,} tests"
        return "\n".join(
            [f"{counts}; roughly {_duration(total)} to go, with nothing cached", *lines]
        )

    def run(self) -> list[str]:
        """Why each variant that failed did."""
        for line in self.plan().splitlines():
            self._listener(Notice(line))
        self._results.begin()
        for number, group in enumerate(self._groups.values(), start=1):
            if wanted := self._wanted(group):
                title = f"{wanted[0].variant} (seed {wanted[0].seed})"
                self._listener(Notice(f"Run {number} of {len(self._groups)}: {title}"))
                with self._going_on_past(wanted[0]):
                    captioner = CachedCaptioner(model := self._trained(wanted[0]), self._device)
                    for trial in wanted:
                        with self._going_on_past(trial):
                            self._test(trial, model, captioner)
        # Last, and together, so that the speeds are measured alike; which no shard can do.
        for trial in self._trials if self._is_whole else ():
            with self._going_on_past(trial):
                self._time(trial)
        return self._failures

    def _wanted(self, group: Sequence[Trial]) -> list[Trial]:
        return list({it.key: it for it in group if self._results.read(it) is None}.values())

    @contextmanager
    def _going_on_past(self, trial: Trial) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A decoder of one's own, or a full GPU, can raise anything.
            self._failed.add(trial.training.key)
            self._failures.append(f"{trial.variant} (seed {trial.seed}): {explained(error)}")
            self._listener(Notice(f"{self._failures[-1]}; going on with the rest", warning=True))

    def _is_trained(self, trial: Trial) -> bool:
        folder = self._results.run_folder(trial)
        if not (folder / MANIFEST_FILE).is_file():
            return False
        try:
            manifest = ModelFolder.open(folder).manifest
            epochs = read_run(folder).epochs if (folder / CHECKPOINT_FILE).exists() else None
        except CutlineError:
            return False
        is_published = epochs is None or len(epochs) == len(manifest.training.epochs)
        return is_published and next_stage(manifest.recipe, manifest.training.epochs) is None

    def _trained(self, trial: Trial) -> ModelFolder:
        training, folder = trial.training, self._results.run_folder(trial)
        if not self._is_trained(trial):
            origin = None
            if training.origin is not None:
                if training.origin.key in self._failed and not self._is_trained(
                    self._first_of(trial)
                ):
                    raise CutlineError("the variant that it goes on from failed")
                origin = self._trained(self._first_of(trial))
            corpora = [self._corpora[name] for name in training.corpora]
            name, settings = training.recipe_name, training.settings
            request = Request(corpora, folder, name, settings, origin, True, self._device)
            run_training(request, self._listener)
        return ModelFolder.open(folder)

    def _first_of(self, trial: Trial) -> Trial:
        assert trial.training.origin is not None
        return self._groups[trial.training.origin.key][0]

    def _test(self, trial: Trial, model: ModelFolder, captioner: CachedCaptioner) -> None:
        corpus, search = self._corpora[trial.corpus], _search_of(trial)
        examples, captions = captioner.caption(corpus, trial.split, *search, self._listener)
        learned = (it for name in trial.training.corpora for it in self._corpora[name].examples)
        as_learned = replace(corpus, examples=tuple(learned), own_split=True)
        made_with = f"|{captioner.signature(*search)}"
        scores = Scorer(as_learned, ScoreOptions()).score(examples, captions, made_with=made_with)
        tokenise = TOKENISERS[fitting_tokeniser(it.captions for it in examples)]
        references = [[*map(tokenise, it.captions), *[""] * it.empty_captions] for it in examples]
        rows = (Row(it.name, text, 0, it.id) for it, text in zip(examples, captions, strict=True))
        write_output(self._results.predictions_file(trial), ROW_FORMATS["coco"].render(rows))
        result = {
            "variant": trial.variant, "seed": trial.seed, "corpus": trial.corpus,
            "data": self._data_of(trial), "references": digest_of(references),
            "signature": scores.signature, "parameters": model.manifest.decoder_parameters,
            "epochs": model.manifest.training.epochs, "captions": scores.captions,
            "images": rows_of(References(references).measure(list(map(tokenise, captions)))),
        }  # fmt: skip
        self._results.write(trial, Result.model_validate(result))
        said = f"CIDEr-D {scores.scores['cider']:.1f} on {trial.corpus}'s {trial.split} split"
        self._listener(Notice(f"{trial.variant}: {said}"))

    def _time(self, trial: Trial) -> None:
        """From file to text, as `caption` would run the model on this machine's CPU."""
        result = self._results.read(trial)
        if result is None or result.pictures_a_second or not self._is_trained(trial):
            return
        if not (model := ModelFolder.open(self._results.run_folder(trial))).manifest.graphs:
            return
        captioner = open_captioner(model.path, Speed(device="cpu"), *_search_of(trial))
        examples = self._corpora[trial.corpus].split(trial.split)[:_TIMED_PICTURES]
        for own in (examples[:2], examples):  # The first pictures warm it up.
            began = time.perf_counter()
            done = list(captioner._results(Source(content_or_fault(it), None) for it in own))
        rate = round(len(done) / (time.perf_counter() - began), 2)
        self._results.write(trial, result.model_copy(update={"pictures_a_second": rate}))

    def _data_of(self, trial: Trial) -> str:
        return digest_of([self._hashes[name] for name in (*trial.training.corpora, trial.corpus)])


def _search_of(trial: Trial) -> tuple[int | None, SearchOptions]:
    """What the variant lays over the model's search, which training may have fitted."""
    before = trial.training.recipe.search.model_dump()
    asked = trial.recipe.search.model_dump(exclude={"usual_repeats"})
    own = {key: it for key, it in asked.items() if it != before[key]}
    return own.pop("beam", None), SearchOptions(**own)


def _read(name: str, study: Study) -> Corpus:
    path, reading = study.data[name]
    if not path.exists():
        raise DataError(f"{path}: no such file or folder; say where it is with --data {name}=PATH")
    return read_corpus(path, reading)


def _duration(seconds: float) -> str:
    if seconds < 2 * 3600:
        return f"{max(1, round(seconds / 60))} min" if seconds else "no time"
    return f"{seconds / 3600:.0f} hours" if seconds < 3 * 86400 else f"{seconds / 86400:,.0f} days"


class Estimator:
    def __init__(self, corpora: Mapping[str, Corpus], device: str) -> None:
        self._corpora, self._rate = corpora, operations_a_second(device)
        self._encoded: set[object] = set()

    def seconds(self, trials: Sequence[Trial], trains: bool) -> float:
        """For one training and its tests. Each encoder's features are counted once, as uncached."""
        recipe, names = trials[0].training.recipe, trials[0].training.corpora
        corpora = [self._corpora[name] for name in names]
        examples = [it for corpus in corpora for it in corpus.examples if it.split == "train"]
        captions = [text for example in examples for text in example.captions]
        picture, caption = _operations(
            recipe, captions[:: max(1, len(captions) // _SAMPLED_CAPTIONS)]
        )
        parts = [(trial.corpus, trial.split) for trial in trials]
        searched = sum(self._size_of(*part) for part in parts)
        parts += [(name, split) for name in names for split in ("train", "val") if trains]
        encoder = trials[0].training.key if recipe.fine_tune.epochs else ""
        encoder += recipe.encoder.model_dump_json(exclude={"grid"})
        encoded = sum(self._size_of(*it) for it in set(parts) if (encoder, it) not in self._encoded)
        self._encoded |= {(encoder, part) for part in parts}
        learned = 0.0
        for name, stage in recipe.stages().items() if trains else ():
            each = len(examples) if stage.epoch_pictures == "all" else stage.epoch_pictures
            pictures = stage.epochs * min(each, len(examples))
            validated = stage.epochs * sum(self._size_of(it, "val") for it in names)
            searched += validated
            if name == "self_critical":
                learned += 5 * pictures * recipe.self_critical.hypotheses
            else:
                learned += 3 * pictures * len(captions) / max(1, len(examples))
            if name == "fine_tune":
                encoded += 2 * pictures + validated
            elif recipe.train.augment == "crop-flip":
                encoded += pictures
        decoding = (learned + 2 * recipe.search.beam * searched) * caption / _DECODER_SHARE
        return _SECONDS_TO_START + (encoded * picture / _ENCODER_SHARE + decoding) / self._rate

    def _size_of(self, corpus: str, split: str) -> int:
        return self._corpora[corpus].split_sizes().get(split, 0)


def _operations(recipe: Recipe, captions: Sequence[str]) -> tuple[float, float]:
    """Of a forward pass: the encoder's over a picture, and the decoder's over a caption."""
    encoder = known_encoder(recipe.encoder.name) or known_encoder(SMALL_ENCODER)
    assert encoder is not None
    text, size, words_of = recipe.text, recipe.encoder.image_size, word_splitter(recipe.text)
    said = [word for caption in captions for word in words_of(caption)[: text.max_words]]
    letters = sum(len(word) + 1 for word in said) / max(1, len(said))
    symbols_a_word = {"radix": 2, "word": 1, "character": letters}.get(text.code, 1.3)
    steps = 1 + symbols_a_word * len(said) / max(1, len(captions))
    # The output layer is as wide as the vocabulary, and a sample holds about half of that.
    symbols = {"word": 2 * len(set(said)), "character": 60}.get(text.code, text.base)
    try:
        weights = decoder_parameters(recipe.decoder, symbols, *encoder.size[1:])
    except CutlineError:
        weights = None
    side = recipe.encoder.side_of_grid(size // encoder.stride)
    attention = _ATTENTION_OPERATIONS * side**2 * recipe.decoder.attention / 3
    step = 2 * (weights or 12 * recipe.decoder.hidden**2) + attention
    return encoder.gigaflops * 1e9 * (size / 224) ** 2, steps * step
