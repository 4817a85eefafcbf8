"""Merging changes no foreign value, as another XML parser than the writer's reads it."""

from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cutline.writers.xmp import XmpSidecars

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
OURS = ("urn:cutline", "}description", "}AltTextAccessibility")

# Pieces of XML as it is written, so that each way of spelling a character comes up.
PIECES = (
    "&#xA; &#x9; &#xD; &#13;&#10; &amp; &lt; ]]&gt; &quot; ' &#x85; &#x2028; é 犬 😀 a 1".split()
)
values = st.lists(st.sampled_from([*PIECES, " ", "\n", "\t", "\r\n"]), max_size=5).map("".join)
texts = values | st.sampled_from(["<![CDATA[<a> & \n]]>", "a<!-- b -->c", '"'])
# `dc` and `cutline` are prefixes of ours, which a stranger may use for something else.
names = st.builds("{}:{}".format, st.sampled_from(["a", "dc", "cutline"]), st.sampled_from("pqrs"))
attributes = st.dictionaries(names, values, max_size=3).map(
    lambda it: "".join(f' {name}="{value}"' for name, value in it.items())
)
contents = st.recursive(
    texts,
    lambda inner: (
        st.lists(inner, max_size=2).map(
            lambda it: f"<R:Bag>{''.join(f'<R:li>{x}</R:li>' for x in it)}</R:Bag>"
        )
        | st.builds(
            '<R:Description{}><a:inner xmlns:a="urn:inner">{}</a:inner></R:Description>'.format,
            attributes,
            inner,
        )
    ),
    max_leaves=3,
)


@st.composite
def packets(draw):
    blocks = ""
    for number in range(draw(st.integers(1, 3))):
        elements = draw(st.dictionaries(names, contents, max_size=2))
        inside = "".join(f"\n<{name}x>{it}</{name}x>" for name, it in elements.items())
        prefixes = f'xmlns:a="urn:a{number}" xmlns:dc="urn:b{number}"'
        prefixes += f' xmlns:cutline="urn:c{number}"'
        blocks += f'<R:Description R:about="" {prefixes}{draw(attributes)}>{inside}</R:Description>'
    rdf = draw(st.sampled_from(["rdf", "r"]))
    whole = f'<R:RDF xmlns:{rdf}="{RDF}">{blocks}</R:RDF>'.replace("R:", f"{rdf}:")
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{whole}</x:xmpmeta>'


def whole(element):
    return element.tag, element.attrib, element.text, [(whole(it), it.tail) for it in element]


def foreign_values(content):
    found = {}
    for block in ElementTree.fromstring(content).find(f"{{{RDF}}}RDF"):
        found |= block.attrib | {element.tag: whole(element) for element in block}
    return {name: it for name, it in found.items() if not any(ours in name for ours in OURS)}


@settings(max_examples=80)
@given(packets(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.text(max_size=9))
def test_merging_changes_no_foreign_value(tmp_path_factory, packet, encoding, caption):
    picture = tmp_path_factory.getbasetemp() / "merged.jpg"
    sidecar, before = picture.with_suffix(".jpg.xmp"), foreign_values(packet.encode(encoding))
    Image.new("RGB", (1, 1)).save(picture, xmp=packet.encode())
    sidecar.unlink(missing_ok=True)
    assert foreign_values(XmpSidecars("model").with_caption(picture, caption)) == before

    Image.new("RGB", (1, 1)).save(picture)
    sidecar.write_bytes(packet.encode(encoding))
    for _ in range(2):
        sidecar.write_bytes(XmpSidecars("model").with_caption(picture, caption))
        assert foreign_values(sidecar.read_bytes()) == before
