"""Walking folders: the same files in the same order, on any system."""

import glob
import os
from collections.abc import Callable, Iterator
from itertools import filterfalse, islice
from pathlib import Path

PICTURE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .gif .bmp .tif .tiff .avif .heic .heif .hif .jp2 .jxl .ppm "
    ".pgm .pbm .pnm".split()
)
# Not `.raw`, which disk images and recordings have too.
RAW_SUFFIXES = frozenset(
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf "
    ".rw2 .rwl .sr2 .srf .srw .x3f".split()
)
_LITTER = frozenset((
    "thumbs.db", "desktop.ini", "ehthumbs.db", "__macosx", "__pycache__",
    # The bins, snapshots and thumbnails of Windows, Linux, Synology and QNAP.
    "$recycle.bin", "recycler", "system volume information", "lost+found",
    "#recycle", "#snapshot", "@eadir", "@recycle", "@recently-snapshot",
))  # fmt: skip
# Folders that Photos, iPhoto, Aperture, Lightroom and Capture One keep for themselves.
_LIBRARIES = (
    ".photoslibrary", ".photolibrary", ".migratedphotolibrary", ".aplibrary", ".lrdata",
    ".lrlibrary", ".cocatalog",
)  # fmt: skip
_MASKS = ("-masklabel.png", "-condlabel.png")


def is_litter(name: str) -> bool:
    """What systems and programs keep in folders for their own use. `~$` starts Office's locks."""
    name = name.lower()
    return name.startswith((".", "~$")) or name in _LITTER or name.endswith(_LIBRARIES)


def is_mask(name: str) -> bool:
    """OneTrainer keeps these beside a picture, which they are a part of."""
    return name.lower().endswith(_MASKS)


def has_picture_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in PICTURE_SUFFIXES


def has_picture_or_raw_suffix(name: str) -> bool:
    return has_picture_suffix(name) or has_raw_suffix(name)


def has_raw_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in RAW_SUFFIXES


def walk(folder: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[Path]:
    """Every file below a folder, broken links too: by name, a folder's own before the rest."""
    for parent, files in _folders(str(folder), on_error):
        yield from (Path(parent, name) for name in sorted(files) if not is_litter(name))


def matching(pattern: str) -> list[str]:
    """What a glob matches, in order. Python's own `**` would go round link loops."""
    parts = pattern.replace(os.sep, "/").split("/")
    if "**" not in parts:
        return sorted(it for it in glob.glob(pattern) if not _has_litter(it, spelled_out=parts))
    at = parts.index("**")
    before, after = "/".join([*parts[:at], ""]), "/".join(parts[at + 1 :]) or "*"
    folders = (Path(it) for top in glob.glob(before or ".") for it, _ in _folders(top, None))
    return [it for folder in folders for it in matching(str(Path(glob.escape(str(folder)), after)))]


def _has_litter(path: str, spelled_out: list[str]) -> bool:
    """A folder that the user names is wanted, whatever it is called."""
    *folders, name = path.replace(os.sep, "/").split("/")
    matched = [it for it in folders if glob.escape(it) not in spelled_out]
    return any(map(is_litter, [*matched, name]))


def _folders(
    top: str, on_error: Callable[[OSError], None] | None
) -> Iterator[tuple[str, list[str]]]:
    """Links are followed, and each folder is visited once, so a loop ends."""
    visited: set[str] = set()
    waiting = [(top, os.path.realpath(top))]
    while waiting:
        folder, real = waiting.pop()
        if real in visited:
            continue
        visited.add(real)
        # One level at a time, since `os.walk` recurses before Python 3.12.
        for _, subfolders, files in islice(os.walk(folder, onerror=on_error), 1):
            yield folder, files
            for name in sorted(filterfalse(is_litter, subfolders), reverse=True):
                path = os.path.join(folder, name)
                may_lead_away = os.path.islink(path) or os.name == "nt"  # Junctions are no links.
                place = os.path.realpath(path) if may_lead_away else os.path.join(real, name)
                waiting.append((path, place))
