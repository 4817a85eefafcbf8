"""Turning a run's best weights into its model folder, with its graphs and its card."""

import hashlib
import re
import shlex
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import save
from torch import Tensor

from cutline._version import VERSION
from cutline.errors import ModelError, cause_of
from cutline.events import Listener, Notice
from cutline.files import write_whole
from cutline.inference.confidence import Confidence
from cutline.metrics import LABELS
from cutline.model.folder import (
    CARD_FILE,
    CONFIDENCE_FILE,
    DECODER_FILE,
    ENCODER_FILE,
    VOCABULARY_FILE,
    ModelFolder,
)
from cutline.model.manifest import (
    DataRecord,
    EncoderRecord,
    Manifest,
    TeacherRecord,
    TrainingRecord,
)
from cutline.model.seal import write_sealed
from cutline.names.bank import Bank
from cutline.networks.decoder import Decoder
from cutline.networks.encoder import Encoder
from cutline.networks.layers import GridPool
from cutline.networks.tracing import Graph, export_graphs
from cutline.recipe import Recipe, load_recipe
from cutline.text.vocabulary import Vocabulary
from cutline.training.checkpoint import Run
from cutline.training.request import is_fixed_by_weights
from cutline.training.weights import Tensors, Weights, as_shipped

_SIGNATURE = "<!-- Training rewrites this card until you edit it. "


def try_export(
    encoder: Encoder,
    pool: GridPool,
    decoder: Decoder,
    recipe: Recipe,
    folder: Path,
    listener: Listener,
) -> dict[str, Graph]:
    """If it fails, which needn't stop the training, the graphs that the folder has, or none."""
    listener(Notice("Building the ONNX graphs"))
    try:
        return export_graphs(encoder, pool, decoder, recipe)
    except Exception as error:  # The exporter runs a decoder's own code, which can raise anything.
        cause = cause_of(error.__cause__ or error)[:200]
        graphs = _graphs_in(folder, encoder.record)
        advice = (
            "its earlier graphs stay" if graphs else "only `evaluate --backend torch` can run it"
        )
        listener(Notice(f"the ONNX export failed ({cause}): {advice}", warning=True))
        return graphs


def _graphs_in(folder: Path, encoder: EncoderRecord) -> dict[str, Graph]:
    try:
        manifest = (model := ModelFolder.open(folder)).manifest
        fitting = manifest.graphs.items() if manifest.encoder.inside == encoder.inside else ()
        return {name: Graph(model.graph(name), keys) for name, keys in fitting}
    except ModelError:
        return {}


@dataclass(frozen=True)
class Publisher:
    folder: Path
    weights: Weights
    encoder: EncoderRecord
    vocabulary: Vocabulary
    data: tuple[DataRecord, ...]
    validation_images: int
    graphs: dict[str, Graph]
    bank: Bank | None

    def __call__(self, run: Run, best: Tensors) -> None:
        # A model owes its credit to all that it has learned from.
        inherited = [it for it in (run.origin.data if run.origin else ()) if it not in self.data]
        manifest = Manifest(
            cutline_version=VERSION,
            recipe=run.recipe,
            encoder=self.encoder,
            decoder_parameters=self.weights.decoder._counted_parameters(),
            data=(*self.data, *inherited),
            training=TrainingRecord(
                command=_command(run, self.data),
                best_epoch=run.best_epoch,
                validation_images=self.validation_images,
                epochs=tuple(run.epochs),
                validated_by_teacher=any(it.teacher and it.teacher.validated for it in self.data),
            ),
            scores=run.epochs[run.best_epoch - 1].scores,
            graphs={name: graph.weights for name, graph in self.graphs.items()},
            confidence=run.confidence.kind if run.confidence else None,
            names=len(self.bank.names) if self.bank else 0,
        )
        weights = self.weights.apart(best)
        write_model(
            self.folder, manifest, self.vocabulary, *weights, self.graphs, run.confidence, self.bank
        )


def _command(run: Run, data: Sequence[DataRecord]) -> str:
    """The command that makes this run, naming the data without saying where the user keeps it."""
    corpora = [it.name for it in data if not it.teacher]
    corpora += [it.name for it in data if it.teacher and it.name not in corpora]
    words = ["cutline", "train", *corpora, "--out", "MODEL", "--recipe", run.recipe_name]
    words += ["--from", run.origin.name] if run.origin else []
    if teacher := next((it.teacher for it in data if it.teacher), None):
        words += ["--teacher", teacher.name]
        words += ["--endpoint", "URL"] if teacher.name.startswith("api:") else []
        words += ["--prompt", teacher.prompt] if teacher.prompt else []
    plain = load_recipe(run.recipe_name).flat()
    for key, value in run.recipe.flat().items():
        is_brought = run.origin is not None and is_fixed_by_weights(key) and key != "decoder.kind"
        if value != plain.get(key) and not is_brought:
            words += ["--set", f"{key}={value}"]
    return shlex.join(words)


def write_model(
    folder: Path,
    manifest: Manifest,
    vocabulary: Vocabulary,
    decoder: Mapping[str, Tensor],
    encoder: Mapping[str, Tensor],
    graphs: Mapping[str, Graph],
    confidence: Confidence | None,
    bank: Bank | None,
) -> None:
    files = {name: graph.content for name, graph in graphs.items()}
    files |= {
        VOCABULARY_FILE: vocabulary.to_json().encode(),
        DECODER_FILE: save(as_shipped(decoder)),
    }
    if confidence is not None:
        files[CONFIDENCE_FILE] = confidence.to_json()
    if bank is not None:
        files |= bank.files()
    if manifest.encoder.inside:
        # In full precision: fine-tuning's changes are smaller than half precision's steps.
        content = save({key: it.cpu().contiguous().clone() for key, it in encoder.items()})
        record = manifest.encoder.model_copy(update={"sha256": hashlib.sha256(content).hexdigest()})
        manifest, files[ENCODER_FILE] = manifest.model_copy(update={"encoder": record}), content
    write_sealed(folder, manifest, files)
    if not (card := folder / CARD_FILE).exists() or is_unedited(card.read_bytes()):
        write_whole(card, model_card(manifest, vocabulary))


def model_card(manifest: Manifest, vocabulary: Vocabulary) -> str:
    training, size = manifest.training, manifest.encoder.preprocessing.size
    crop = manifest.encoder.preprocessing.crop
    lines = [
        "---", "pipeline_tag: image-to-text", "library_name: cutline", "---",
        "# A cutline captioning model", "",
        f"A {_literal(manifest.recipe.decoder.kind)} decoder of {manifest.decoder_parameters:,} "
        f"parameters that knows {vocabulary.size:,} {vocabulary.unit}, over the encoder "
        f"{_literal(manifest.encoder.name)}. It squashes every picture to {size} × {size}"
        + (f", and sees the middle {crop} × {crop}." if crop else "."),
        "", "Use it with `cutline caption PICTURES --model FOLDER`.",
        "", "## Data", "",
    ]  # fmt: skip
    for data in manifest.data:
        lines.append(
            f"- {_literal(data.name)}: {data.images:,} training pictures, {data.captions:,} "
            f"captions. {_credit_of(data.teacher) if data.teacher else data.credit}".rstrip()
        )
    lines += ["", "## Scores", ""]
    if manifest.scores:
        lines += [
            f"Epoch {training.best_epoch} of {len(training.epochs)}, on "
            f"{training.validation_images:,} validation pictures, with beam "
            f"{manifest.recipe.search.beam}. {_how_chosen(manifest)}{_caveat(manifest)}",
            "",
            "| " + " | ".join(LABELS[name] for name in manifest.scores) + " |",
            "|" + "---|" * len(manifest.scores),
            "| " + " | ".join(f"{value:.1f}" for value in manifest.scores.values()) + " |",
        ]
    else:
        lines.append("None: there were too few validation pictures.")
    lines += [
        "", "## Training", "", f"    {' '.join(training.command.splitlines())}",
        "", "## Limits", "",
        "It describes every picture in the words of its training captions, and repeats their "
        "biases. Its confidence falls for pictures that are unlike those that it learned from"
        + ("." if manifest.confidence == "calibrated" else ", but is uncalibrated."),
    ]  # fmt: skip
    return _signed("\n".join(lines) + "\n\n")


def _credit_of(teacher: TeacherRecord) -> str:
    asked = f", asked {_literal(teacher.prompt)}" if teacher.prompt else ""
    return (
        f"The teacher was {_literal(teacher.name)}{asked}. The captions of {teacher.learned:,} "
        "pictures are model-labelled: no person checked them. The teacher's terms may apply."
    )


def _caveat(manifest: Manifest) -> str:
    if manifest.training.validated_by_teacher:
        return " Their captions are model-labelled, so these measure agreement with the teacher."
    return ""


def _how_chosen(manifest: Manifest) -> str:
    if len(manifest.training.epochs) == 1:
        return "It is the only epoch."
    if manifest.recipe.chooses_by(manifest.training.validation_images):
        return "They chose the epoch, so expect a little less on others."
    return "So few are too noisy to choose an epoch by, and the last one was kept."


def is_unedited(card: bytes) -> bool:
    text = card.decode("utf-8", "replace")
    return text == _signed(text.rpartition(_SIGNATURE)[0])


def _signed(text: str) -> str:
    return f"{text}{_SIGNATURE}{zlib.crc32(text.encode()):08x} -->\n"


def _literal(text: str) -> str:
    """A code span, so that a name holding Markdown or HTML stays text."""
    text = " ".join(text.split())
    longest = max((len(run) for run in re.findall("`+", text)), default=0)
    return f"{'`' * (longest + 1)} {text} {'`' * (longest + 1)}" if longest else f"`{text}`"
