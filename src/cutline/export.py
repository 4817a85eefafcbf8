"""`export`: a folder that holds all of a model, and runs with no network and no cache."""

import hashlib
import io
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cutline.arguments import checked
from cutline.corpus.reader import read_corpus
from cutline.errors import CutlineError, ModelError, cause_of, explained, some_of
from cutline.evaluation import Evaluation, evaluate
from cutline.events import Listener, Notice, Progress, ignore
from cutline.files import aside_in, locked_folder, naming, replace
from cutline.inference.confidence import Confidence
from cutline.inference.whole_graphs import input_size, whole_graphs
from cutline.metrics.scorer import Scores
from cutline.model.folder import (
    CARD_FILE,
    CONFIDENCE_FILE,
    ENCODER_GRAPH,
    GRAPHS,
    VOCABULARY_FILE,
    ModelFolder,
)
from cutline.model.manifest import MANIFEST_FILE, ExportRecord, Manifest
from cutline.model.seal import sealed
from cutline.names.bank import Bank
from cutline.options import ReadOptions
from cutline.scoring import score
from cutline.search.rules import MOST_SYMBOLS_A_WORD
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import UNKNOWN, can_begin, spacing_of
from cutline.web.site import write_site

_Path = str | os.PathLike[str]

CLIENT_FILE = "client.json"
CLIENT_FORMAT = 3
_CLIENT_FORMAT_WITHOUT_POINTER, _CLIENT_FORMAT_WITHOUT_EXACT_TEXT = 2, 1

MOBILE_FILE = "mobile.txt"

_MOVING = ".moving"
"""In the aside: the names of the files that are being moved out of it."""


@dataclass(frozen=True)
class Comparison:
    scores: Scores
    """The export's, with the original in float32 as their baseline."""
    pictures_a_second: float
    original_pictures_a_second: float
    same_captions: int
    failures: tuple[str, ...]


def split_to_compare_on(
    data: _Path, split: str | None, reading: ReadOptions | None, listener: Listener
) -> str:
    """Whatever is wrong with the data shows here, before the export is made."""
    corpus = read_corpus(data, reading)
    for warning in corpus.warnings:
        listener(Notice(warning, warning=True))
    split = split or ("val" if corpus.own_split and "val" in corpus.split_sizes() else "all")
    corpus.split(split)
    return split


def compare(
    original: _Path,
    export: _Path,
    data: _Path,
    split: str | None,
    reading: ReadOptions | None,
    listener: Listener,
) -> Comparison:
    def timed(model: _Path, stage: str) -> tuple[Evaluation, float]:
        times = []

        def on_event(event: Progress | Notice) -> None:
            if isinstance(event, Progress):
                times.append(time.perf_counter())
                event = Progress(stage, event.done, event.total, event.unit)
            listener(event)

        result = evaluate(
            data, model, split=split, device="cpu", reading=reading, on_event=on_event
        )
        return result, result.images / (times[-1] - times[0])

    (before, old_rate), (after, rate) = timed(original, "Original"), timed(export, "Export")
    old, new = ({it.image_id: it.text for it in own.per_image} for own in (before, after))
    references = {it.image_id: list(it.references) for it in after.per_image}
    same = sum(old.get(image) == text for image, text in new.items())
    scores = score(new, references, baseline=old, overlap=True)
    return Comparison(scores, rate, old_rate, same, after.failures)


@dataclass(frozen=True)
class ExportResult:
    """It is also a path, so `Captioner.load` takes it."""

    model: Path
    bytes: int
    """Of the whole folder."""
    original_bytes: int
    """Of the model that it was made from, with its encoder's weights."""
    comparison: Comparison | None
    """None without data."""

    def __fspath__(self) -> str:
        return str(self.model)


@checked
def export_model(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    int8: bool = False,
    fast: bool = False,
    web: bool = False,
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    reading: ReadOptions | None = None,
    on_event: Listener | None = None,
) -> ExportResult:
    """Write the model to the new folder `out`; with `web`, as a site that captions in a browser.

    With `data`, it is then scored and timed beside the original, on the validation split.
    """
    original, folder, listener = ModelFolder.open(model), Path(out), on_event or ignore
    original.check_has_weights("export")
    original.check_has_graphs()
    card = original.card()
    if data is None and split is not None:
        raise CutlineError("--split goes with --data")
    if data is not None:
        split = split_to_compare_on(data, split, reading, listener)
    try:
        with filled_aside(folder) as aside:
            listener(Notice("Building the graphs"))
            for name, content in _files_of_export(
                original, card, int8=int8, fast=fast, web=web
            ).items():
                (aside / name).write_bytes(content)
            if web:
                write_site(aside, original)
            else:
                (aside / MOBILE_FILE).write_text(mobile_report(aside), encoding="utf-8")
            size = sum(path.stat().st_size for path in aside.rglob("*") if path.is_file())
    except OSError as error:
        raise ModelError(explained(error, folder)) from error
    comparison = None if data is None else compare(model, folder, data, split, reading, listener)
    return ExportResult(folder, size, _size_of(original), comparison)


def _files_of_export(
    model: ModelFolder, card: str, *, int8: bool, fast: bool, web: bool
) -> dict[str, bytes]:
    graphs = whole_graphs(model, int8=int8, fast=fast, web=web)
    record = ExportRecord(
        int8=int8,
        fast=fast,
        size=input_size(graphs[ENCODER_GRAPH]),
        encoder_sha256=hashlib.sha256(graphs[ENCODER_GRAPH]).hexdigest(),
    )
    changes = {"exported": record, "graphs": dict.fromkeys(graphs, ())}
    manifest = model.manifest.model_copy(update=changes)
    files = graphs | {VOCABULARY_FILE: model.vocabulary.to_json().encode()}
    if confidence := Confidence.of(model):
        files[CONFIDENCE_FILE] = confidence.to_json()
    if bank := Bank.of(model):
        files |= bank.files()
    return files | {
        MANIFEST_FILE: sealed(manifest, files),
        CLIENT_FILE: client_settings(manifest, model.vocabulary, record.size).encode(),
        CARD_FILE: _card(card, record).encode(),
    }


def _card(card: str, record: ExportRecord) -> str:
    changes, changed = [], ""
    if record.int8:
        changes.append("its weights rounded to 8 bits")
    if record.fast:
        changes.append(f"its pictures cut down to {record.size} × {record.size}")
    if changes:
        changed = f" It has {' and '.join(changes)}; the scores above are the original's."
    return (
        f"{card.rstrip()}\n\n## This copy\n\nIt was made by `cutline export`, and holds the "
        f"encoder's weights too, which stay under their own licence.{changed}\n"
    )


def _size_of(model: ModelFolder) -> int:
    encoder = model.manifest.encoder
    return model.size() + (0 if encoder.inside else 4 * encoder.parameters)


def client_settings(manifest: Manifest, vocabulary: Vocabulary, size: int) -> str:
    recipe, words = manifest.recipe, vocabulary.codes
    older = (
        _CLIENT_FORMAT_WITHOUT_POINTER if vocabulary.exact else _CLIENT_FORMAT_WITHOUT_EXACT_TEXT
    )
    settings: dict[str, object] = {
        "format": CLIENT_FORMAT if recipe.names.bank else older,
        "size": size,
        "seen": manifest.encoder.preprocessing.seen,
        "language": recipe.text.language,
        "max_words": recipe.text.max_words,
        **recipe.search.model_dump(include={"beam", "length_penalty", "no_repeat", "whole_words"}),
    }
    if manifest.names:
        settings |= {
            "keywords": True,
            "points": bool(recipe.names.bank),
            "plain": recipe.names.plain,
        }
    if vocabulary.exact:
        moves = [tuple(vocabulary.moves_of(token).items()) for token in words]
        kinds = {own: kind for kind, own in enumerate(dict.fromkeys(moves))}
        settings["max_symbols"] = MOST_SYMBOLS_A_WORD * recipe.text.max_words
        settings["moves"] = list(map(dict, kinds))
        settings["kinds"] = [kinds[own] for own in moves]
    else:
        settings["never"] = [UNKNOWN]
        settings["never_first"] = [word for word in words if not can_begin(word)]
        for kind in ("unspaced", "suffix", "emoji"):
            settings[kind] = [word for word in words if spacing_of(word) == kind]
    return json.dumps(settings, ensure_ascii=False) + "\n"


def mobile_report(folder: Path) -> str:
    report, logger = io.StringIO(), logging.Logger("mobile", logging.INFO)
    logger.addHandler(logging.StreamHandler(report))
    for name in GRAPHS:
        try:
            from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model

            is_worth_trying = analyze_model(folder / name, logger=logger)
            verdict = "try NNAPI or CoreML too" if is_worth_trying else "use the CPU provider"
        except Exception as error:  # It is advice, and no export should fail for want of it.
            verdict = f"couldn't be checked: {cause_of(error)}"
        report.write(f"== {name}: {verdict}\n\n")
    return report.getvalue().replace(str(folder / "_")[:-1], "")


@contextmanager
def filled_aside(folder: Path) -> Iterator[Path]:
    """Inside the folder, since it may be a mount point or the working directory."""
    aside = aside_in(folder, owner="export")
    _check_is_free(folder, aside)
    with locked_folder(folder, ModelError(f"{folder}: another cutline is writing there now")):
        _undo(folder, aside)  # What a killed export left.
        try:
            with naming(folder):
                aside.mkdir()
                yield aside
                _check_is_free(folder, aside)
                # The manifest goes last, because it is what makes the folder a model.
                files = sorted(aside.iterdir(), key=lambda it: it.name == MANIFEST_FILE)
                (aside / _MOVING).write_text("\n".join(it.name for it in files), encoding="utf-8")
                for path in files:
                    replace(path, folder / path.name)
        finally:
            _undo(folder, aside)


def _check_is_free(folder: Path, aside: Path) -> None:
    """Hidden files may stay: the folder may be a new git repository, to publish from."""
    if folder.exists() and not folder.is_dir():
        raise ModelError(f"{folder}: a file, so no folder can be made there")
    if held := sorted(it.name for it in {*folder.glob("[!.]*")} - _half_moved(folder, aside)):
        raise ModelError(f"{folder}: holds {some_of(held, 3)}; use a new or empty --out")


def _half_moved(folder: Path, aside: Path) -> set[Path]:
    if not all((aside / name).is_file() for name in (_MOVING, MANIFEST_FILE)):
        return set()
    names = (aside / _MOVING).read_text(encoding="utf-8", errors="replace").split("\n")
    return {it for it in folder.iterdir() if it.name in names and not (aside / it.name).exists()}


def _undo(folder: Path, aside: Path) -> None:
    for path in _half_moved(folder, aside):
        path.unlink()
    shutil.rmtree(aside, ignore_errors=True)
