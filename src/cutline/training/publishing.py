"""Turning a run's best weights into its model folder."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cutline._version import VERSION
from cutline.errors import ModelError, cause_of
from cutline.events import Listener, Notice
from cutline.export.graphs import export_graphs
from cutline.export.model_folder import write_model
from cutline.export.tracing import Graph
from cutline.networks.decoder import Decoder
from cutline.networks.encoders import Encoder
from cutline.networks.pooling import GridPool
from cutline.recipe import load_recipe
from cutline.runtime.folder import ModelFolder
from cutline.runtime.manifest import DataRecord, EncoderRecord, Manifest, TrainingRecord
from cutline.text.vocabulary import Vocabulary
from cutline.training.checkpoint import Run
from cutline.training.choosing import is_fixed_by_weights
from cutline.training.weights import Tensors, Weights


def try_export(
    encoder: Encoder, pool: GridPool, decoder: Decoder, folder: Path, listener: Listener
) -> dict[str, Graph]:
    """If it fails, which needn't stop the training, the graphs that the folder has, or none."""
    listener(Notice("Building the ONNX graphs"))
    try:
        return export_graphs(encoder, pool, decoder)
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
                command=_command(run, [record.name for record in self.data]),
                best_epoch=run.best_epoch,
                validation_images=self.validation_images,
                epochs=tuple(run.epochs),
            ),
            scores=run.epochs[run.best_epoch - 1].scores,
            graphs={name: graph.weights for name, graph in self.graphs.items()},
            confidence=run.confidence.kind if run.confidence else None,
        )
        weights = self.weights.apart(best)
        write_model(self.folder, manifest, self.vocabulary, *weights, self.graphs, run.confidence)


def _command(run: Run, corpora: Sequence[str]) -> str:
    """The command that makes this run, naming the data without saying where the user keeps it."""
    words = ["cutline", "train", *corpora, "--out", "MODEL", "--recipe", run.recipe_name]
    words += ["--from", run.origin.name] if run.origin else []
    plain = load_recipe(run.recipe_name).flat()
    for key, value in run.recipe.flat().items():
        is_brought = run.origin is not None and is_fixed_by_weights(key) and key != "decoder.kind"
        if value != plain.get(key) and not is_brought:
            words += ["--set", f"{key}={value}"]
    return shlex.join(words)
