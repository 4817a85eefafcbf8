"""Reading and changing the descriptions in an XMP packet, leaving the rest of it as it is."""

import re
from collections.abc import Iterator
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from cutline.limits import MAX_NESTING

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_XMLNS = "http://www.w3.org/2000/xmlns/"
_DC = "http://purl.org/dc/elements/1.1/"
_IPTC = "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/"
_OURS = "urn:cutline:xmp:1#"  # The 1 is this mark's format.
_PREFIXES = {_DC: "dc", _IPTC: "Iptc4xmpCore", _OURS: "cutline", RDF: "rdf"}

Property = tuple[str, str]
_WRITTEN = ((_DC, "description"), (_IPTC, "AltTextAccessibility"))
# Programs show this as the description when the first is absent.
_ALSO_READ = (("http://ns.adobe.com/tiff/1.0/", "ImageDescription"),)
_MODEL, _TEXT = (_OURS, "Model"), (_OURS, "Text")

_EMPTY = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{RDF}">\n </rdf:RDF>\n</x:xmpmeta>'
    '<?xpacket end="w"?>'
)
_NOT_IN_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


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

    def descriptions(self) -> set[str]:
        """Every description and alt text, in any language."""
        return {text for name in (*_WRITTEN, *_ALSO_READ) for text in self._values(name)}

    def others_descriptions(self) -> set[str]:
        """Those that cutline didn't write, or that someone has edited since."""
        return self.descriptions() - set(self._values(_TEXT))

    def describe(self, text: str, model: str, replace_others: bool) -> None:
        text, model = (_NOT_IN_XML.sub(" ", it).strip() for it in (text, model))
        stale = (*_WRITTEN, _MODEL, _TEXT, *(_ALSO_READ if replace_others else ()))
        blocks = list(self._blocks())
        for block in blocks:
            self._remove(block, stale)

        # A block of its own, so that its prefixes can't clash with the packet's.
        block = self._element((RDF, "Description"), self._rdf, depth=2)
        about = next((it.getAttributeNS(RDF, "about") for it in blocks), "")
        block.setAttributeNS(RDF, "rdf:about", about)
        for namespace, prefix in _PREFIXES.items():
            if namespace != RDF or self._rdf.prefix != prefix:
                block.setAttributeNS(_XMLNS, f"xmlns:{prefix}", namespace)
        for name in _WRITTEN:
            languages = self._element((RDF, "Alt"), self._element(name, block, depth=3))
            item = self._element((RDF, "li"), languages, text=text)
            item.setAttribute("xml:lang", "x-default")
        self._element(_MODEL, block, depth=3, text=model)
        self._element(_TEXT, block, depth=3, text=text)
        block.appendChild(self._document.createTextNode("\n  "))
        self._rdf.appendChild(self._document.createTextNode("\n "))

    def to_bytes(self) -> bytes:
        return "".join(node.toxml() + "\n" for node in self._document.childNodes).encode("utf-8")

    def _blocks(self) -> Iterator[minidom.Element]:
        """The top-level ones only: a face's region, say, has a description of its own."""
        return (node for node in self._rdf.childNodes if isinstance(node, minidom.Element))

    def _values(self, name: Property) -> Iterator[str]:
        for block in self._blocks():
            texts = [block.getAttributeNS(*name)]
            for element in _children(block, name):
                holders = element.getElementsByTagNameNS(RDF, "li") or [element]
                texts += map(_text_of, holders)
            yield from filter(None, map(str.strip, texts))

    def _remove(self, block: minidom.Element, names: tuple[Property, ...]) -> None:
        for name in names:
            if block.hasAttributeNS(*name):
                block.removeAttributeNS(*name)
            for element in _children(block, name):
                block.removeChild(element)
        said = [it for it in block.attributes.values() if it.namespaceURI not in (_XMLNS, RDF)]
        is_ours = _OURS in (it.value for it in block.attributes.values())
        if is_ours and not said and not block.getElementsByTagName("*"):
            self._rdf.removeChild(block)

    def _element(
        self, name: Property, parent: minidom.Element, depth: int = 0, text: str = ""
    ) -> minidom.Element:
        element = self._document.createElementNS(name[0], f"{_PREFIXES[name[0]]}:{name[1]}")
        if text:
            element.appendChild(self._document.createTextNode(text))
        if depth:
            while isinstance(last := parent.lastChild, minidom.Text) and not last.data.strip():
                parent.removeChild(last)
            parent.appendChild(self._document.createTextNode("\n" + " " * depth))
        parent.appendChild(element)
        return element


def _check_depth(document: minidom.Document) -> None:
    level: list[Any] = [document]
    for _ in range(MAX_NESTING + 2):
        level = [child for node in level for child in node.childNodes]
    if level:
        raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING} levels")


def _children(block: minidom.Element, name: Property) -> list[minidom.Element]:
    elements = (node for node in block.childNodes if isinstance(node, minidom.Element))
    return [node for node in elements if (node.namespaceURI, node.localName) == name]


def _text_of(node: minidom.Element) -> str:
    return "".join(
        child.data if isinstance(child, minidom.Text) else _text_of(child)
        for child in node.childNodes
        if isinstance(child, minidom.Text | minidom.Element)
    )
