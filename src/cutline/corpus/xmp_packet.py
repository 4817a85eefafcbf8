"""Reading and changing an XMP packet's properties, leaving the rest of it as it is."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from cutline.corpus.boilerplate import written_by_a_person
from cutline.limits import MAX_NESTING

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
DC = "http://purl.org/dc/elements/1.1/"
EXIF = "http://ns.adobe.com/exif/1.0/"
IPTC = "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/"
LIGHTROOM = "http://ns.adobe.com/lightroom/1.0/"
PHOTOSHOP = "http://ns.adobe.com/photoshop/1.0/"
TIFF = "http://ns.adobe.com/tiff/1.0/"
XMP = "http://ns.adobe.com/xap/1.0/"
_XML, _XMLNS = "http://www.w3.org/XML/1998/namespace", "http://www.w3.org/2000/xmlns/"
_OURS = "urn:cutline:xmp:1#"  # The 1 is this mark's format.
_OUR_KEYWORDS = "urn:cutline:keywords:1#"  # A mark of their own, since they outlive a caption.
_PREFIXES = {
    RDF: "rdf", DC: "dc", IPTC: "Iptc4xmpCore", LIGHTROOM: "lr", PHOTOSHOP: "photoshop",
    TIFF: "tiff", XMP: "xmp", _OURS: "cutline", _OUR_KEYWORDS: "cutlineKeywords",
}  # fmt: skip

Property = tuple[str, str]
_DESCRIPTION, _ALT_TEXT = (DC, "description"), (IPTC, "AltTextAccessibility")
_IMAGE_DESCRIPTION = (TIFF, "ImageDescription")
_DESCRIPTIONS = (_DESCRIPTION, _ALT_TEXT, _IMAGE_DESCRIPTION)
_MODEL, _TEXT = (_OURS, "Model"), (_OURS, "Text")
KEYWORDS, KEYWORD_PATHS = (DC, "subject"), (LIGHTROOM, "hierarchicalSubject")
_KEYWORD_MODEL, _ADDED, _REJECTED = (
    (_OUR_KEYWORDS, "Model"),
    (_OUR_KEYWORDS, "Added"),
    (_OUR_KEYWORDS, "Rejected"),
)
_CONTAINERS = {
    **dict.fromkeys((*_DESCRIPTIONS, (DC, "title"), (DC, "rights")), "Alt"),
    (DC, "creator"): "Seq",
    **dict.fromkeys((KEYWORDS, KEYWORD_PATHS, _ADDED, _REJECTED), "Bag"),
    (PHOTOSHOP, "SupplementalCategories"): "Bag",
}
WRITTEN = (
    *_DESCRIPTIONS,
    _MODEL,
    _TEXT,
    KEYWORDS,
    KEYWORD_PATHS,
    _KEYWORD_MODEL,
    _ADDED,
    _REJECTED,
)
"""All that `describe` and `put_keywords` may change."""
_LONGEST_ALT_TEXT = 250  # By IPTC's standard.

_EMPTY = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{RDF}">\n </rdf:RDF>\n</x:xmpmeta>'
    '<?xpacket end="w"?>'
)
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# A parser turns a bare carriage return into a line feed, and in an attribute all three into spaces.
_IN_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#xD;"})
_IN_ATTRIBUTE = _IN_TEXT | str.maketrans({'"': "&quot;", "\n": "&#xA;", "\t": "&#x9;"})


class XmpPacket:
    def __init__(self, content: bytes = b"") -> None:
        """Raises ValueError if the content is no XMP."""
        if b"<!DOCTYPE" in content.replace(b"\0", b""):
            raise ValueError("it has a DOCTYPE, which XMP forbids")
        wide = b"\0" in content[:4]  # UTF-16, where a zero at the end is no padding.
        trimmed = content if wide else content.strip(b"\0 \t\r\n")
        try:
            self._document = minidom.parseString(trimmed or _EMPTY.encode())
            _check_depth(self._document)
            roots = self._document.getElementsByTagNameNS(RDF, "RDF")
        except (ExpatError, LookupError) as error:
            raise ValueError(str(error)) from error
        if not roots:
            raise ValueError("it has no rdf:RDF")
        self._rdf = roots[0]

    def values(self, name: Property) -> list[str]:
        """Those that aren't blank, in any language."""
        texts = []
        for block in self._blocks():
            texts.append(block.getAttributeNS(*name))
            for element in _children(block, name):
                texts += map(_text_of, element.getElementsByTagNameNS(RDF, "li") or [element])
        return [text.strip() for text in texts if text.strip()]

    def descriptions(self) -> set[str]:
        """Every description and alt text."""
        return {text for name in _DESCRIPTIONS for text in self.values(name)}

    def caption(self) -> str:
        """The description that programs show, in the default language. Boilerplate is none."""
        texts = (self._default(name) for name in _DESCRIPTIONS)
        return next(filter(written_by_a_person, texts), "")

    def has_description(self) -> bool:
        """Even an empty one, which says that a person wants none."""
        return any(_DESCRIPTION in _properties(block) for block in self._blocks())

    def others_descriptions(self) -> set[str]:
        """Those that cutline didn't write, or that someone has edited since."""
        ours = self.values(_TEXT)
        return self.descriptions() - {*ours, *map(_as_alt_text, ours)}

    def comments(self) -> set[str]:
        """Programs show one in place of a description. digiKam copies each description to one."""
        return set(self.values((EXIF, "UserComment"))) - set(self.values(_TEXT))

    def holds_only_captions(self) -> bool:
        """Nothing at all, or only what `describe` wrote."""
        names = {name for block in self._blocks() for name in _properties(block)}
        return not names or (_TEXT in names and names <= {*_DESCRIPTIONS, _MODEL, _TEXT})

    def describe(self, text: str, model: str, hides_exif: bool = False) -> None:
        """Replace every description. `hides_exif` if the picture's EXIF has one of its own.

        Immich shows `ImageDescription` first. It is written only over another, since it would also
        hide a correction from a program that changes `dc:description` alone.
        """
        text, model = (_NOT_IN_XML.sub(" ", it).strip() for it in (text, model))
        said = {_DESCRIPTION: text, _ALT_TEXT: _as_alt_text(text)}
        if hides_exif or self.values(_IMAGE_DESCRIPTION):
            said[_IMAGE_DESCRIPTION] = text
        self._remove((*_DESCRIPTIONS, _MODEL, _TEXT))
        block = self._new_block()
        for name, value in (said | {_MODEL: model, _TEXT: text}).items():
            self._put(block, name, [value])

    def correct(self, text: str, hides_exif: bool = False) -> None:
        """A person's text for the caption and its copies. Other languages and wordings stay."""
        text, own = _NOT_IN_XML.sub(" ", text).strip(), self.values(_TEXT)
        stale = {it for old in (self.caption(), *own) for it in (old, _as_alt_text(old))}
        said = {_DESCRIPTION: text, _ALT_TEXT: _as_alt_text(text), _IMAGE_DESCRIPTION: text}
        for name, value in said.items():
            items = [it for block in self._blocks() for it in _items_of(block, name)]
            for item in items:
                old = _text_of(item).strip()
                if (old and old in stale) or (
                    item is _default_of(items) and not written_by_a_person(old)
                ):
                    for child in list(item.childNodes):
                        item.removeChild(child)
                    item.appendChild(self._document.createTextNode(value))
            old = self._default(name)
            is_wanted = name != _IMAGE_DESCRIPTION or hides_exif or old
            if not items and is_wanted and (old in stale or not written_by_a_person(old)):
                self._remove([name])
                self._put(self._new_block(), name, [value])
        self._remove((_MODEL, _TEXT))

    def keep_description(self, text: str) -> None:
        """A person's, from the picture, which a sidecar without one would hide."""
        if not self.has_description():
            self.add(_DESCRIPTION, [text])

    def has_our_keywords(self) -> bool:
        """Even if they came to none, or a person has deleted them all."""
        return bool(self.values(_KEYWORD_MODEL))

    def put_keywords(self, keywords: Iterable[str], model: str) -> None:
        """Add them to a person's, in place of our earlier ones. What a person deleted stays out."""
        held, paths = self.values(KEYWORDS), self.values(KEYWORD_PATHS)
        filed = {level for path in paths if "|" in path for level in path.split("|")}
        ours = set(self.values(_ADDED)) - filed  # One that was moved into a hierarchy is theirs.
        rejected = [*self.values(_REJECTED), *(it for it in self.values(_ADDED) if it not in held)]
        taken = {it.casefold() for it in ({*held, *paths} - ours) | filed | set(rejected)}
        # A bar would start a level of a path.
        cleaned = (" ".join(_NOT_IN_XML.sub(" ", it).replace("|", " ").split()) for it in keywords)
        added = [it for it in dict.fromkeys(cleaned) if it and it.casefold() not in taken]
        lists = {KEYWORDS: [it for it in held if it not in ours] + added}
        if paths:  # Then darktable reads only these.
            lists[KEYWORD_PATHS] = [it for it in paths if it not in ours] + added
        lists |= {_KEYWORD_MODEL: [_NOT_IN_XML.sub(" ", model)], _ADDED: added, _REJECTED: rejected}
        self._remove(lists)
        block = self._new_block()
        for name, values in lists.items():
            if values:
                self._put(block, name, values)

    def toolkit(self) -> str:
        """The library that wrote it."""
        root = self._document.documentElement
        return root.getAttributeNS("adobe:ns:meta/", "xmptk") if root else ""

    def add(self, name: Property, values: Iterable[str]) -> None:
        """A list gains those that it lacks. Any other property must have no value yet."""
        held = self.values(name)
        cleaned = (_NOT_IN_XML.sub(" ", it).strip() for it in values)
        if new := [it for it in dict.fromkeys(cleaned) if it and it not in held]:
            self._remove([name])
            self._put(self._new_block(), name, held + new)

    def adopt(
        self, other: "XmpPacket", is_wanted: Callable[[Property], bool] = lambda name: True
    ) -> None:
        """Copy the properties that this packet lacks.

        Not a malformed or repeated one, for which Exiv2 would refuse the whole packet.
        """
        held = {name for block in self._blocks() for name in _properties(block)}
        for original in other._blocks():
            block = self._document.importNode(original, True)
            nodes: list[Any] = [*block.attributes.values(), *_elements(block)]
            for node in nodes:
                name = (node.namespaceURI, node.localName)
                if isinstance(node, minidom.Attr) and name[0] in (RDF, _XML, _XMLNS):
                    continue
                if name not in held and _is_well_formed(node) and is_wanted(name):
                    held.add(name)
                elif isinstance(node, minidom.Attr):
                    block.removeAttributeNode(node)
                else:
                    block.removeChild(node)
            if _properties(block):
                self._redeclare(block, original)
                self._append(block)

    def to_bytes(self) -> bytes:
        return "".join(_xml_of(node) + "\n" for node in self._document.childNodes).encode("utf-8")

    def _blocks(self) -> list[minidom.Element]:
        """The top-level ones only: a face's region, say, has a description of its own."""
        return list(_elements(self._rdf))

    def _default(self, name: Property) -> str:
        items = [it for block in self._blocks() for it in _items_of(block, name)]
        return _text_of(_default_of(items)).strip() if items else next(iter(self.values(name)), "")

    def _remove(self, names: Iterable[Property]) -> None:
        for block in self._blocks():
            if present := set(names) & set(_properties(block)):
                for name in present:
                    _remove_from(block, name)
                is_ours = any(
                    it.value in (_OURS, _OUR_KEYWORDS) for it in block.attributes.values()
                )
                has_more = block.getAttributeNS(RDF, "about") or any(
                    not isinstance(node, minidom.Text) for node in block.childNodes
                )
                if not _properties(block) and (is_ours or not has_more):
                    self._rdf.removeChild(block)

    def _new_block(self) -> minidom.Element:
        """One of its own, so that our prefixes can't clash with the packet's."""
        self._append(block := self._element((RDF, "Description")))
        block.appendChild(self._document.createTextNode("\n  "))
        return block

    def _append(self, block: minidom.Element) -> None:
        """Every block must be about the same thing."""
        about = next((it.getAttributeNS(RDF, "about") for it in self._blocks()), "")
        self._declare(block, "rdf", RDF)
        block.setAttributeNS(RDF, "rdf:about", about)
        self._indented(self._rdf, block, depth=2)

    def _redeclare(self, block: minidom.Element, original: Any) -> None:
        """The prefixes that a copy uses, and no others, as they were declared on it or above it."""
        elements = (block, *block.getElementsByTagName("*"))
        used = {node.prefix for it in elements for node in (it, *it.attributes.values())}
        for attribute in list(block.attributes.values()):
            if attribute.namespaceURI == _XMLNS:
                block.removeAttributeNode(attribute)
        while isinstance(original, minidom.Element):
            for attribute in original.attributes.values():
                prefix = attribute.name.partition(":")[2] or None
                if attribute.namespaceURI == _XMLNS and prefix in used:
                    self._declare(block, prefix, attribute.value)
            original = original.parentNode

    def _declare(self, block: minidom.Element, prefix: str | None, namespace: str) -> None:
        name = f"xmlns:{prefix}" if prefix else "xmlns"
        is_known = (prefix, namespace) == (self._rdf.prefix, RDF)
        if not is_known and not block.hasAttribute(name):
            block.setAttributeNS(_XMLNS, name, namespace)

    def _put(self, block: minidom.Element, name: Property, values: list[str]) -> None:
        self._declare(block, _PREFIXES[name[0]], name[0])
        kind = _CONTAINERS.get(name)
        self._indented(block, element := self._element(name, "" if kind else values[0]), depth=3)
        if kind:
            element.appendChild(container := self._element((RDF, kind)))
            for value in values[:1] if kind == "Alt" else values:
                container.appendChild(item := self._element((RDF, "li"), value))
                if kind == "Alt":
                    item.setAttribute("xml:lang", "x-default")

    def _element(self, name: Property, text: str = "") -> minidom.Element:
        element = self._document.createElementNS(name[0], prefixed(name))
        if text:
            element.appendChild(self._document.createTextNode(text))
        return element

    def _indented(self, parent: minidom.Element, child: minidom.Element, depth: int) -> None:
        while isinstance(last := parent.lastChild, minidom.Text) and not last.data.strip():
            parent.removeChild(last)
        parent.appendChild(self._document.createTextNode("\n" + " " * depth))
        parent.appendChild(child)
        parent.appendChild(self._document.createTextNode("\n" + " " * (depth - 1)))


def prefixed(name: Property) -> str:
    return f"{_PREFIXES[name[0]]}:{name[1]}"


def _as_alt_text(text: str) -> str:
    if len(text) <= _LONGEST_ALT_TEXT:
        return text
    start = text[:_LONGEST_ALT_TEXT]
    whole_words = start.rpartition(" ")[0]  # Some scripts have no spaces.
    return (whole_words if len(whole_words) > _LONGEST_ALT_TEXT / 2 else start[:-1]) + "…"


def _xml_of(node: Any) -> str:
    """Before Python 3.13, minidom writes line breaks and tabs so that they are read as others."""
    if node.nodeType == node.TEXT_NODE:
        return str(node.data.translate(_IN_TEXT))
    if node.nodeType != node.ELEMENT_NODE:
        return str(node.toxml())
    attributes = (
        f' {name}="{it.translate(_IN_ATTRIBUTE)}"' for name, it in node.attributes.items()
    )
    start, inside = node.tagName + "".join(attributes), "".join(map(_xml_of, node.childNodes))
    return f"<{start}>{inside}</{node.tagName}>" if inside else f"<{start}/>"


def _check_depth(document: minidom.Document) -> None:
    level: list[Any] = [document]
    for _ in range(MAX_NESTING + 2):
        level = [child for node in level for child in node.childNodes]
    if level:
        raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING} levels")


def _elements(parent: minidom.Element) -> Iterator[minidom.Element]:
    return (node for node in parent.childNodes if isinstance(node, minidom.Element))


def _properties(block: minidom.Element) -> list[Property]:
    nodes: list[Any] = [*block.attributes.values(), *_elements(block)]
    names = ((node.namespaceURI, node.localName) for node in nodes)
    return [name for name in names if name[0] not in (None, RDF, _XML, _XMLNS)]


def _is_well_formed(node: Any) -> bool:
    """Every name has a namespace, and each element holds text or else fields, none twice."""
    if isinstance(node, minidom.Attr):
        return node.namespaceURI is not None
    inside, fields = list(_elements(node)), _properties(node)
    has_text = any(isinstance(it, minidom.Text) and it.data.strip() for it in node.childNodes)
    return (
        node.namespaceURI is not None
        and not (inside and has_text)
        and len(fields) == len(set(fields))
        and all(map(_is_well_formed, [*node.attributes.values(), *inside]))
    )


def _items_of(block: minidom.Element, name: Property) -> list[minidom.Element]:
    return [it for held in _children(block, name) for it in held.getElementsByTagNameNS(RDF, "li")]


def _default_of(items: list[minidom.Element]) -> minidom.Element:
    return next((it for it in items if it.getAttribute("xml:lang") == "x-default"), items[0])


def _children(block: minidom.Element, name: Property) -> list[minidom.Element]:
    return [node for node in _elements(block) if (node.namespaceURI, node.localName) == name]


def _remove_from(block: minidom.Element, name: Property) -> None:
    if block.hasAttributeNS(*name):
        block.removeAttributeNS(*name)
    for element in _children(block, name):
        block.removeChild(element)


def _text_of(node: minidom.Element) -> str:
    return "".join(
        child.data if isinstance(child, minidom.Text) else _text_of(child)
        for child in node.childNodes
        if isinstance(child, minidom.Text | minidom.Element)
    )
