"""Karpathy's split files: `images`, each with a `filename`, a `split` and its `sentences`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cutline.corpus.layout import Entry, Layout, ReadOptions, malformed
from cutline.corpus.model import Problem
from cutline.documents import read_json
from cutline.errors import DataError


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    return head.lstrip().startswith("{") and all(
        re.search(rf'"{key}"\s*:\s*\[', head) for key in ("images", "sentences")
    )


def _sentence_as_text(record: dict[str, Any]) -> Any:
    if isinstance(record.get("raw"), str):
        return record["raw"]
    if isinstance(record.get("tokens"), list):
        return " ".join(map(str, record["tokens"]))
    record.pop("sentids", None)
    return record


def _read(path: Path, options: ReadOptions) -> Iterator[Entry | Problem]:
    stored = read_json(path, options.encoding, _sentence_as_text)
    if not isinstance(stored, dict) or not isinstance(stored.get("images"), list):
        raise DataError(f"{path}: not a Karpathy split file: it has no list of images")
    for index, image in enumerate(stored["images"]):
        line = f"images[{index}]"
        match image:
            case {"filename": str(name), "sentences": list(sentences)}:
                said = image.get("split")
                # `imgid` only numbers the rows of this file; COCO's results know `cocoid`.
                cocoid = image.get("cocoid")
                yield Entry(
                    name,
                    [text if isinstance(text, str) else "" for text in sentences],
                    line,
                    id=cocoid if isinstance(cocoid, int | str) else None,
                    split=str(said) if said else None,
                    folder=str(image.get("filepath") or ""),
                )
            case _:
                yield malformed(path, line, "needs a filename and a list of sentences")


LAYOUT = Layout(_recognises, _read)
