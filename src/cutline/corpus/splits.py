"""Which split a picture is in: by its corpus's word, by lists of names, or by a hash."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cutline.corpus.examples import Problem
from cutline.corpus.names import canonical, misplaced, shared_folders, stem_of
from cutline.documents import Decoding, numbered_lines, read_head, read_text
from cutline.folders import has_picture_suffix

_SPELLINGS = {
    "train": "train", "training": "train", "restval": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_PARTS_OF_A_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HELD_OUT_PERCENT = 5


def split_called(word: str) -> str | None:
    return _SPELLINGS.get(word.strip().lower())


def split_in_name(name: str) -> str | None:
    """The one split that a name such as `captions_val2017.json` mentions."""
    found = {split_called(part) for part in _PARTS_OF_A_NAME.findall(name)} - {None}
    return found.pop() if len(found) == 1 else None


def split_of_folders(folders: Iterable[str]) -> str | None:
    """The split that the innermost of these folders stands for, as `train` or `val2017` does."""
    named = [split for folder in folders if (split := split_called(folder.rstrip("0123456789")))]
    return named[-1] if named else None


def hashed_split(name: str) -> str:
    """90 / 5 / 5. Only the bare name counts, so a picture stays put as a corpus moves or grows."""
    digest = hashlib.sha256(stem_of(name).encode("utf-8", "surrogatepass")).digest()
    percentile = int.from_bytes(digest[:8]) % 100
    if percentile < _HELD_OUT_PERCENT:
        return "val"
    return "test" if percentile < 2 * _HELD_OUT_PERCENT else "train"


def is_split_list(path: Path) -> bool:
    """Whether a file is named for a split and holds one picture's name a line."""
    if path.suffix.lower() != ".txt" or split_in_name(path.stem) is None or not path.is_file():
        return False
    first = [line.strip() for _, line in numbered_lines(read_head(path))][:3]
    names_only = all(has_picture_suffix(line) or len(line.split()) == 1 for line in first)
    return bool(first) and names_only and not any("\t" in line or "#0" in line for line in first)


class SplitLists:
    """The lists in one folder. A picture that is in two of them is held out."""

    def __init__(self, folder: Path, decoding: Decoding) -> None:
        self.conflicts: list[Problem] = []
        self._by_stem: dict[str, dict[str, str]] = {}
        lists = [path for path in sorted(folder.glob("*.[tT][xX][tT]")) if is_split_list(path)]
        for split in ("test", "val", "train"):
            for path in (path for path in lists if split_in_name(path.stem) == split):
                for number, line in numbered_lines(read_text(path, decoding)):
                    self._add(canonical(line.strip()), split, f"{path}:{number}")

    def splits_of(self, names: Sequence[str]) -> list[str | None]:
        if not self._by_stem:
            return [None] * len(names)
        matches = {}
        for at, name in enumerate(names):
            alike = {it: shared_folders(it, name) for it in self._by_stem.get(stem_of(name), ())}
            if alike and alike[best := max(alike, key=alike.__getitem__)] >= 0:
                matches[at] = (name, best)
        for at in misplaced(matches):
            del matches[at]
        return [
            self._by_stem[stem_of(name)][matches[at][1]] if at in matches else None
            for at, name in enumerate(names)
        ]

    def _add(self, name: str, split: str, where: str) -> None:
        if (first := self._by_stem.setdefault(stem_of(name), {}).setdefault(name, split)) != split:
            cause = f"{name} is in the {first} list too, and stays there"
            self.conflicts.append(Problem("duplicate picture", where, cause))
