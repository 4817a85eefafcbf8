"""`names`: a copy of a model that also knows a user's own names, with no training."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cutline.arguments import checked
from cutline.documents import Decoding, numbered_lines, read_text
from cutline.errors import DataError, ModelError, explained, require_training_extra
from cutline.events import Listener, Notice, ignore
from cutline.export import filled_aside
from cutline.model.folder import CARD_FILE, ModelFolder, files_of
from cutline.model.manifest import MANIFEST_FILE
from cutline.model.seal import sealed
from cutline.names.bank import Bank
from cutline.names.lists import text_of
from cutline.names.own import with_own_names

_LONGEST_NAME, _MOST_NAMES = 100, 50_000


@checked
def add_names(
    model: str | os.PathLike[str],
    names: str | os.PathLike[str] | Sequence[str],
    out: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    on_event: Listener | None = None,
) -> Path:
    """Copy a model to the new folder `out`, with more names for its keywords and captions.

    `names` is a text file with one on each line, or the names themselves.
    """
    original, folder, listener = ModelFolder.open(model), Path(out), on_event or ignore
    original.check_has_weights("names")
    if (bank := Bank.of(original)) is None:
        raise ModelError(
            f"{original.name} has no names to add to. The default model has, and so has any that "
            "is trained from it, or with --set names.bank=default"
        )
    entries = _entries(names, Decoding(encoding), listener)
    require_training_extra("cutline names")
    from cutline.networks.text_encoder import embed_texts

    def embed(prompts: Sequence[str]) -> np.ndarray:
        return embed_texts(prompts, original.manifest.encoder, listener)

    try:
        with filled_aside(folder) as aside:
            larger = with_own_names(bank, entries, embed)
            added = len(larger.names) - len(bank.names)
            kept = set(files_of(original.manifest)) - {MANIFEST_FILE}
            files = {name: original.file(name).read_bytes() for name in kept} | larger.files()
            manifest = original.manifest.model_copy(update={"names": len(larger.names)})
            card = (
                f"{original.card().rstrip()}\n\n## More names\n\n`cutline names` added {added:,}.\n"
            )
            files |= {MANIFEST_FILE: sealed(manifest, files), CARD_FILE: card.encode()}
            for name, content in files.items():
                (aside / name).write_bytes(content)
    except OSError as error:
        raise ModelError(explained(error, folder)) from error
    listener(Notice(f"{folder} knows {added:,} more names, and {len(larger.names):,} in all"))
    return folder


def _entries(
    names: str | os.PathLike[str] | Sequence[str], decoding: Decoding, listener: Listener
) -> list[str]:
    lines: Iterable[tuple[int, str]]
    if isinstance(names, str | os.PathLike):
        source, lines = os.fspath(names), numbered_lines(read_text(Path(names), decoding))
    else:
        source, lines = "names", enumerate(names, start=1)
    for warning in decoding.warnings():
        listener(Notice(warning, warning=True))
    entries = []
    for number, line in lines:
        entry = unicodedata.normalize("NFC", " ".join(line.split()))
        if fault := _fault_in(entry, line):
            raise DataError(f"{source}:{number}: {fault}")
        entries.append(entry)
    if not 0 < len(entries) <= _MOST_NAMES:
        raise DataError(f"{source}: it has {len(entries):,} names; give from 1 to {_MOST_NAMES:,}")
    return entries


def _fault_in(entry: str, line: str) -> str | None:
    text = text_of(entry)
    if any(it in text for it in ",;") or "\t" in line.strip():
        return "a comma, a semicolon or a tab would split it as a keyword; give one name a line"
    if not any(map(str.isalnum, text)) or any(unicodedata.category(it) == "Cc" for it in entry):
        return f"{entry!r:.40} is no name"
    if len(entry) > _LONGEST_NAME:
        return f"a name has at most {_LONGEST_NAME} characters"
    return None
