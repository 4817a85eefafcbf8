"""The one training loop, for every stage."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from cutline.errors import ModelError, NotNumbersError, RecipeError
from cutline.events import Listener, Notice, Progress
from cutline.files import write_whole
from cutline.metrics import LABELS
from cutline.model.manifest import EpochRecord
from cutline.training.checkpoint import CHECKPOINT_FILE, Checkpoint, Run
from cutline.training.data import Sample, plan_epoch
from cutline.training.distributed import Group
from cutline.training.features import Features
from cutline.training.hardware import Threads
from cutline.training.logs import Log, opened_log
from cutline.training.optimisers import best_of, epochs_of, learning_rate, next_stage
from cutline.training.stalls import CHECKED_AT_UPDATE
from cutline.training.updates import Updater
from cutline.training.validation import FEWEST_TO_CALIBRATE, Validator
from cutline.training.weights import Tensors, Weights

_CHECKPOINT_SECONDS = 60
_LOSSES_SHOWN = 50
_UPDATES_A_LOG_LINE = 10
_TITLES = {"train": "Training", "fine_tune": "Fine-tuning", "self_critical": "Self-critical"}

_STOPPING = (signal.SIGINT, signal.SIGTERM)


@dataclass
class Trainer:
    run: Run
    folder: Path
    weights: Weights
    samples: Sequence[Sample]
    features: Features
    validator: Validator
    group: Group
    threads: Threads
    listener: Listener
    updater_for: Callable[[str], Updater]
    publish: Callable[[Run, Tensors], None]
    """Writes the model folder from the best weights so far."""
    is_stalled: Callable[[], bool]
    _best: Tensors = field(default_factory=dict, init=False)
    _optimiser_state: Callable[[], Tensors] = field(default=dict, init=False)

    def restore(self) -> None:
        path = self.folder / CHECKPOINT_FILE
        _, current, best, optimiser = Checkpoint.parse(
            self.group.from_leader(path.read_bytes), path
        )
        self._optimiser_state = lambda: dict(optimiser)
        try:
            if best:  # If fine-tuning was added later, the best epoch had the untouched encoder.
                self._best = self.weights.to_keep() | dict(best)
                self.weights.load(self._best)
            self.weights.load(current)
        except RuntimeError as error:
            raise ModelError(f"{path}: its weights don't fit its recipe") from error
        self._publish()  # The run may have been stopped between its checkpoint and its model.

    def fit(self) -> None:
        run = self.run
        self._save()
        self._say_what_validation_lacks()
        with opened_log(self.folder, run, writes=self.group.leads) as log:
            if run.origin is not None and not run.updates and self.validator.keys:
                self._score_the_start(log)
            while (stage := next_stage(run.recipe, run.epochs)) is not None:
                updater = self._begin(stage)
                try:
                    while next_stage(run.recipe, run.epochs) == stage:
                        self._train_epoch(stage, updater, log)
                        self._close_epoch(stage, log)
                except NotNumbersError as error:
                    kept = ". The best epoch is kept" if self._best else ""
                    raise RecipeError(
                        f"the loss or a weight stopped being a number in epoch "
                        f"{len(run.epochs) + 1}; train again, in another folder, with a lower "
                        f"{stage}.learning_rate{kept}"
                    ) from error
                if len(epochs_of(stage, run.epochs)) < (own := run.recipe.stages()[stage]).epochs:
                    self.listener(Notice(f"Stopping early: none better in {own.patience} epochs"))
        self._warn_if_no_better()

    def _say_what_validation_lacks(self) -> None:
        count, follows = len(self.validator.keys), []
        if not count:
            self.listener(
                Notice("too few validation pictures to score: the last epoch is kept", True)
            )
        elif not self._trusts_validation():
            follows.append("their scores are too noisy to choose by, so the last epoch is kept")
        if count < FEWEST_TO_CALIBRATE:
            follows.append("confidence is uncalibrated")
        if follows:
            self.listener(Notice(f"With {count:,} validation pictures, {', and '.join(follows)}"))

    def _warn_if_no_better(self) -> None:
        run, name = self.run, self.run.recipe.train.keep_by
        best = run.epochs[run.best_epoch - 1].scores
        if run.start_scores and best[name] < run.start_scores[name]:
            self.listener(
                Notice(
                    f"no epoch reached the {LABELS[name]} of the model that --from names, "
                    f"{run.start_scores[name]:.1f}; keep that one, or try a lower learning rate",
                    warning=True,
                )
            )

    def _warn_if_stalled(self, stage: str) -> None:
        is_due = stage == "train" and self.run.updates == CHECKED_AT_UPDATE
        if is_due and self.group.leads and self.is_stalled():
            said = (
                f"after {CHECKED_AT_UPDATE} updates the decoder has learned little but how common "
                "each symbol is, and may write one word over and over; try another "
                "train.learning_rate, or a smaller train.adam_epsilon"
            )
            self.listener(Notice(said, warning=True))

    def _score_the_start(self, log: Log) -> None:
        self.features.freeze(self.weights.encoder_hash(), [], self.validator.keys, self.listener)
        self.threads.adjust()
        scores = self.run.start_scores = self.validator.score(self.weights.decoder, self.listener)
        log.note("start", "", 0, scores, self.validator.latest)
        self.listener(Notice(f"Before training{_shown(scores).replace(',', ':', 1)}"))

    def _begin(self, stage: str) -> Updater:
        run = self.run
        if stage != run.stage:  # It may be an earlier one, which was given more epochs.
            run.batch_losses, run.seconds = [], 0.0
        is_under_way = stage == run.stage and bool(run.batch_losses or epochs_of(stage, run.epochs))
        if self._best and not is_under_way:
            self.weights.load(self._best)
        if stage == "fine_tune":
            self.features.thaw()
        else:
            keys, weights = [sample.key for sample in self.samples], self.weights.encoder_hash()
            self.features.freeze(weights, keys, self.validator.keys, self.listener)
        updater = self.updater_for(stage)
        if is_under_way:
            try:
                updater.restore(self._optimiser_state())
            except ValueError as error:
                raise ModelError(f"{self.folder / CHECKPOINT_FILE}: {error}") from error
        self._optimiser_state = updater.state
        return updater

    def _train_epoch(self, stage: str, updater: Updater, log: Log) -> None:
        run, settings = self.run, self.run.recipe.stages()[stage]
        epoch, own_epoch = len(run.epochs), len(epochs_of(stage, run.epochs))
        batches = plan_epoch(self.samples, settings, run.recipe.train.seed, epoch)
        sizes = [sum(len(sample.captions) for sample in batch) for batch in batches]
        so_far = [0, *accumulate(sizes)]
        total, counted = settings.epochs * so_far[-1], f"epoch {own_epoch + 1}/{settings.epochs}"

        def report(detail: str) -> None:
            done = own_epoch * so_far[-1] + so_far[len(run.batch_losses)]
            self.listener(Progress(_TITLES[stage], done, total, "captions", counted + detail))

        report("")
        saved = time.monotonic()
        while len(run.batch_losses) < len(batches):
            with holding_signals() as held:
                while (at := len(run.batch_losses)) < len(batches):
                    self.threads.adjust()
                    began = time.monotonic()
                    rate = learning_rate(settings, own_epoch + (at + 0.5) / len(batches))
                    self.weights.decoder.train()
                    if at + 1 < len(batches):
                        updater.expect(batches[at + 1], (epoch, at + 1))
                    share = updater.update(batches[at], rate, (epoch, at))
                    loss, stopping = self.group.summed(share, bool(held.signal))
                    self._count(stage, loss, rate, time.monotonic() - began, log)
                    report(f", {_loss(stage, fmean(run.batch_losses[-_LOSSES_SHOWN:]))}")
                    self._warn_if_stalled(stage)
                    if stopping:
                        break
                    if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                        self._save()
                        saved = time.monotonic()
                self._save()
                # None leaves before the leader has saved.
                if any(self.group.gathered(held.signal)):
                    self.listener(
                        Notice(f"Saved, {len(run.batch_losses):,} batches into the epoch")
                    )
                    if self.group.size > 1 and not held.signal:
                        raise KeyboardInterrupt

    def _count(self, stage: str, loss: float, rate: float, seconds: float, log: Log) -> None:
        run = self.run
        if not math.isfinite(loss):
            raise NotNumbersError
        run.batch_losses.append(loss)
        run.stage, run.updates, run.seconds = stage, run.updates + 1, run.seconds + seconds
        # The first few are all logged, so that even a short run has a curve.
        if run.updates < _UPDATES_A_LOG_LINE or run.updates % _UPDATES_A_LOG_LINE == 0:
            mean = fmean(run.batch_losses[-_UPDATES_A_LOG_LINE:])
            log.note("update", stage, len(run.epochs) + 1, {"loss": mean, "learning_rate": rate})

    def _close_epoch(self, stage: str, log: Log) -> None:
        run, kept = self.run, self.weights.to_keep()
        if not all(it.isfinite().all() for it in kept.values()):  # Half precision ends at 65,504.
            raise NotNumbersError
        scores = self.validator.score(self.weights.decoder, self.listener)
        epoch = EpochRecord(
            epoch=len(run.epochs) + 1,
            stage=stage,
            loss=fmean(run.batch_losses),
            seconds=round(run.seconds, 1),
            scores=scores,
        )
        run.epochs.append(epoch)
        run.batch_losses, run.seconds = [], 0.0
        if is_best := not self._trusts_validation() or best_of(run.epochs, run.recipe) is epoch:
            run.best_epoch, self._best = epoch.epoch, kept
            if self.group.leads:
                run.confidence = self.validator.confidence(self.samples)
        figures = {"loss": epoch.loss, "seconds": epoch.seconds} | scores
        log.note("epoch", stage, epoch.epoch, figures, self.validator.latest)
        with holding_signals():
            self._save()
            self._publish()

        title = "Epoch" if stage == "train" else f"{_TITLES[stage]} epoch"
        counted = f"{len(epochs_of(stage, run.epochs))}/{run.recipe.stages()[stage].epochs}"
        line = f"{title} {counted}: {_loss(stage, epoch.loss)}{_shown(scores)}"
        is_chosen = is_best and scores and self._trusts_validation()
        self.listener(Notice(line + (", the best so far" if is_chosen else "")))

    def _trusts_validation(self) -> bool:
        return self.run.recipe.chooses_by(len(self.validator.keys))

    def _save(self) -> None:
        if self.group.leads:
            current, optimiser = self.weights.current(), self._optimiser_state()
            checkpoint = Checkpoint(self.run, current, self._best, optimiser)
            write_whole(self.folder / CHECKPOINT_FILE, checkpoint.to_bytes())

    def _publish(self) -> None:
        if self.group.leads and self._best:
            self.publish(self.run, self._best)


def _loss(stage: str, loss: float) -> str:
    return f"reward {-loss:.3f}" if stage == "self_critical" else f"loss {loss:.3f}"


def _shown(scores: dict[str, float]) -> str:
    return "".join(f", {LABELS[it]} {scores[it]:.1f}" for it in ("bleu4", "cider") if scores)


@dataclass
class Held:
    signal: int = 0


@contextmanager
def holding_signals() -> Iterator[Held]:
    """A held signal is delivered on the way out. A second Ctrl-C is not held."""
    held = Held()
    # Only the main thread can handle signals. One that is ignored, as by nohup, stays so.
    is_main = threading.current_thread() is threading.main_thread()
    found = {number: signal.getsignal(number) for number in _STOPPING if is_main}
    before = {number: it for number, it in found.items() if it not in (None, signal.SIG_IGN)}

    def hold(number: int, frame: object) -> None:
        # SIGTERM often comes twice: from a scheduler, and again from torchrun.
        if held.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        held.signal = number

    for number in before:
        signal.signal(number, hold)
    try:
        yield held
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if held.signal:
        signal.raise_signal(held.signal)
