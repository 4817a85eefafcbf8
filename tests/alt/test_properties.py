"""Whatever a page holds, only its alt text changes; and any text arrives as itself."""

import html
import re
from html.parser import HTMLParser

import markdown
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutline.alt.markup import Page

# Each piece has a § where the text belongs, and the address that is to be found there.
HTML = {
    "<img§ src=a.png>": "a.png",
    "<IMG§\n  SRC = 'my photo.png' class=wide\n/>": "my photo.png",
    '<img§ title="1 > 0, <img src=no.png>" src="b&amp;c.png">': "b&c.png",
    '<picture><source srcset="a.webp 2x"><img§ src=dir/a.png></picture>': "dir/a.png",
    '<img src=a.png alt="">': None,
    "<!-- <img src=a.png> -->": None,
    "<script>let a = '<img src=a.png>'</script>": None,
    "<p>caf&eacute; é &amp \t</p>": None,
}
MARKDOWN = {
    "![§](a.png)": "a.png",
    '![§](<img/my photo.png> "A title")': "img/my%20photo.png",
    "text ![§][the one] and\nmore": "my%20photo.png",
    "> - ![§](my%20photo.png)": "my%20photo.png",
    "| a | b |\n|---|---|\n| `![](a.png)` \\| | ![§](b.png) |": "b.png",
    "## ![§](a.png) ##": "a.png",
    "A stray ` and <img§ src='a b.png'>": "a b.png",
    "<p align=center>\n\t<img§ src=a.png>\n</p>": "a.png",
    "![theirs](a.png) é  ": None,
    "```md\n![](a.png)\n```": None,
    "text\n\n    ![](a.png)": None,
    "<!-- ![](a.png) -->": None,
}
ENDINGS = st.sampled_from(["\n", "\r\n", "\r"])
ENCODINGS = st.sampled_from(
    [
        ("", "utf-8"),
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("", "cp1252"),
    ]
)
CAPTIONS = st.text("ab é红🙂\n\\[]()<>&\"'`*_|~{}%$!#;=", min_size=1).filter(str.strip)


@pytest.mark.parametrize("pieces", [HTML, MARKDOWN], ids=["html", "markdown"])
@given(data=st.data(), encoding=ENCODINGS, last=st.sampled_from(["", "\n"]))
def test_no_other_byte_changes(pieces, data, encoding, last):
    chosen = data.draw(st.lists(st.sampled_from(list(pieces)), max_size=8))
    text = "\n\n".join([*chosen, "[The  One]: <my photo.png>"]) + last
    mark, name = encoding
    text = mark + text.replace("\n", data.draw(ENDINGS))
    page = Page(text.replace("§", "").encode(name), pieces is MARKDOWN)
    assert [gap.addresses[0] for gap in page.gaps] == [pieces[it] for it in chosen if pieces[it]]
    expected = re.sub("(?i)(?<=img)§", ' alt="Text"', text).replace("§", "Text").encode(name)
    assert page.filled(dict.fromkeys(page.gaps, "Text")) == expected
    assert Page(expected, pieces is MARKDOWN).gaps == []


@given(st.binary(), st.binary())
def test_bytes_that_are_no_text_are_kept(before, after):
    page = Page(b"<img src=a.png>" + before + b"<img src=b.png>" + after, is_markdown=False)
    filled = page.filled(dict.fromkeys(page.gaps, "Text"))
    assert filled.replace(b' alt="Text"', b"") == page.content


class Alts(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.found += [value for name, value in attrs if name == "alt"]


@given(CAPTIONS)
def test_another_renderer_reads_any_caption_back(caption):
    source = "| a |\n|---|\n| ![](a.png) <img src=b.png> |\n\nA stray ` ![](c.png)\n"
    page = Page(source.encode(), is_markdown=True)
    filled = page.filled(dict.fromkeys(page.gaps, caption)).decode()
    assert not {"{", "}"} & {*filled}, "a site generator would take it for a template"
    rendered = markdown.markdown(filled, extensions=["tables"])
    assert Alts(rendered).found == [" ".join(caption.split())] * 3


@pytest.mark.parametrize(
    ("head", "encoding", "is_literal"),
    [
        ("<meta charset=utf-8>", "utf-8", True),
        ("é", "utf-8", True),
        ("", "ascii", False),
        ('<meta content="text/html; charset=Shift_JIS">表', "shift_jis", False),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>é', "latin-1", False),
        ("<meta charset=nonsense>é", "utf-8", False),
    ],
)
def test_letters_become_references_unless_the_page_is_unicode(head, encoding, is_literal):
    page = Page(f"{head}<img src=a.png>".encode(encoding), is_markdown=False)
    filled = page.filled({page.gaps[0]: "é红"}).decode(encoding)
    assert html.unescape(filled) == f'{head}<img alt="é红" src=a.png>'
    assert ("红" in filled) == is_literal
