"""COCO's two layouts: its own `images` and `annotations`, as in VizWiz; and Karpathy's splits."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cutline.corpus.columns import captions_in
from cutline.corpus.examples import Entry, ImageId, Layout, Problem, Reading, malformed
from cutline.documents import read_json
from cutline.errors import DataError
from cutline.options import ReadOptions

_SECTION = re.compile(r'"(images|annotations|licenses)"\s*:\s*\[(?!\s*")')
_KEPT = frozenset(
    ("images", "annotations", "id", "file_name", "image_id", "caption", "is_rejected",
     "is_precanned")
)  # fmt: skip
# COCO's `annotations` folder holds these in the same layout, without captions.
_OTHER_TASKS = ("instances_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def _is_coco(path: Path, head: str, options: ReadOptions) -> bool:
    is_coco = head.lstrip().startswith("{") and _SECTION.search(head) is not None
    is_lines = path.suffix.lower() in (".jsonl", ".ndjson")
    return is_coco and not is_lines and not path.name.startswith(_OTHER_TASKS)


def _slim(record: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in record.items() if key in _KEPT}
    for key in ("id", "image_id"):  # pandas and JavaScript may write 42 as 42.0.
        if isinstance(value := kept.get(key), float) and value.is_integer():
            kept[key] = int(value)
    return kept


def _read_coco(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    stored = read_json(path, options.decoding, _slim)
    if not isinstance(stored, dict) or not isinstance(stored.get("annotations"), list):
        raise DataError(
            f"{path}: not a COCO caption file: it has no list of annotations. If it holds a list "
            "of records with captions, give --layout jsonl"
        )

    # Ids are matched as text, since one file may hold both 42 and "42" for the same picture.
    images: dict[str, tuple[ImageId, str, int]] = {}
    listed = stored.get("images")
    for index, image in enumerate(listed if isinstance(listed, list) else []):
        match image:
            case {"id": int(image_id) | str(image_id)}:
                name = str(image.get("file_name") or image_id)
                if (first := images.setdefault(str(image_id), (image_id, name, index)))[1] != name:
                    raise DataError(f"{path}: {first[1]} and {name} both have the id {image_id}")
            case _:
                yield malformed(path, f"images[{index}]", "has no id")

    captions: dict[str, list[str]] = {key: [] for key in images}
    for index, annotation in enumerate(stored["annotations"]):
        line = f"annotations[{index}]"
        match annotation:
            case {"is_rejected": True | 1} | {"is_precanned": True | 1}:
                continue  # VizWiz's spam, and its stock sentence for pictures too poor to describe.
            case {"image_id": int(image_id) | str(image_id), "caption": _}:
                texts, fault = captions_in(annotation, ["caption"])
                if fault:
                    yield malformed(path, line, fault)
                elif str(image_id) in captions:
                    captions[str(image_id)] += texts
                elif images:
                    yield malformed(path, line, f"no image has the id {image_id!r}")
                else:
                    yield Entry(str(image_id), texts, line, id=image_id)
            case _:
                yield malformed(path, line, "needs an image_id and a caption")
    for key, (image_id, name, index) in images.items():
        yield Entry(name, captions[key], f"images[{index}]", id=image_id)


COCO = Layout(_is_coco, _read_coco, image_fields=("file_name",), caption_fields=("caption",))


def _is_karpathy(path: Path, head: str, options: ReadOptions) -> bool:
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


def _read_karpathy(path: Path, options: Reading) -> Iterator[Entry | Problem]:
    stored = read_json(path, options.decoding, _sentence_as_text)
    if not isinstance(stored, dict) or not isinstance(stored.get("images"), list):
        raise DataError(f"{path}: not a Karpathy split file: it has no list of images")
    for index, image in enumerate(stored["images"]):
        line = f"images[{index}]"
        match image:
            case {"filename": str(name), "sentences": list()}:
                said = image.get("split")
                # `imgid` only numbers the rows of this file; COCO's results know `cocoid`.
                cocoid = image.get("cocoid")
                texts, fault = captions_in(image, ["sentences"])
                yield Entry(
                    name,
                    texts,
                    line,
                    id=cocoid if isinstance(cocoid, int | str) else None,
                    split=str(said) if said else None,
                    folder=str(image.get("filepath") or ""),
                    fault=fault,
                )
            case _:
                yield malformed(path, line, "needs a filename and a list of sentences")


KARPATHY = Layout(
    _is_karpathy, _read_karpathy, image_fields=("filename",), caption_fields=("sentences", "raw")
)
