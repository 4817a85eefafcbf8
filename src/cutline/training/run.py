"""One run from end to end: corpora in, a model folder out."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load, save

from cutline.corpus.examples import Problem
from cutline.errors import DataError, ModelError
from cutline.events import KeepingWarnings, Listener, Notice
from cutline.networks.decoder import Decoder, build_decoder, pool_for
from cutline.networks.devices import device_named
from cutline.networks.encoder import Encoder, load_encoder, reload_encoder
from cutline.recipe import Recipe, TrainSettings
from cutline.report.pages import write_run_report
from cutline.search.rules import Spelling
from cutline.text.codes import word_splitter
from cutline.text.vocabulary import Vocabulary
from cutline.training.banks import bank_for
from cutline.training.checkpoint import RUN_FORMAT, Origin, Run, claimed
from cutline.training.data import TrainingData
from cutline.training.distributed import Group, joined
from cutline.training.feature_cache import FeatureCache
from cutline.training.features import Encoding, Features, frozen_precision
from cutline.training.hardware import (
    Hardware,
    Threads,
    explaining_lack_of_memory,
    keeping_generators,
    within_usable_cores,
)
from cutline.training.likelihood import Likelihood, Objective
from cutline.training.logs import check_loggable, read_log
from cutline.training.loop import Trainer
from cutline.training.pointing import Pointing
from cutline.training.publisher import Publisher, try_export
from cutline.training.request import Request, check_resumable, choose_recipe, idle_keys, name_of
from cutline.training.self_critical import SelfCritical
from cutline.training.stalls import balance_inputs, is_stalled
from cutline.training.updates import Updater
from cutline.training.validation import Validator
from cutline.training.vectors import VectorSource, embedding_of, open_vectors, start_embedding
from cutline.training.weights import Weights, origin_of, parameters_to_tune, start_from

_TRIAL_SYMBOLS = 4


def run_training(request: Request, listener: Listener) -> tuple[Run, tuple[Problem, ...]]:
    """The finished run, and the pictures that it had to do without."""
    # Training seeds torch for every batch, and the caller's own random numbers should not notice.
    device = device_named(request.device)
    with joined(device) as group, keeping_generators(device), ExitStack() as held:
        held.enter_context(within_usable_cores())
        held.enter_context(explaining_lack_of_memory())

        def claim() -> bytes | None:
            run = held.enter_context(claimed(request.folder, request.resume))
            return run.model_dump_json().encode() if run else None

        earlier = Run.model_validate_json(stored) if (stored := group.from_leader(claim)) else None
        return _Session(request, earlier, device, group, listener).train()


class _Session:
    def __init__(
        self,
        request: Request,
        earlier: Run | None,
        device: torch.device,
        group: Group,
        listener: Listener,
    ) -> None:
        """Everything that can be refused without the pictures is refused here."""
        self._request, self._earlier = request, earlier
        self._listener = listener = KeepingWarnings(listener)
        self._group, self._threads = group, Threads()
        self._origin, inherited = _origin(request, earlier)
        self._recipe = recipe = choose_recipe(request, inherited, earlier)
        if earlier is not None:
            check_resumable(earlier, recipe, request.folder)
        for key in idle_keys(recipe, request.settings):
            said = f"{key} does nothing for a {recipe.decoder.kind}; --recipe comic-dinov2 has it"
            listener(Notice(said, warning=True))
        check_loggable(recipe)
        self._words_of = word_splitter(recipe.text)
        self._hardware = Hardware.detect(recipe.train.precision, device)
        self._vectors: VectorSource | None = None
        if earlier is None and recipe.embeddings.source:
            group.from_leader(self._open_vectors)
        self._encoder = self._load_encoder()
        self._bank = bank_for(recipe, self._encoder.record, self._origin, request.folder, listener)
        self._pool = pool_for(recipe, self._encoder.record)
        trial = self._new_decoder(_TRIAL_SYMBOLS)
        self._tuned = parameters_to_tune(self._encoder, self._pool, trial, recipe)

    def train(self) -> tuple[Run, tuple[Problem, ...]]:
        recipe, encoder, hardware = self._recipe, self._encoder, self._hardware
        folder, group, listener = self._request.folder, self._group, self._listener
        cache = FeatureCache(encoder.record, frozen_precision(encoder, recipe.train, hardware))
        data = TrainingData.gather(self._request.corpora, cache, listener, recipe.train.hold_out)
        if len(set(group.gathered(data.fingerprint() + encoder.record.sha256))) > 1:
            raise DataError(
                "the processes have different pictures, captions or encoders; compare `cutline "
                "inspect` on each machine"
            )
        run = self._resumed(self._earlier, data) if self._earlier else self._new_run(data)
        vocabulary = Vocabulary.from_json(run.vocabulary)
        spelling, samples = Spelling(vocabulary), data.samples(vocabulary, recipe.text)
        _warn_of_long_lessons(data, recipe, listener)
        decoder, pool = self._new_decoder(vocabulary.symbols), self._pool
        processes = f", {group.size} processes" if group.size > 1 else ""
        listener(
            Notice(
                f"{len(samples):,} training and {len(data.validation):,} validation pictures, "
                f"{vocabulary.size:,} {vocabulary.unit}, {decoder._counted_parameters():,} decoder "
                f"parameters ({hardware}{processes})"
            )
        )
        # The graphs hold no weights, so they are made first, and a fault shows at once.
        graphs = try_export(encoder, pool, decoder, recipe, folder, listener) if group.leads else {}

        encoding = Encoding(dict(data.train + data.validation), encoder, hardware)
        if self._earlier is None:
            self._initialise(decoder, vocabulary, data, encoding)
        features = Features(
            encoding, cache, pool, recipe.train.augment, hardware, group, recipe.train.fast_share
        )
        weights = Weights(decoder.to(hardware.device), encoder, self._tuned)
        validator = Validator(data.validation, features, spelling, recipe, group, self._bank)

        def with_names(objective: Objective) -> Objective:
            if self._bank is not None and recipe.names.bank:
                return Pointing(objective, self._bank, vocabulary, recipe.text)
            return objective

        def updater_for(stage: str) -> Updater:
            objective: Objective = (
                SelfCritical(decoder, data.train, spelling, recipe, hardware)
                if stage == "self_critical"
                else Likelihood(decoder, recipe.train, hardware)
            )
            parameters = weights.to_train(with_encoder=stage == "fine_tune")
            return Updater(
                parameters, with_names(objective), features, recipe, stage, hardware, group
            )

        plain = TrainSettings(attention_penalty=0.0)
        surprise = with_names(Likelihood(decoder, plain, hardware))

        publish = Publisher(
            folder,
            weights,
            encoder.record,
            vocabulary,
            data.records,
            len(validator.keys),
            graphs,
            self._bank,
        )
        trainer = Trainer(
            run, folder, weights, samples, features, validator,
            group, self._threads, listener, updater_for, publish,
            partial(is_stalled, decoder, surprise, samples, features),
        )  # fmt: skip
        if self._earlier is not None:
            trainer.restore()
        trainer.fit()
        if self._request.report and group.leads:
            log, followed, warnings = read_log(folder), validator.followed, listener.warnings
            write_run_report(self._request.report, folder, log, followed, warnings, len(data.lost))
        group.gathered(None)  # So that the model is there when any process returns.
        return run, data.lost

    def _load_encoder(self) -> Encoder:
        settings, will_change = self._recipe.encoder, bool(self._recipe.fine_tune.epochs)
        if self._origin is None:
            return load_encoder(settings, will_change)
        return reload_encoder(settings, self._origin.encoder, Path(self._origin.path), will_change)

    def _open_vectors(self) -> None:
        examples = (example for corpus in self._request.corpora for example in corpus.examples)
        words = (word for it in examples for text in it.captions for word in self._words_of(text))
        self._vectors = open_vectors(
            self._recipe.embeddings.source, words, self._hardware.device, self._listener
        )

    def _new_decoder(self, symbols: int) -> Decoder:
        self._hardware.seed(self._recipe.train.seed)
        decoder = build_decoder(self._recipe, self._encoder.record, symbols)
        if self._recipe.embeddings.source:
            embedding_of(decoder, "embeddings.source")
        if self._recipe.embeddings.frozen:
            embedding_of(decoder, "embeddings.frozen").requires_grad_(False)
        return decoder

    def _initialise(
        self, decoder: Decoder, vocabulary: Vocabulary, data: TrainingData, encoding: Encoding
    ) -> None:
        if (model := self._request.origin) is not None:
            start_from(model, decoder, vocabulary.symbols)
            added = vocabulary.size - model.vocabulary.size
            self._listener(Notice(f"{added:,} {vocabulary.unit} are new to the model"))
            return
        balance_inputs(decoder, data.train, encoding, self._pool)
        if self._recipe.embeddings.source:
            embedding = embedding_of(decoder, "embeddings.source")

            def started() -> bytes:
                assert self._vectors is not None
                captions = [self._words_of(text) for _, it in data.train for text in it.captions]
                vectors, self._vectors = self._vectors(captions, self._listener), None
                found, words = start_embedding(embedding, vectors, vocabulary), vocabulary.codes
                self._listener(Notice(f"Found vectors for {found:,} of {len(words) - 1:,} words"))
                return save(embedding.state_dict())

            embedding.load_state_dict(load(self._group.from_leader(started)))

    def _new_run(self, data: TrainingData) -> Run:
        model = self._request.origin
        known = model.vocabulary if model else None
        vocabulary = data.vocabulary(
            self._recipe.text,
            known,
            self._recipe.embeddings.new_symbols,
            bool(self._recipe.names.bank),
        )
        return Run(
            recipe=self._recipe,
            recipe_name=name_of(self._request),
            data_fingerprint=data.fingerprint(),
            encoder_sha256=self._encoder.record.sha256,
            vocabulary=vocabulary.to_json(),
            origin=self._origin,
        )

    def _resumed(self, earlier: Run, data: TrainingData) -> Run:
        if earlier.data_fingerprint != data.fingerprint():
            raise DataError(
                f"{self._request.folder}: the run began with other pictures, captions or splits, "
                "so --resume can't continue it; give the same DATA in the same order, or use "
                "another --out"
            )
        if earlier.encoder_sha256 != (encoder := self._encoder.record).sha256:
            raise ModelError(
                f"encoder.name: the weights of {encoder.name} changed since the run began"
            )
        now = {"format": RUN_FORMAT, "recipe": self._recipe, "origin": self._origin}
        return earlier.model_copy(update=now)


def _warn_of_long_lessons(data: TrainingData, recipe: Recipe, listener: Listener) -> None:
    """A large model talks on unless it is told not to."""
    words_of, most = word_splitter(recipe.text), recipe.text.max_words
    taught = [text for _, it in data.train if it.model_labelled for text in it.captions]
    if cut := sum(len(words_of(text)) > most for text in taught):
        said = (
            f"{cut:,} of the teacher's {len(taught):,} captions are cut at text.max_words, {most}"
        )
        listener(Notice(f"{said}; raise it, or ask for less with --prompt", warning=True))


def _origin(request: Request, earlier: Run | None) -> tuple[Origin | None, Recipe | None]:
    """The model that the run starts or started from, and that model's recipe."""
    if request.origin is None:
        return (earlier.origin, earlier.recipe) if earlier and earlier.origin else (None, None)
    origin = origin_of(request.origin)
    if earlier is not None and (earlier.origin is None or earlier.origin.digest != origin.digest):
        raise ModelError(f"--from: the run in {request.folder} didn't start from this model")
    return origin, request.origin.manifest.recipe
