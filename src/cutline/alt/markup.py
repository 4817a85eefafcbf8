"""Finding the pictures without alt text in a page of HTML or Markdown, and putting text there.

Parsers say what a page means, but not where in its source each thing stands. So every place that
might be a picture gets a number, in a copy, and the copy is parsed: Markdown into HTML, and that
HTML in turn. A number that arrives on an image is a real one. Those in code and comments never do.
"""

import codecs
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from mdit_py_plugins.admon import admon_plugin
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.footnote import footnote_plugin

from cutline.documents import encoding_of

TEMPLATED = "cutlinetemplate"
"""Stands in an address for what a site generator will work out."""

_TAG = r"<(?:img|input)(?=[\s/>])"
_IN_HTML = re.compile(rf"(?P<tag>{_TAG})", re.I | re.A)
_IN_MARKDOWN = re.compile(rf"(?P<tag>{_TAG})|!\[(?P<alt>[ \t]*)(?=\])", re.I | re.A)
_NUMBER = re.compile(r"-cutline(\d+)x")

_FRONT_MATTER = re.compile(r"\A\ufeff?(---|\+\+\+)[ \t]*\r?\n.*?^\1[ \t]*\r?$", re.S | re.M)
# Liquid, Hugo, Jinja and PHP. A backtick ends a search, since code may only speak of them; and so
# does another opening, or a page of nothing else would take quadratic time.
_TEMPLATE_CODE_OR_COMMENT = re.compile(
    r"""(?<!`) (\{% | \{\{[<%]) -?\s* (highlight|comment)\b
            (?: (?!\1-?\s*\2). )*?  (?:end|/)\2 \s*-? (?:%\} | [>%]\}\})
      | \{\#\s (?: (?!\{\#)[^`] )*? \#\}""",
    re.S | re.X,
)
_TEMPLATE = re.compile(
    r"""\{\{ [^`{}\n]* \}\}  |  \{% [^`{}\n]* %\}
      | <\?(?:php|=) (?: (?!<\?)[^`] )*? \?>  |  <% (?: (?!<%)[^`\n] )*? %>""",
    re.X,
)
# In CommonMark these begin a block of plain HTML, but MkDocs and Jekyll go on reading Markdown.
_HOLDS_MARKDOWN = re.compile(
    r"<center>|<(?:div|figure|details|section|aside|p)\b[^<>]*\smarkdown(?!=.?0)[^<>]*>", re.I
)

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_DECLARED = re.compile(rb"<(?:meta\b[^>]*charset|\?xml\b[^>]*encoding)\s*=\s*[\"']?([\w-]+)", re.I)
_DECLARED_WITHIN = 1024

# Beyond HTML's own: what would start a template, a code span or formula, or end a table's cell.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {it: f"&#{ord(it)};" for it in "{}`$|"}
_FOR_HTML = str.maketrans(_ENTITIES | {'"': "&quot;"})
_FOR_MARKDOWN = str.maketrans(_ENTITIES | {"~": "&#126;"} | {it: "\\" + it for it in "\\[]*_"})
_SPACE_OR_CONTROL = re.compile(r"[ \x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+")

# `alt`, or a framework's binding of it, such as `:alt`, `[attr.alt]` or `th:alt`.
_ALT = re.compile(rf"(?:.*[:.\[]|{TEMPLATED})?alt\]?")


@dataclass(eq=False)
class Gap:
    """A picture without alt text."""

    start: int
    end: int
    """The text goes in place of these characters, which are spaces if there are any."""
    line: int
    is_html: bool
    addresses: list[str] = field(default_factory=list)
    """Of the same picture in several sizes or formats, the likeliest first."""
    is_whole_of: str | None = None
    """`link` or `button`, if nothing else says what that does."""
    may_get_alt: bool = False
    """From a template among its attributes."""


class Page:
    def __init__(self, content: bytes, is_markdown: bool) -> None:
        self.content = content
        self.encoding, self._takes_unicode = _encoding_of(content, is_markdown)
        self._text = content.decode(self.encoding, "surrogateescape")
        numbered, places = _numbered(self._text, is_markdown)
        parser = _Pictures(places)
        if places:
            source = _without_templates(numbered)
            parser.feed(_rendered(source) if is_markdown else source)
            parser.close()
        self.gaps = sorted(set(parser.gaps), key=lambda gap: gap.start)
        self.base = parser.base

    def filled(self, texts: Mapping[Gap, str]) -> bytes:
        """The page with these texts in their gaps, and every other byte as it was."""
        pieces, done = [], 0
        for gap in sorted(texts, key=lambda gap: gap.start):
            text = _SPACE_OR_CONTROL.sub(" ", texts[gap]).strip()
            text = text.translate(_FOR_HTML if gap.is_html else _FOR_MARKDOWN)
            if not self._takes_unicode:
                text = text.encode("ascii", "xmlcharrefreplace").decode()
            pieces += [self._text[done : gap.start], f' alt="{text}"' if gap.is_html else text]
            done = gap.end
        return "".join([*pieces, self._text[done:]]).encode(self.encoding, "surrogateescape")


def _encoding_of(content: bytes, is_markdown: bool) -> tuple[str, bool]:
    """One that gives the same bytes back, and whether readers will take the page for Unicode."""
    marked = [name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)]
    declared = None if is_markdown else _DECLARED.search(content, 0, _DECLARED_WITHIN)
    if marked:
        name = marked[0]
    elif declared and not declared[1].lower().startswith((b"utf-16", b"utf-32")):
        name = declared[1].decode()
    else:
        name = encoding_of(content)
    with suppress(LookupError, UnicodeError):
        if content.decode(name, "surrogateescape").encode(name, "surrogateescape") == content:
            is_told = bool(marked or declared) or is_markdown or not content.isascii()
            return name, is_told and codecs.lookup(name).name.startswith("utf")
    return "latin-1", False


def _numbered(text: str, is_markdown: bool) -> tuple[str, list[Gap]]:
    places: list[Gap] = []
    pieces, done, line = [], 0, 1
    for match in (_IN_MARKDOWN if is_markdown else _IN_HTML).finditer(text):
        start = match.end() if match["tag"] else match.start("alt")
        line += text.count("\n", done, start)
        pieces += [text[done:start], f"-cutline{len(places)}x"]
        places.append(Gap(start, done := match.end(), line, is_html=bool(match["tag"])))
    return "".join([*pieces, text[done:]]), places


def _without_templates(text: str) -> str:
    text = _FRONT_MATTER.sub("", text).removeprefix("\ufeff")
    return _TEMPLATE.sub(TEMPLATED, _TEMPLATE_CODE_OR_COMMENT.sub("", text))


def _rendered(markdown: str) -> str:
    return str(_markdown().render(_HOLDS_MARKDOWN.sub("&#32;", markdown)))


@cache
def _markdown() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable("table")
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # Nobody sees this HTML.
    return parser.use(admon_plugin).use(deflist_plugin).use(footnote_plugin)


@dataclass
class _Control:
    """A link or a button."""

    kind: str
    gaps: list[Gap] = field(default_factory=list)
    has_text: bool = False


class _Pictures(HTMLParser):
    # Their content is text, though older versions of Python know that only of the first two.
    CDATA_CONTENT_ELEMENTS = ("script", "style", "textarea", "title", "xmp", "iframe")  # type: ignore[misc]

    def __init__(self, places: list[Gap]) -> None:
        super().__init__()
        self.gaps: list[Gap] = []
        self.base = ""
        self._places = places
        self._control: _Control | None = None
        self._sources: list[str] = []
        self._open_code: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in reversed(attrs)}  # The first one counts.
        if tag in ("a", "button"):
            self._close_control()
            if tag == "button" or "href" in given:
                self._control = _Control("link" if tag == "a" else "button")
        elif tag in ("pre", "code"):
            self._open_code.append(tag)
        elif tag == "base":
            self.base = self.base or given.get("href", "")
        elif tag == "source":
            self._sources += _addresses_in(given.get("srcset", ""))
        elif tag.startswith("img"):
            self._take_image(tag, given)
        elif tag.startswith("input") and given.get("type", "").lower() == "image":
            if gap := self._take_image(tag, given):
                gap.is_whole_of = "button"

    def handle_endtag(self, tag: str) -> None:
        if tag in ("a", "button"):
            self._close_control()
        elif tag == "picture":
            self._sources = []
        elif tag in self._open_code:
            while self._open_code.pop() != tag:
                pass
        elif tag in ("p", "li", "td") and "pre" not in self._open_code:
            self._open_code = []  # A stray `<code>` in a sentence mustn't hide the rest.

    def handle_data(self, data: str) -> None:
        if self._control and data.strip():
            self._control.has_text = True

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        """Browsers take `<![…]>` for a comment, where older versions of Python may raise."""
        return self.parse_bogus_comment(i)

    def close(self) -> None:
        """A tag or comment that is still open is dropped, as in a browser."""
        self._close_control()

    def _take_image(self, tag: str, given: dict[str, str]) -> Gap | None:
        number = _NUMBER.search(tag) or _NUMBER.fullmatch(given.get("alt", ""))
        if number is None or int(number[1]) >= len(self._places):
            self.handle_data(given.get("alt", ""))
            return None
        gap = self._places[int(number[1])]
        if self._open_code or (gap.is_html and _is_settled(given)):
            self.handle_data(given.get("alt", "") if gap.is_html else "")
            return None
        # With lazy loading, `src` is only a placeholder.
        prefix = "data-" if given.get("data-src") or given.get("data-srcset") else ""
        own = [given.get(f"{prefix}src", ""), *_addresses_in(given.get(f"{prefix}srcset", ""))]
        gap.addresses = [_NUMBER.sub("", it.strip()) for it in own + self._sources if it.strip()]
        gap.may_get_alt = any(TEMPLATED in name for name in given)
        self.gaps.append(gap)
        if self._control:
            self._control.gaps.append(gap)
        return gap

    def _close_control(self) -> None:
        if self._control and not self._control.has_text:
            for gap in self._control.gaps:
                gap.is_whole_of = self._control.kind
        self._control = None


def _is_settled(given: Mapping[str, str]) -> bool:
    """Whether someone has given it text, or said that it needs none."""
    return (
        any(map(_ALT.fullmatch, given))
        or bool(given.get("aria-label", "").strip() or given.get("aria-labelledby", "").strip())
        or given.get("aria-hidden", "").lower() == "true"
        or given.get("role", "").lower() in ("presentation", "none")
    )


def _addresses_in(srcset: str) -> list[str]:
    """An address may hold commas, so only one after a size, or before a space, ends it."""
    return re.findall(r"([^\s,]\S*?)(?:,+(?=\s|$)|\s[^,]*|$)", srcset)
