"""Any captions, as Python's own writers save them, are read back as they were."""

import csv
import io
import json
import tarfile
import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st

from cutline.corpus.predictions import read_predictions
from cutline.corpus.reader import read_corpus
from cutline.writers.rows import ROW_FORMATS, Row

SIGNS = st.sampled_from("\"',;|\t\n\\#[]{} ") | st.characters(exclude_categories=["C"])
CAPTION = st.text(SIGNS, max_size=30).map(lambda text: f"a{text}z")
NAME = st.text("ab é犬,;'#", max_size=6).map(lambda stem: f"p{stem}x.jpg")
CORPUS = st.dictionaries(NAME, st.lists(CAPTION, min_size=1, max_size=3), min_size=1, max_size=4)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])


def pairs(corpus):
    return [(name, text) for name, texts in corpus.items() for text in texts]


def table(delimiter):
    def save(corpus):
        writer = csv.writer(text := io.StringIO(), delimiter=delimiter)
        writer.writerows([("image", "caption"), *pairs(corpus)])
        return text.getvalue()

    return save


def lines(corpus):
    records = ({"file_name": name, "text": text} for name, text in pairs(corpus))
    return "\r\n".join(json.dumps(it, ensure_ascii=False) for it in records)


def coco(corpus):
    images = [{"id": name, "file_name": name} for name in corpus]
    said = [{"image_id": name, "caption": text} for name, text in pairs(corpus)]
    return json.dumps({"images": images, "annotations": said})


def karpathy(corpus):
    images = [
        {"filename": name, "sentences": [{"raw": it} for it in corpus[name]]} for name in corpus
    ]
    return json.dumps({"images": images}, indent=1)


def flickr(corpus):
    return "".join(f"{name}#0\t{' '.join(text.splitlines())}\n" for name, text in pairs(corpus))


def assert_holds(path, corpus):
    def tidy(text):
        return " ".join(unicodedata.normalize("NFC", text).split())

    read = read_corpus(path, pictures=False)
    assert not read.problems
    assert {it.name: list(it.captions) for it in read.examples} == {
        name: list(map(tidy, texts)) for name, texts in corpus.items()
    }


@settings(max_examples=300)
@given(
    CORPUS,
    st.sampled_from([*map(table, ",;\t|"), lines, coco, karpathy, flickr, json.dumps]),
    ENCODINGS,
)
def test_a_corpus_comes_back_from_a_file_of_any_layout(tmp_path_factory, corpus, save, encoding):
    (path := tmp_path_factory.getbasetemp() / "captions").write_bytes(save(corpus).encode(encoding))
    assert_holds(path, corpus)


@given(
    CORPUS,
    st.sampled_from(["w", "w:gz"]),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_a_corpus_comes_back_from_a_tar(tmp_path_factory, corpus, mode, form):
    with tarfile.open(path := tmp_path_factory.getbasetemp() / "a.tar", mode, format=form) as tar:
        for name, texts in corpus.items():
            said = json.dumps({"captions": texts}).encode()
            for own, content in {name: name.encode(), name[:-3] + "json": said}.items():
                (member := tarfile.TarInfo(own)).size = len(content)
                tar.addfile(member, io.BytesIO(content))
    assert_holds(path, corpus)
    assert all(it.picture.read_bytes() == it.name.encode() for it in read_corpus(path).examples)


@given(st.dictionaries(NAME, CAPTION, min_size=1), st.sampled_from(["jsonl", "csv", "coco"]))
def test_what_caption_writes_score_reads(tmp_path_factory, said, form):
    rows = (Row(name, text, 0, name) for name, text in said.items())
    path = tmp_path_factory.getbasetemp() / "said"
    path.write_bytes("".join(ROW_FORMATS[form].render(rows)).encode())
    assert dict(read_predictions(path)) == said
