"""The model card that training leaves in a model folder."""

import re
import zlib

from cutline.metrics import LABELS
from cutline.model.manifest import Manifest
from cutline.text.vocabulary import Vocabulary

_SIGNATURE = "<!-- Training rewrites this card until you edit it. "


def model_card(manifest: Manifest, vocabulary: Vocabulary) -> str:
    training, size = manifest.training, manifest.encoder.preprocessing.size
    crop = manifest.encoder.preprocessing.crop
    lines = [
        "---", "pipeline_tag: image-to-text", "library_name: cutline", "---",
        "# A cutline captioning model", "",
        f"A {_literal(manifest.recipe.decoder.kind)} decoder of {manifest.decoder_parameters:,} "
        f"parameters that knows {len(vocabulary.codes) - 1:,} words, over the encoder "
        f"{_literal(manifest.encoder.name)}. It squashes every picture to {size} × {size}"
        + (f", and sees the middle {crop} × {crop}." if crop else "."),
        "", "Use it with `cutline caption PICTURES --model FOLDER`.",
        "", "## Data", "",
    ]  # fmt: skip
    for data in manifest.data:
        lines.append(
            f"- {_literal(data.name)}: {data.images:,} training pictures, {data.captions:,} "
            f"captions. {data.credit}".rstrip()
        )
    lines += ["", "## Scores", ""]
    if manifest.scores:
        lines += [
            f"Epoch {training.best_epoch} of {len(training.epochs)}, on "
            f"{training.validation_images:,} validation pictures, with beam "
            f"{manifest.recipe.search.beam}. They chose the epoch, so expect a little less on "
            "others.",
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
