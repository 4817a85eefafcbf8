"""Each parser of ours behind one call, with good inputs for a fuzzer to spoil.

Given any bytes, a parser may give a result or raise a CutlineError. Anything else is a fault.
"""

import gzip
import io
import json
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

from PIL import Image

import cutline
from cutline.corpus.predictions import read_predictions
from cutline.corpus.reader import read_corpus
from cutline.corpus.xmp_packet import XmpPacket
from cutline.events import ignore
from cutline.inference.confidence import Confidence
from cutline.metrics.tokenisers import TOKENISERS
from cutline.model.folder import ModelFolder
from cutline.recipe import load_recipe
from cutline.search.plan import Plan
from cutline.search.rules import Spelling
from cutline.study.design import read_study
from cutline.text.words import as_sentence, join_words, split_words
from cutline.writers.journal import journal_at
from cutline.writers.rows import ROW_FORMATS
from cutline.writers.xmp import XmpSidecars

STORED = Path(__file__).parents[1] / "stored"
PARSERS = {}


def parser(seeds):
    """`seeds` gives the good inputs. Where there are several kinds, a first byte chooses."""

    def register(parse):
        def guarded(content, folder):
            with suppress(cutline.CutlineError):
                return parse(content, folder)

        PARSERS[parse.__name__] = guarded, seeds
        return parse

    return register


def texts(*given):
    return lambda: [it.encode() for it in given]


def chosen(content, options):
    return options[content[0] % len(options) if content else 0], content[1:]


def put(folder, name, content):
    (path := folder / name).write_bytes(content)
    return path


def read_whole(data):
    """As `score` does, and then as `train` does."""
    corpus = read_corpus(data, pictures=False)
    for example in corpus.examples:
        assert all(text.encode() and "\n" not in text for text in example.captions)
    with suppress(cutline.CutlineError):
        for example in read_corpus(data).examples:
            with suppress(OSError):
                example.picture.read_bytes()
    return corpus


@parser(
    lambda: [
        b'Title\r\n\r\nimage;caption;split\r\na.jpg;"a ""dog""\nruns";train\r\nb.jpg;\'=x;val\r\n',
        b"image_name| comment_number| comment\na.jpg| 0| a dog\na.jpg| 1   a cat\n",
        b"file_name,captions,image_id\na.jpg,\"['a dog', 'it\\\\'s']\",7\n",
        b"a.jpg: a dog, wet\nb.jpg a cat\n",
        "a.jpg\tein Hund läuft\nval/b.png\t犬\n".encode("utf-16"),
    ]
)
def tables(content, folder):
    put(folder, "a.jpg", b"")
    return read_whole(put(folder, "captions.csv", content))


@parser(
    texts(
        '{"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1.0, '
        '"caption": "a dog", "is_rejected": false}]}',
        '{"images": [{"filename": "a.jpg", "filepath": "x", "split": "val", "cocoid": 3, '
        '"sentences": [{"raw": "a dog"}, {"tokens": ["a"]}]}]}',
        '{"x": 1, "data": [{"images": ["a.jpg"], "messages": [{"role": "assistant", '
        '"content": [{"text": "a dog"}]}]}]}',
        '[{"data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"}, "annotations": [{"result": '
        '[{"from_name": "caption", "value": {"text": ["a dog"]}}]}]}]',
        '{"a": {"caption": ["a", "dog"], "split": "val"}, "b": {"caption": "[{\'raw\': \'a\'}]"}}',
        '{"image": {"0": "a.jpg"}, "caption": {"0": "a dog"}}',
        '{"user": {"post": {"caption": "a dog \\ud83d\\udc15"}}}',
        '{"a.jpg": ["a dog", {"raw": "\\u72ac"}], "42": "a cat"}',
        '[{"image": "a.jpg", "caption": ["a dog"], "split": "train", "image_id": 3}]',
        '{"file_name": "a.jpg", "text": "a dog"}\n{"file_name": "b\\u0000.jpg", "text": null}\n',
    )
)
def json_layouts(content, folder):
    put(folder, "a.jpg", b"")
    return read_whole(put(folder, "captions.json", content))


@parser(texts("a.jpg#0\ta dog\nb.jpg#zhc#1 犬\n\fa.jpg\n\fb.jpg\r\n"))
def flickr_and_split_lists(content, folder):
    put(folder, "a.jpg", b"")
    parts = [*content.split(b"\f"), b"", b""]
    for name, part in zip(("x.token.txt", "train.txt", "test.txt"), parts, strict=False):
        put(folder, name, part)
    return read_whole(folder / "x.token.txt")


def _tars():
    for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as tar:
            key = "./é/" + "a" * (9 if form == tarfile.USTAR_FORMAT else 120)
            for suffix, content in {"jpg": b"x", "txt": b"a dog", "json": b'{"text": "a"}'}.items():
                (member := tarfile.TarInfo(f"{key}.{suffix}")).size = len(content)
                tar.addfile(member, io.BytesIO(content))
        yield from (bytes([packed]) + file.getvalue()[:6144] for packed in (0, 1))


@parser(lambda: list(_tars()))
def tars(content, folder):
    pack, content = chosen(content, (bytes, gzip.compress))
    blocks = [content[at : at + 512] for at in range(0, len(content), 512)]
    for at, block in enumerate(blocks):  # Or hardly any spoiled header would get past its checksum.
        if block[257:262] == b"ustar":
            total = sum(block[:148]) + 256 + sum(block[156:])
            blocks[at] = block[:148] + b"%06o\0 " % total + block[156:]
    return read_whole(put(folder, "shard.tar", pack(b"".join(blocks))))


@parser(
    texts(
        '[{"image_id": 1, "caption": "a dog"}, {"image_id": "2", "caption": ["a cat"]}]',
        '{"file_name": "a.jpg", "text": "a dog"}\n{"file_name": "b.jpg", "text": ""}\n',
        'file_name,text,score\na.jpg,"a dog, here",-1\n',
        '{"1": "a dog"}',
        "a.jpg\ta dog\n",
    )
)
def predictions(content, folder):
    found = read_predictions(put(folder, "predictions", content))
    assert all(isinstance(it.text, str) and isinstance(it.image, int | str) for it in found)
    return found


@parser(
    texts("A man's $5.50 T-shirt (St. Louis), <b>www.a.com</b> :) can't…", "犬が、走る 🐕 #a कुत्ता")
)
def tokenisers(content, folder):
    text = content.decode(errors="ignore")
    said = [tokenise(text) for tokenise in TOKENISERS.values()]
    assert not any("\n" in it for it in said)
    words = split_words(text)
    assert all(words)
    return as_sentence(join_words(words)), said


def _packets():
    (packet := XmpPacket()).describe("a dog", "a model")
    ours = packet.to_bytes()
    return [ours, ours.replace(b"<rdf:Description", b'<rdf:Description dc:description="mine"')]


@parser(_packets)
def xmp(content, folder):
    Image.new("RGB", (1, 1)).save(picture := folder / "a.jpg", xmp=content[:60_000])
    put(folder, "a.jpg.xmp", content)
    XmpSidecars("a model", refresh=True).wants(picture)
    merged = XmpSidecars("a model", overwrite=True).with_caption(picture, "<a> & b")
    assert XmpPacket(merged).descriptions() == {"<a> & b"}
    return merged


@parser(texts('["/a.jpg", "1:2", "a dog", -1.5, [["a cat", -2.0]], 0.5]\n["/b", "", "x", 0]\n'))
def journals(content, folder):
    header = b'{"format": 1, "job": {}, "kind": "cutline-journal"}\n'
    with journal_at(put(folder, "out.partial", header + content), {}, "out") as journal:
        rows = list(filter(None, map(journal.noted, ("/a.jpg", "/b"))))
    return rows and ["".join(it.render(rows)) for it in ROW_FORMATS.values()]


@parser(
    lambda: [
        b"\0" + (STORED / "0.1/recipe.toml").read_bytes(),
        b"\1" + (STORED / "0.1/study.toml").read_bytes(),
        b'\1seeds = [1, 2]\n[data]\na = {path = "~/a", images = "b"}\n[grid]\nsearch.beam = [1]\n'
        b'[[variants]]\nname = "a"\n[[variants]]\nname = "b"\nfrom = "a"\nset.train.epochs = 1\n',
    ]
)
def recipes_and_studies(content, folder):
    shutil.copy(STORED / "0.1/recipe.toml", folder)
    read, content = chosen(content, (load_recipe, lambda path: read_study(path, {}, {})))
    return read(put(folder, "file.toml", content))


_MODEL_FILES = ("model.json", "vocabulary.json", "confidence.json")


def _unsealed():
    """Format 1 has no checksums, which would stop every spoiled file at the door."""
    files = {name: json.loads((STORED / "0.1/run" / name).read_bytes()) for name in _MODEL_FILES}
    files["model.json"] |= {"format": 1, "checksums": None, "seal": None}
    files["model.json"]["training"]["epochs"][1:] = []
    return [bytes([at]) + json.dumps(it).encode() for at, it in enumerate(files.values())]


@parser(_unsealed)
def model_files(content, folder):
    name, content = chosen(content, _MODEL_FILES)
    if not (model := folder / "model").exists():
        shutil.copytree(STORED / "0.1/run", model)
        put(model, "model.json", _unsealed()[0][1:])
    before = (model / name).read_bytes()
    try:
        put(model, name, content)
        opened = ModelFolder.open(model)
        Plan.settle(opened.manifest.recipe, opened.vocabulary)
        return cutline.info(model), Spelling(opened.vocabulary), Confidence.of(opened)
    finally:
        put(model, name, before)


def _pths():
    import torch

    for is_zip in (True, False):
        weights = {"state_dict": torch.nn.BatchNorm1d(2).state_dict(), "epoch": [1, (2.0,)]}
        torch.save(weights, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
        yield b"\0" + file.getvalue()


@parser(lambda: [*_pths(), b"\x012 2\ndog 1 -2e3\nCat .5 0\n", b"\1dog 1 2\n. . . 3 4\n"])
def weights_and_vectors(content, folder):
    from cutline.networks.backbones import read_tensors
    from cutline.training.vectors import read_vectors

    readers = (read_tensors, lambda path: read_vectors(path, {"dog", "cat"}, ignore))
    read, content = chosen(content, readers)
    return read(put(folder, "file.pth", content))
