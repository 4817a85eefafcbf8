"""Pictures' names, matched as people mean them and not as one system happened to spell them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from urllib.parse import unquote

from cutline.corpus.examples import Example, ImageId
from cutline.folders import has_picture_suffix

_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})")
_UPLOADED = re.compile(r"(.*\bupload/\d+/[0-9a-f]{8})-([^/]+)")
_LOCAL_FILES = "/data/local-files/?d="


def canonical(name: str) -> str:
    """NFC, since macOS decomposes names, with forward slashes and no leading `./`."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def base_name(name: str) -> str:
    return canonical(name).rpartition("/")[2]


def stem_of(name: str) -> str:
    """The name without its folders or a picture's suffix."""
    base = base_name(name)
    return base.rpartition(".")[0] if has_picture_suffix(base) else base


def is_absolute(name: str) -> bool:
    """On any system, or an address: such a name may have been written on another machine."""
    return canonical(name).startswith("/") or ":/" in canonical(name)


def folders_of(name: str) -> list[str]:
    """The folders in a name that belong to the corpus. Of an absolute path, only the last does."""
    folders = canonical(name).split("/")[:-1]
    return folders[-1:] if is_absolute(name) else folders


def shared_folders(one: str, other: str) -> int:
    """How many folders two names share, from the file outwards; -1 if not even the first."""
    pairs = list(zip(*(canonical(it).split("/")[-2::-1] for it in (one, other)), strict=False))
    shared = next((at for at, (a, b) in enumerate(pairs) if a != b), len(pairs))
    return -1 if pairs and not shared else shared


def folder_parts(name: str) -> tuple[str, ...]:
    """A name's folders, in a form to compare."""
    return _parts_of(name[: max(0, name.rfind("/"), name.rfind("\\"))])


@lru_cache(maxsize=1024)
def _parts_of(folder: str) -> tuple[str, ...]:
    parts = canonical(folder).casefold().split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def before_upload(name: str) -> str:
    """Label Studio serves a file under an address, and puts a random tag before an upload's name.

    The tag becomes a folder, so that two uploads of one name stay two.
    """
    if name.startswith(_LOCAL_FILES):
        return "/" + unquote(name.removeprefix(_LOCAL_FILES))
    match = _UPLOADED.fullmatch(name) if "upload/" in name[:200] else None
    return f"{match[1]}/{unquote(match[2])}" if match else name


def _overlap(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[int, bool]:
    """How many folders agree, from the file outwards, and whether the next one differs."""
    pairs = list(zip(reversed(one), reversed(other), strict=False))
    shared = next((at for at, (a, b) in enumerate(pairs) if a != b), len(pairs))
    return shared, shared < len(pairs)


def misplaced(matches: Mapping[int, tuple[str, str]]) -> set[int]:
    """Of names and the namesakes found for them, those whose folders pair better with others.

    If `2020/100CANON` is known to be one folder, `2019/100CANON` is not that folder too.
    """
    folders = {
        key: (folder_parts(name), folder_parts(found))
        for key, (name, found) in matches.items()
        if "://" not in name  # Downloads from anywhere go to one folder.
    }
    overlaps = {pair: _overlap(*pair) for pair in set(folders.values())}
    best: dict[tuple[int, tuple[str, ...]], int] = {}
    for pair, (shared, _) in overlaps.items():
        for side in enumerate(pair):
            best[side] = max(shared, best.get(side, 0))
    wrong = {
        pair
        for pair, (shared, differs) in overlaps.items()
        if differs and any(shared < best[side] for side in enumerate(pair))
    }
    return {key for key, pair in folders.items() if pair in wrong}


def outclaimed(matches: Mapping[int, tuple[str, str]]) -> set[int]:
    """Those whose namesake a name from another folder claims with as good a right."""
    claims: dict[str, dict[int, str]] = {}
    for key, (name, found) in matches.items():
        claims.setdefault(found, {})[key] = name
    lost: set[int] = set()
    for found, names in claims.items():
        if len(names) > 1:
            rights = {
                it: _overlap(it, folder_parts(found))[0] for it in map(folder_parts, names.values())
            }
            for key, name in names.items():
                own = folder_parts(name)
                if any(
                    right >= rights[own] and _overlap(own, it)[1] for it, right in rights.items()
                ):
                    lost.add(key)
    return lost


def coco_id(name: str) -> int | None:
    """The id in a name such as `COCO_val2014_000000391895.jpg` or `000000397133.jpg`."""
    match = _COCO_NAME.fullmatch(stem_of(name))
    return int(match[1]) if match else None


class Matcher:
    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        self._by_id: dict[str, list[int]] = {}
        for position, example in enumerate(examples):
            self._by_id.setdefault(canonical(str(example.id)), []).append(position)

    def positions(self, image: ImageId) -> list[int]:
        """The examples that fit best: one, or none, or several if it is ambiguous.

        Ids are compared as text, so "42" is 42.
        """
        wanted = canonical(str(image))
        if exact := self._by_id.get(wanted):
            return exact
        named = self._by_stem.get(stem_of(wanted), [])
        ranks = {at: _agreement(wanted, self._examples[at]) for at in named}
        if ranks and (best := max(ranks.values()))[0] >= 0:
            return [at for at in named if ranks[at] == best]
        number = int(wanted) if wanted.isdecimal() and len(wanted) < 20 else coco_id(wanted)
        return self._by_id.get(str(number), []) if number is not None else []

    @cached_property
    def _by_stem(self) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for position, example in enumerate(self._examples):
            for stem in {stem_of(example.name), stem_of(before_upload(example.name))}:
                index.setdefault(stem, []).append(position)
            if example.id == example.name and (number := coco_id(example.name)) is not None:
                index.setdefault(str(number), []).append(position)
        return index


def _agreement(wanted: str, example: Example) -> tuple[int, bool]:
    """How many folders agree, or -1 for different pictures, and whether the suffix does too."""
    ours, theirs = base_name(wanted), base_name(example.name)
    if stem_of(ours) != stem_of(theirs) and before_upload(example.name) != example.name:
        return 0, ours == base_name(before_upload(example.name))
    both_files = has_picture_suffix(ours) and has_picture_suffix(theirs)
    another_id = wanted.isdecimal() and example.id != example.name
    if another_id or (both_files and ours.casefold() != theirs.casefold()):
        return -1, False
    return shared_folders(wanted, example.name), ours == theirs
