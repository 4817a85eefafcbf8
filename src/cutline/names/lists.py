"""Lists of names as people write them, and what the text encoder is asked for each.

everyday/README.md describes them.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from cutline.errors import missing_extra
from cutline.names.bank import NOTHING_BROADER, Facet, Group, Listing, Name, Ways

_EVERYDAY = Path(__file__).parent / "everyday"

_ENTRY = re.compile(r"([~+^]?)(.*?)\s*(?:\[(.*)\])?\s*(?:\{(.*)\})?")
_BETWEEN_ENTRIES = re.compile(r",(?![^\[{]*[\]}])")
_AFTER_THE_HEAD = re.compile(r":(?![^\[{]*[\]}])")

_MEDIA = (
    "a drawing of {}", "a painting of {}", "a cartoon of {}", "a sketch of {}",
    "an illustration of {}", "a black and white photo of {}",
)  # fmt: skip
_COLOURS = (
    "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white",
    "gray", "silver", "gold", "black and white", "brown and white", "colorful",
)  # fmt: skip

# Where `inflect` gives another article, or another plural.
_SPELLED_OUT = ("SUV", "LED")
_PLURALS = {
    "person": "people", "man": "men", "mine": "mines", "bison": "bison", "Doberman": "Dobermans",
    "spitz": "spitzes", "spritz": "spritzes", "love-in-a-mist": "love-in-a-mist",
    "coreopsis": "coreopsis",
}  # fmt: skip


@dataclass
class Draft:
    """A bank before it is embedded."""

    names: list[Name] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    name_prompts: list[str] = field(default_factory=list)
    way_prompts: list[str] = field(default_factory=list)
    broad: list[int] = field(default_factory=list)
    _places: dict[tuple[str, str], int] = field(default_factory=dict)

    def listing(self) -> Listing:
        return Listing(groups=tuple(self.groups), names=tuple(self.names), broad=tuple(self.broad))

    def add(self, entry: str, broader: int, group: int) -> int:
        """Its place. A name that is there already stays where it is."""
        name, prompt = read_entry(entry, broader, group)
        if (key := (name.text, prompt)) not in self._places:
            self._places[key] = len(self.names)
            self.names.append(name)
            self.name_prompts.append(prompt)
        return self._places[key]

    def ways(self, prompts: Mapping[str, str]) -> Ways:
        self.way_prompts += prompts.values()
        return Ways(len(self.way_prompts) - len(prompts), tuple(prompts))


def text_of(entry: str) -> str:
    return _parts_of(entry)[1]


def _parts_of(entry: str) -> tuple[str, ...]:
    match = _ENTRY.fullmatch(entry.strip())
    assert match is not None
    return match.groups(default="")


def read_entry(entry: str, broader: int = NOTHING_BROADER, group: int = 0) -> tuple[Name, str]:
    """The name, and its prompt."""
    mark, text, asked, phrase = _parts_of(entry)
    if mark or not text:
        article, plural = "the" if mark == "^" else "", ""
    else:
        article = "an" if text.split()[0] in _SPELLED_OUT else _english().a(text).split()[0]
        plural = _plural_of(text)
    name = Name(text, article, "" if phrase else plural, phrase, broader, group)
    return name, _asking(asked or name.with_article())


def everyday() -> Draft:
    tables: dict[str, Any] = {}
    for path in sorted(_EVERYDAY.glob("*.toml")):
        tables |= tomllib.loads(path.read_text(encoding="utf-8"))
    draft, numbers = Draft(), {key: number for number, key in enumerate(tables)}

    def place_of(key: str | None) -> int:
        """A vague group has none of its own."""
        if key is None:
            return NOTHING_BROADER
        broader = place_of(tables[key].get("broader"))
        return broader if tables[key].get("vague") else draft.add(key, broader, numbers[key])

    places = {key: place_of(key) for key in tables}
    draft.broad = [places[key] for key, table in tables.items() if table.get("broad")]
    for key, table in tables.items():
        draft.groups.append(
            Group(role=table.get("role", "thing"), ways=dict(_ways(draft, key, table)))
        )
        heads: dict[str, int] = {}
        for line in table["names"].strip().splitlines():
            *head, rest = _AFTER_THE_HEAD.split(line, maxsplit=1)
            broader = places[key]
            if head:
                text = text_of(head[0])
                if text not in heads or "[" in head[0]:
                    heads[text] = draft.add(head[0], broader, numbers[key])
                broader = heads[text]
            for entry in filter(str.strip, _BETWEEN_ENTRIES.split(rest)):
                place = draft.add(entry, broader, numbers[key])
                heads.setdefault(draft.names[place].text, place)
    return draft


def _ways(draft: Draft, key: str, table: Mapping[str, Any]) -> Iterator[tuple[Facet, Ways]]:
    """They are asked of the group's own name, since asking them of each would take a million."""
    role = table.get("role", "thing")
    typical = table.get("like") or read_entry(key)[0].with_article()
    noun = re.sub("^an? ", "", typical)
    nothing = {"": _asking(typical)}
    if role in ("thing", "scene"):
        media = {it: f"this is {it.format(typical)}.".lower() for it in _MEDIA}
        yield "medium", draft.ways(nothing | media)
    if role == "thing" and noun != typical:
        several = {"several": _asking(f"several {_plural_of(noun)}")}
        yield "number", draft.ways({"": _asking(f"one {noun}")} | several)
    if table.get("colours"):
        said = _english().a if noun != typical else str
        colours = {it: _asking(said(f"{it} {noun}")) for it in _COLOURS}
        yield "colour", draft.ways(nothing | colours)
    if settings := table.get("settings"):
        yield "setting", draft.ways(nothing | {it: _asking(it.format(typical)) for it in settings})


def _asking(phrase: str) -> str:
    return f"this is a photo of {phrase}.".lower()


def _plural_of(text: str) -> str:
    head, of, rest = text.partition(" of ")
    *before, last = head.split(" ")
    usual = last + "s" if last.isupper() else _english().plural_noun(last)
    plural = _PLURALS.get(last, usual)
    return " ".join([*before, plural]) + of + rest


@cache
def _english() -> Any:
    try:
        import inflect
    except ImportError:
        raise missing_extra("train", "making a bank of names") from None
    return inflect.engine()
