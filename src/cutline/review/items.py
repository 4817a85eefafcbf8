"""What there is to review: the pictures that `DATA` means, each with the store of its captions."""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cutline.corpus.detection import NoCaptionsError, detect, split_of_file
from cutline.corpus.examples import Picture, Problem, Reading
from cutline.corpus.finder import PictureFinder, Wanted, picture_roots
from cutline.corpus.layouts.sidecar import SUFFIXES, lone_sidecars, pair_sidecars
from cutline.corpus.names import canonical, coco_id
from cutline.documents import Decoding, read_text
from cutline.errors import DataError, ImageError, cause_of, some_of
from cutline.events import Listener, Progress
from cutline.folders import has_picture_suffix, is_litter, is_mask, walk
from cutline.limits import MAX_NOTE_BYTES
from cutline.options import ReadOptions
from cutline.review.caption_files import CaptionFile, CorrectionStore, RowStore, store_for
from cutline.review.sidecars import TextStore, XmpStore
from cutline.review.stores import Held, Reach, Store, keywords_in
from cutline.writers.sidecars import KEYWORDS_EXTENSION


@dataclass(slots=True, eq=False)
class Item:
    """One picture under review."""

    id: str
    """The same whenever this data is opened."""
    name: str
    picture: Picture | str
    """A member of an archive, or a path."""
    place: str | None
    """The path through its real folder."""
    store: Store
    key: str
    held: Held
    tags: tuple[str, ...] = ()
    noted_as: str = ""
    """In the review file."""
    revision: int = 0


@dataclass
class Data:
    name: str
    reach: Reach
    items: list[Item] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the person should know, in the terminal and on the page."""
    _archives: threading.Lock = field(default_factory=threading.Lock)

    def content_of(self, item: Item) -> Path | bytes:
        """Links may have changed since it was listed, so where it leads is checked each time."""
        if isinstance(picture := item.picture, str):
            return self._checked(Path(picture), item)
        try:
            with self._archives:  # Their readers keep one position.
                linked = picture.linked_file() if hasattr(picture, "linked_file") else None
                return self._checked(linked, item) if linked else picture.read_bytes()
        except (OSError, MemoryError) as error:
            raise ImageError(f"{picture}: {cause_of(error)}") from error

    def _checked(self, path: Path, item: Item) -> Path:
        if not self.reach.has(path):
            raise ImageError(f"{item.name}: leads outside the folder under review")
        if os.path.exists(path) and not os.path.isfile(path):  # Reading a pipe would hang.
            raise ImageError(f"{item.name}: not a file")
        return path


def review_folder(path: Path, options: ReadOptions) -> Path:
    """Beside the captions. If the pictures are elsewhere, then there, where `alt` will look."""
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    if options.images is not None and not os.path.isdir(options.images):
        raise DataError(f"{options.images}: no such folder, for --images")
    if path.is_file() and has_picture_suffix(path.name):
        raise DataError(f"{path}: one picture; give its folder")
    folder = path if path.is_dir() else path.parent
    if not os.access(folder, os.W_OK):
        raise DataError(
            f"{folder}: can't write there, so nothing could be saved. Copy the captions to a "
            "folder of your own, and name the pictures' folder with --images"
        )
    images = options.images
    is_apart = images is not None and not Reach([folder]).has(os.path.join(images, "."))
    return Path(images) if images and is_apart and os.access(images, os.W_OK) else folder


def read_data(path: Path, options: ReadOptions, listener: Listener) -> Data:
    return _Reader(path, options, listener).read()


class _Reader:
    def __init__(self, path: Path, options: ReadOptions, listener: Listener) -> None:
        self._path, self._listener = path, listener
        self._reading = Reading(**vars(options), decoding=Decoding(options.encoding))
        self._roots = picture_roots(path, options.images)
        self._reach = Reach([path if path.is_dir() else path.parent, *self._roots])
        name = os.path.basename(os.path.abspath(path))
        self._data = Data(name, self._reach)
        self._outside: list[str] = []
        self._not_found: list[str] = []
        self._listed: dict[str, list[str]] = {}
        self._tags: dict[str, dict[str, str]] = {}

    def read(self) -> Data:
        layout, files = self._detect()
        if layout in ("sidecar", "xmp"):
            self._read_sidecars(layout)
        else:
            self._read_files(layout, files)
        data, reading = self._data, self._reading
        if self._outside:
            data.notes.append(
                f"Left out {len(self._outside):,} pictures that lie outside {data.name}'s folder "
                f"({some_of(self._outside, 2)}); --images DIR lets the review reach them"
            )
        if self._not_found:
            data.notes.append(
                f"Left out {len(self._not_found):,} captions whose picture wasn't found "
                f"({self._not_found[0]}); --images DIR says where the pictures are"
            )
        if not data.items:
            cause = data.notes[-1] if self._outside or self._not_found else "Found no pictures"
            raise DataError(f"{self._path}: {cause[0].lower()}{cause[1:]}")
        data.notes += [*reading.decoding.warnings(), *reading.warnings]
        return data

    def _detect(self) -> tuple[str, list[Path]]:
        """A folder with no captions yet gets sidecars."""
        if self._reading.layout in ("sidecar", "xmp"):
            if not self._path.is_dir():
                raise DataError(f"{self._path}: sidecars are read from a folder")
            return self._reading.layout, []
        try:
            return detect(self._path, self._reading)
        except NoCaptionsError:
            if self._reading.layout is not None:
                raise
            return "sidecar", []

    def _read_sidecars(self, layout: str) -> None:
        files = list(walk(self._path))
        pairs = pair_sidecars(files, self._text_suffixes(files))
        if self._reading.images and not pairs and layout == "sidecar":
            pairs = self._pairs_apart(files)
        pictures = [str(it) for it in pairs if self._is_in_reach(str(it))]
        store: Store
        if layout == "xmp":
            store = XmpStore(pictures, self._reach)
        else:
            store = TextStore(_with_new_names(pairs), self._reach, self._reading.decoding)
            if self._reading.layout is None and any(it.suffix.lower() == ".xmp" for it in files):
                self._data.notes.append(
                    "These are the text sidecars. --layout xmp reviews the XMP ones instead"
                )
        self._data.stores.append(store)
        for done, picture in enumerate(pictures, start=1):
            self._add(self._shown(picture), picture, store, picture)
            if done % 100 == 0 or done == len(pictures):
                self._listener(Progress("Reading", done, len(pictures), "pictures"))

    def _text_suffixes(self, files: list[Path]) -> tuple[str, ...]:
        chosen = self._reading.caption_column
        return ("." + chosen.lower().removeprefix("."),) if chosen else SUFFIXES

    def _pairs_apart(self, files: list[Path]) -> dict[Path, Path | None]:
        """For text files in one folder and their pictures in another."""
        texts = lone_sidecars(files, self._text_suffixes(files))
        names = (it.relative_to(self._path).with_suffix("").as_posix() for it in texts)
        found = self._find([Wanted(name, "", self._path, None) for name in names])
        return {Path(it): text for it, text in zip(found, texts, strict=True) if it}

    def _read_files(self, layout: str, files: list[Path]) -> None:
        stores = [store_for(file, layout, self._reading, self._reach) for file in files]
        self._data.stores += stores
        firsts = [(it, key, own[0]) for it in stores for key, own in it.entries.items()]
        splits = {store: split_of_file(store.file, self._path) for store in stores}
        wanted = [
            Wanted(entry.name, entry.folder, store.file, splits[store])
            for store, _, entry in firsts
            if entry.picture is None
        ]
        paths = iter(self._find(wanted))
        for store, key, entry in firsts:
            picture = next(paths) if entry.picture is None else entry.picture
            if picture and (not isinstance(picture, str) or self._is_in_reach(picture)):
                self._add(entry.name, picture, store, key)
        self._add_unnamed([store for store in stores if isinstance(store, RowStore)])
        self._note_on(stores)

    def _note_on(self, stores: Sequence[CaptionFile]) -> None:
        if unwritable := [it for it in stores if isinstance(it, CorrectionStore)]:
            first, others = unwritable[0], len(unwritable) - 1
            likewise = f", and likewise for {others:,} more" if others else ""
            self._data.notes.append(
                f"{first.file.name} stays as it is. Corrections go to {first.saved_in('')}"
                f"{likewise}, which cutline reads with it"
            )
        problems: list[Problem] = [problem for store in stores for problem in store.problems]
        if problems:
            self._data.notes.append(
                f"Left out {len(problems):,} rows that can't be used ({problems[0]}); "
                "cutline inspect lists them"
            )

    def _find(self, wanted: list[Wanted]) -> list[str | None]:
        found = PictureFinder(self._path, wanted, self._reading).find_all()
        by_number: dict[str, list[Path]] = {}
        if any(
            isinstance(it, str) and w.name.isdecimal() for w, it in zip(wanted, found, strict=True)
        ):
            for path in (path for root in self._roots for path in walk(root)):  # COCO results.
                if has_picture_suffix(path.name):
                    by_number.setdefault(str(coco_id(path.name)), []).append(path)
        paths: list[str | None] = []
        for one, result in zip(wanted, found, strict=True):
            if isinstance(result, str) and len(numbered := by_number.get(one.name, [])) == 1:
                result = numbered[0]
            if isinstance(result, str):
                self._not_found.append(result)
            paths.append(None if isinstance(result, str) else str(result))
        return paths

    def _add_unnamed(self, stores: list[RowStore]) -> None:
        """Pictures with no row, such as those that the model was too unsure of."""
        named = {item.place for item in self._data.items}
        beside: dict[str, Item] = {}
        for item in self._data.items:
            if item.store in stores and isinstance(item.picture, str):
                # A new row can only follow one that names its picture by its file's name alone.
                if item.key == canonical(item.name) and has_picture_suffix(item.name):
                    beside.setdefault(os.path.dirname(item.picture), item)
        for picture in self._candidates(beside):
            if (place := self._reach.place_of(picture)) is None or place in named:
                continue
            if found := self._row_for(picture, beside):
                store, name = found
                store.new_names[key := canonical(name)] = name
                if key not in store.entries:
                    self._add(name, picture, store, key)

    def _candidates(self, folders: Iterable[str]) -> Iterator[str]:
        """All of a folder's pictures; or, for a caption file, those beside the ones it names."""
        if self._path.is_dir():
            paths: Iterable[str] = map(str, walk(self._roots[0]))
        else:
            paths = (os.path.join(it, name) for it in folders for name in self._names_in(it))
        return (it for it in paths if has_picture_suffix(it) and not is_mask(it))

    def _row_for(self, picture: str, beside: dict[str, Item]) -> tuple[RowStore, str] | None:
        folder, base = os.path.split(picture)
        if (other := beside.get(folder)) and isinstance(other.store, RowStore):
            return other.store, other.name[: len(other.name) - len(_last_part(other.name))] + base
        stores = {it.store for it in beside.values() if isinstance(it.store, RowStore)}
        roots = {it: Path(self._reading.images or it.file.parent) for it in stores}
        above = [it for it in stores if Path(picture).is_relative_to(roots[it])]
        if len(above) != 1:
            return None
        return above[0], Path(picture).relative_to(roots[above[0]]).as_posix()

    def _is_in_reach(self, picture: str) -> bool:
        if self._reach.place_of(picture) is None:
            self._outside.append(picture)
            return False
        return True

    def _add(self, name: str, picture: Picture | str, store: Store, key: str) -> None:
        place = self._reach.place_of(picture) if isinstance(picture, str) else None
        whose = f"{self._shown(str(store.file))}\0{name if key is picture else key}"
        digest = hashlib.blake2b(whose.encode("utf-8", "surrogatepass"), digest_size=8)
        item = Item(digest.hexdigest(), name, picture, place, store, key, store.held(key))
        if isinstance(picture, str):
            item.tags = self._tags_of(picture)
        self._data.items.append(item)

    def _shown(self, path: str) -> str:
        return path.removeprefix(os.path.join(self._roots[0], "")).replace(os.sep, "/")

    def _names_in(self, folder: str) -> list[str]:
        if folder not in self._listed:
            names = os.listdir(folder or ".") if os.access(folder or ".", os.R_OK) else []
            self._listed[folder] = sorted(it for it in names if not is_litter(it))
        return self._listed[folder]

    def _tags_of(self, picture: str) -> tuple[str, ...]:
        folder, name = os.path.split(picture)
        if (tags := self._tags.get(folder)) is None:
            names = (it for it in self._names_in(folder) if it.lower().endswith(KEYWORDS_EXTENSION))
            tags = self._tags[folder] = {it[: -len(KEYWORDS_EXTENSION)]: it for it in names}
        if not tags or not (found := tags.get(name) or tags.get(os.path.splitext(name)[0])):
            return ()
        if not self._reach.has(path := Path(folder, found)) or not path.is_file():
            return ()
        try:
            text = read_text(path, self._reading.decoding.of_other_files(), MAX_NOTE_BYTES)
        except DataError as error:
            self._reading.warn(f"Some keywords can't be read: {error}"[:200])
            return ()
        return keywords_in(text.replace("\n", ","))


def _last_part(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def _with_new_names(pairs: dict[Path, Path | None]) -> dict[str, Path]:
    """A picture with no sidecar gets one named like the others', and shares it with none."""
    suffixes = Counter(it.suffix for it in pairs.values() if it).most_common(1)
    suffix = suffixes[0][0] if suffixes else SUFFIXES[0]
    stems = Counter(os.path.splitext(it)[0] for it in pairs)
    sidecars = {}
    for picture, sidecar in pairs.items():
        if sidecar is None:
            stem = os.path.splitext(picture)[0]
            sidecar = Path((stem if stems[stem] == 1 else str(picture)) + suffix)
        sidecars[str(picture)] = sidecar
    return sidecars
