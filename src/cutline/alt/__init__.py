"""`alt`: text for the pictures that lack it in pages of HTML and Markdown."""

import difflib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from cutline.alt.addresses import Location, NeedsAPerson, shown
from cutline.alt.markup import Gap, Page
from cutline.errors import CutlineError, ImageError, cause_of, explained, printable
from cutline.events import Listener, Progress
from cutline.files import read_within, write_whole
from cutline.folders import matching, walk
from cutline.limits import MAX_NOTE_BYTES
from cutline.writers.verdicts import Verdicts

if TYPE_CHECKING:
    from cutline.inference.captioner import Captioner
    from cutline.inference.engine import Caption

_HTML = (".html", ".htm", ".xhtml")
_MARKDOWN = (".md", ".markdown", ".mdown", ".mkd")
_OTHER_PEOPLES = frozenset({"node_modules", "site-packages"})
_PICTURE = "the picture"


@dataclass
class Missing:
    """One picture without alt text, and what is to become of it."""

    page: Path
    gap: Gap
    picture: Path | bytes | None = None
    """For the model, if it is to be asked."""
    text: str | None = None
    """Empty for a decorative picture."""
    is_reviewed: bool = False
    obstacle: CutlineError | None = None

    def __str__(self) -> str:
        address = shown(self.gap.addresses[0]) if self.gap.addresses else "a picture"
        return f"{self.page}:{self.gap.line}: {address}"


@dataclass
class Draft:
    """A page that lacks alt text."""

    path: Path
    page: Page
    missing: list[Missing] = field(default_factory=list)

    def content(self) -> bytes:
        return self.page.filled({it.gap: it.text for it in self.missing if it.text is not None})

    def diff(self) -> bytes:
        """As `git apply` and `patch -p1` take it. They take no UTF-16, so that is only to read."""
        versions = [self.page.content, self.content()]
        if self.page.encoding.startswith("utf-16"):
            versions = [it.decode(self.page.encoding, "replace").encode() for it in versions]
        path = Path(os.path.abspath(self.path))
        here = Path.cwd() if path.is_relative_to(Path.cwd()) else path.anchor
        name = os.fsencode(printable(path.relative_to(here).as_posix()))
        name += b"\t" if b" " in name else b""  # Or `patch` would end the name at the space.
        before, after = (io.BytesIO(it).readlines() for it in versions)
        lines = difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + name, b"b/" + name)
        unended = b"\n\\ No newline at end of file\n"
        return b"".join(line if line.endswith(b"\n") else line + unended for line in lines)

    def write(self) -> None:
        if (content := self.content()) == self.page.content:
            return
        try:
            if read_within(self.path, MAX_NOTE_BYTES) != self.page.content:
                raise CutlineError(f"{self.path}: changed since it was read, so it is left alone")
            if not os.access(self.path, os.W_OK):
                raise CutlineError(f"{self.path}: is read-only")
            write_whole(Path(os.path.realpath(self.path)), content, same_file=True)
        except OSError as error:
            raise CutlineError(f"{self.path}: {cause_of(error)}") from error


class Site:
    """The pages that some paths mean. Finding what they lack needs no model."""

    def __init__(
        self, paths: Sequence[str], root: Path | None, on_error: Callable[[CutlineError], None]
    ) -> None:
        if root is not None and not root.is_dir():
            raise CutlineError(f"--root {root}: no such folder")
        self._paths, self._root, self._on_error = paths, root, on_error
        self._verdicts = Verdicts()
        self.pages_read = 0

    def drafts(self) -> Iterator[Draft]:
        seen: set[str] = set()
        for path, within in self._pages():
            if (real := os.path.realpath(path)) in seen:
                continue
            seen.add(real)
            try:
                page = Page(read_within(path, MAX_NOTE_BYTES), path.suffix.lower() in _MARKDOWN)
            except OSError as error:
                self._on_error(CutlineError(explained(error, path)))
                continue
            self.pages_read += 1
            location = Location(path, within, self._root)
            found = [self._missing(gap, location, page.base) for gap in page.gaps]
            # Markdown has no way to say that a picture is decorative, so it stays as it is.
            if missing := [it for it in found if it.text != "" or it.gap.is_html]:
                yield Draft(path, page, missing)

    def _missing(self, gap: Gap, location: Location, base: str) -> Missing:
        missing = Missing(location.page, gap)
        try:
            if gap.may_get_alt:
                raise NeedsAPerson("a template makes some of its attributes")
            if gap.is_whole_of:
                purpose = "where that leads" if gap.is_whole_of == "link" else "what that does"
                raise NeedsAPerson(f"it is the whole of a {gap.is_whole_of}, so say {purpose}")
            picture = location.picture_at(gap.addresses, base)
            if isinstance(picture, Path):
                if verdict := self._verdicts.of(picture):
                    if not verdict.text.strip() and not verdict.decorative:
                        raise NeedsAPerson("it was left without a caption in review")
                    return Missing(location.page, gap, text=verdict.text, is_reviewed=True)
                if picture.suffix.lower() in (".svg", ".svgz"):
                    raise NeedsAPerson("the model can't read SVG")
                picture = Path(os.path.realpath(picture))
            missing.picture = picture
        except (NeedsAPerson, ImageError) as obstacle:
            missing.obstacle = obstacle
        return missing

    def _pages(self) -> Iterator[tuple[Path, Path | None]]:
        for given in self._paths:
            if not os.path.lexists(given):
                if not (matches := matching(os.path.expanduser(given))):
                    self._on_error(CutlineError(f"{given}: no such file or folder"))
                for match in map(Path, matches):
                    yield from self._pages_at(match)
            elif os.path.isdir(given) or _is_page(Path(given)):
                yield from self._pages_at(Path(given))
            else:
                suffixes = ", ".join(_HTML + _MARKDOWN)
                self._on_error(CutlineError(f"{given}: a page is a file that ends in {suffixes}"))

    def _pages_at(self, path: Path) -> Iterator[tuple[Path, Path | None]]:
        if _is_page(path):
            yield path, None
        elif path.is_dir():
            for file in walk(path, lambda error: self._on_error(CutlineError(explained(error)))):
                if _is_page(file) and _OTHER_PEOPLES.isdisjoint(file.relative_to(path).parts):
                    yield file, path


def _is_page(path: Path) -> bool:
    return path.suffix.lower() in _HTML + _MARKDOWN and os.path.isfile(path)


def captioned(
    drafts: Sequence[Draft],
    open_model: Callable[[], "Captioner"],
    min_confidence: float,
    listener: Listener,
    is_final: bool,
) -> Iterator[Draft]:
    """Each page as soon as its pictures are done. One that many pages show is captioned once.

    A large model keeps its replies until a run `is_final`, so a diff's are not paid for again.
    """
    pictures = dict.fromkeys(it.picture for draft in drafts for it in draft.missing if it.picture)
    arriving = zip(pictures, _captions(filter(None, pictures), open_model), strict=True)
    results = {}
    for draft in drafts:
        for missing in draft.missing:
            if missing.picture is None:
                continue
            if missing.picture not in results:
                picture, results[picture] = next(arriving)
                listener(Progress("Captioning", len(results), len(pictures), "pictures"))
            _settle(missing, results[missing.picture], min_confidence)
        yield draft
    if is_final and pictures:
        next(arriving, None)


def _captions(
    pictures: Iterable[Path | bytes], open_model: Callable[[], "Captioner"]
) -> Iterator["Caption | ImageError"]:
    from cutline.inference.engine import Source

    yield from open_model()._results(Source(it, None, called=_PICTURE) for it in pictures)


def _settle(missing: Missing, result: "Caption | ImageError", min_confidence: float) -> None:
    if isinstance(result, ImageError):
        missing.obstacle = ImageError(str(result).removeprefix(f"{_PICTURE}: "))
    elif result.confidence is not None and round(result.confidence, 3) < min_confidence:
        guess = f'"{result.text}", with a confidence of {result.confidence:.3f}'
        missing.obstacle = NeedsAPerson(f"the model is unsure: {guess}")
    elif not result.text.strip():
        missing.obstacle = NeedsAPerson("the model said nothing")
    else:
        missing.text = result.sentence
