"""`export`: a folder that holds all of a model, and runs with no network and no cache."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from cutline.corpus.layout import ReadOptions
from cutline.errors import CutlineError, ModelError, explained
from cutline.events import Listener, Notice, ignore
from cutline.runtime.confidence import Confidence
from cutline.runtime.folder import (
    CARD_FILE,
    CONFIDENCE_FILE,
    ENCODER_GRAPH,
    VOCABULARY_FILE,
    ModelFolder,
)
from cutline.runtime.manifest import MANIFEST_FILE, ExportRecord
from cutline.runtime.seal import sealed
from cutline.shipping.client import CLIENT_FILE, client_settings
from cutline.shipping.comparing import Comparison, compare, split_to_compare_on
from cutline.shipping.destination import filled_aside
from cutline.shipping.graphs import input_size, whole_graphs
from cutline.shipping.mobile import MOBILE_FILE, mobile_report
from cutline.web.site import write_site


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
        split = split_to_compare_on(data, split, reading)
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
    return files | {
        MANIFEST_FILE: sealed(manifest, files),
        CLIENT_FILE: client_settings(manifest, model.vocabulary, record.size).encode(),
        CARD_FILE: _card(card, record).encode(),
    }


def _card(card: str, record: ExportRecord) -> str:
    changes = ["its weights rounded to 8 bits"] * record.int8
    changes += [f"its pictures cut down to {record.size} × {record.size}"] * record.fast
    changed = f" It has {' and '.join(changes)}; the scores above are the original's." * bool(
        changes
    )
    return (
        f"{card.rstrip()}\n\n## This copy\n\nIt was made by `cutline export`, and holds the "
        f"encoder's weights too, which stay under their own licence.{changed}\n"
    )


def _size_of(model: ModelFolder) -> int:
    encoder = model.manifest.encoder
    return model.size() + (0 if encoder.inside else 4 * encoder.parameters)
