"""A change goes into the user's own file, and nothing else in it changes."""

import csv
import io
import json
import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import ITEMS, SAVERS, put
from reviewing import files_in, reviewing

from cutline.corpus.reader import read_corpus
from cutline.writers.verdicts import REVIEW_FILE, Verdicts

PICTURE = ITEMS[0].content
NEW = 'a "red" one; at the café, #2 | €6'


@pytest.fixture
def folder(tmp_path):
    for name in ("a.png", "b.png", "c.png"):
        put(tmp_path / name, PICTURE)
    return tmp_path


def captions_in(folder):
    return {it.name: it.captions for it in read_corpus(folder).examples}


@pytest.mark.parametrize("way", SAVERS)
def test_training_reads_a_correction_in_every_layout_and_undo_restores_every_byte(way, tmp_path):
    SAVERS[way][1](tmp_path)
    before, files = captions_in(tmp_path), files_in(tmp_path)
    with reviewing(tmp_path) as review:
        assert len(review.pictures) == len(ITEMS)
        name, picture = next(it for it in review.pictures.items() if len(it[1]["captions"]) == 3)
        first, _, third = picture["captions"]
        assert review.client.get(f"/pictures/{picture['id']}/small").content[:2] == b"\xff\xd8"
        assert not review.change({name: [first, NEW, third]})
        (tmp_path / REVIEW_FILE).unlink()
        assert captions_in(tmp_path) == before | {name: (before[name][0], NEW, before[name][2])}
        changed = {name for name, _ in files_in(tmp_path).items() - files.items()}
        assert [str(tmp_path / it) for it in changed] == [picture["saved_in"]]
        is_new_file = changed.isdisjoint(files)
        assert any("Corrections go to" in it for it in review.notes) == is_new_file
        assert not review.undo()
    assert files_in(tmp_path) == files


@pytest.mark.parametrize(
    ("name", "encoding", "before", "after"),
    [
        ("x.csv", "utf-8-sig", "Shop;;\r\nsku;Image;alt\r\n007; a.png ;  old \r\n\r\n1e3;b.png;\"b\"\r\n",
         "Shop;;\r\nsku;Image;alt\r\n007; a.png ;  né, 'x' \r\n\r\n1e3;b.png;\"b\"\r\n;c.png;new\r\n"),
        ("x.csv", "utf-16", 'text,image\n"two\nlines",a.png\nb,b.png',
         'text,image\n"né, \'x\'",a.png\nb,b.png\nnew,c.png'),
        ("x.csv", "cp1252", "image,caption\ra.png,a café, unquoted,,\rb.png,crème brûlée\r",
         'image,caption\ra.png,"né, \'x\'",,\rb.png,crème brûlée\rc.png,new\r'),
        ("x.csv", "utf-8", "image,n,caption\na.png\nb.png,2,b\n",
         'image,n,caption\na.png,,"né, \'x\'"\nb.png,2,b\nc.png,,new\n'),
        ("x.txt", "utf-8", "a.png\told\nb.png\tb\n", "a.png\tné, 'x'\nb.png\tb\nc.png\tnew\n"),
        ("x.jsonl", "utf-8", '{ "n":1.50,"text" :"old","file_name":"a.png", "o":{"text":"é"}}\r\nbad\r\n{"file_name":"b.png"}\r\n',
         '{ "n":1.50,"text" :"né, \'x\'","file_name":"a.png", "o":{"text":"é"}}\r\nbad\r\n{"file_name":"b.png"}\r\n{"file_name": "c.png", "text": "new"}\r\n'),
        ("x.jsonl", "utf-8-sig", '{"file_name":"b.png","text":[]}\n{"file_name":"a.png"}',
         '{"file_name":"b.png","text":[]}\n{"file_name":"a.png", "text": "né, \'x\'"}\n{"file_name": "c.png", "text": ["new"]}'),
        ("x.json", "utf-8", '[\n{"image_id": "a.png", "caption": null},\n{"image_id": "b.png", "caption": "b"}\n]\n',
         '[\n{"image_id": "a.png", "caption": "n\\u00e9, \'x\'"},\n{"image_id": "b.png", "caption": "b"},\n{"image_id": "c.png", "caption": "new"}\n]\n'),
    ],
)  # fmt: skip
def test_one_cell_changes_and_a_picture_with_no_row_gets_one(folder, name, encoding, before, after):
    (file := folder / name).write_bytes(before.encode(encoding))
    with reviewing(file) as review:
        assert review.pictures["c.png"]["captions"] == [""]
        assert not review.change({"a.png": " né,\n'x' "})
        assert not review.change({"c.png": "new"})
        assert file.read_bytes() == after.encode(encoding)
        assert not review.undo() + review.undo()
    assert file.read_bytes() == before.encode(encoding)


CELL = st.text(" ,;\"'=\\{}:aé\n", max_size=8)


@given(st.lists(CELL, min_size=4, max_size=4), st.lists(CELL, min_size=1, max_size=3), st.data())
@settings(max_examples=40)
def test_other_parsers_find_the_new_text_and_all_else_as_it_was(
    tmp_path_factory, cells, texts, data
):
    folder = tmp_path_factory.mktemp("table")
    rows = [
        {"note": cells[at], "image": f"{at}.png", "caption": f"x{cells[at + 2]}x", "more": "m"}
        for at in range(2)
    ]
    for row in rows:
        put(folder / row["image"], PICTURE)
    if is_csv := data.draw(st.booleans()):
        quoting = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
        writer = csv.DictWriter(table := io.StringIO(), rows[0], quoting=quoting)
        writer.writeheader()
        writer.writerows(rows)
        file = put(folder / "x.csv", table.getvalue())
    else:
        file = put(folder / "x.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    with reviewing(file) as review:
        for text in texts:
            row = data.draw(st.sampled_from(rows))
            assert not review.change({row["image"]: f"y{text}"})
            row["caption"] = " ".join(f"y{text}".split())
    with file.open(newline="", encoding="utf-8") as opened:
        assert list(csv.DictReader(opened) if is_csv else map(json.loads, opened)) == rows


def test_a_formula_stays_text_and_a_letter_that_the_encoding_lacks_is_refused(folder):
    file = put(folder / "x.csv", "image,caption\na.png,a\nb.png,crème brûlée\n", "cp1252")
    with reviewing(file) as review:
        (failure,) = review.change({"a.png": "=1+1", "b.png": "一个圆"})
        assert "x.csv: its encoding, cp1252, has no “一”" in failure
        assert review.pictures["a.png"]["captions"] == ["=1+1"]
        assert "state" not in review.pictures["b.png"]
    assert file.read_bytes() == "image,caption\na.png,'=1+1\nb.png,crème brûlée\n".encode("cp1252")


def test_sidecars_keep_their_form_and_new_ones_follow_the_others(folder):
    put(folder / "a.caption", " one \r\n\r\ntwo\r\nthree", "utf-16")
    put(folder / "a.tags", "red, round thing ,\n")
    put(folder / "b.jpg", PICTURE)
    before = files_in(folder)
    with reviewing(folder) as review:
        assert review.pictures["a.png"]["keywords"] == ["red", "round thing"]
        assert not review.change({"a.png": ["uno", "", "three"], "b.png": "b", "c.png": "c"})
        written = {"a.caption": " uno \r\n\r\nthree".encode("utf-16"), "b.png.caption": b"b\n"}
        assert files_in(folder) == before | written | {"c.caption": b"c\n"}
        assert not review.undo()
    assert files_in(folder) == before


XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:i="http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/" xmp:Rating="4">
<dc:subject><rdf:Bag><rdf:li>red</rdf:li><rdf:li>a, b</rdf:li></rdf:Bag></dc:subject>
<dc:description><rdf:Alt><rdf:li xml:lang="de">Ein Kreis</rdf:li><rdf:li xml:lang="x-default">old</rdf:li>
<rdf:li xml:lang="en">old</rdf:li></rdf:Alt></dc:description>
<i:AltTextAccessibility><rdf:Alt><rdf:li xml:lang="x-default">Own alt text</rdf:li></rdf:Alt></i:AltTextAccessibility>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


@pytest.mark.skipif(not shutil.which("exiftool"), reason="no ExifTool")
def test_xmp_keeps_other_languages_and_a_persons_own_alt_text_and_training_reads_it(folder):
    put(folder / "a.xmp", XMP)
    put(folder / "c.png.xmp", "<broken")
    subprocess.run(
        ["exiftool", "-q", "-overwrite_original", "-XMP:Description=Inside", "-XMP:Rating=2",
         folder / "b.png"], check=True,
    )  # fmt: skip
    with reviewing(folder) as review:
        a, b, c = review.pictures.values()
        assert (a["captions"], a["keywords"], b["captions"]) == (
            ["old"],
            ["red", "a, b"],
            ["Inside"],
        )
        assert "c.png.xmp: not XMP" in c["fault"]
        assert review.change({"a.png": "<new> & é", "b.png": "B", "c.png": "C"}) == [c["fault"]]
    command = ["exiftool", "-j", "-XMP:all", "-x", "XMPToolkit", "a.xmp", "b.png.xmp"]
    assert json.loads(subprocess.check_output(command, cwd=folder)) == [
        {"SourceFile": "a.xmp", "Rating": 4, "Subject": ["red", "a, b"],
         "Description": "<new> & é", "Description-en": "<new> & é", "Description-de": "Ein Kreis",
         "AltTextAccessibility": "Own alt text"},
        {"SourceFile": "b.png.xmp", "Rating": 2, "Description": "B", "AltTextAccessibility": "B"},
    ]  # fmt: skip
    assert (folder / "c.png.xmp").read_text() == "<broken"
    assert captions_in(folder) == {"a.png": ("<new> & é",), "b.png": ("B",)}


@pytest.mark.parametrize(
    ("name", "form"), [("a.txt", "{}\n"), ("x.csv", "image,caption\nb.png,b\na.png,{}\n")]
)
def test_a_file_that_changed_beneath_it_is_noticed_and_never_overwritten_unseen(folder, name, form):
    file = put(folder / name, form.format("one"))
    with reviewing(folder) as review:
        status = file.stat()
        put(file, form.format("two"))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))  # As on a coarse clock.
        (failure,) = review.change({"a.png": "mine"})
        assert f"changed {name}, which now says “two”" in failure
        assert file.read_text() == form.format("two")
        assert not review.change({"a.png": "mine"})

        put(file, form.format("a third"))
        review.look_at("a.png")
        assert review.pictures["a.png"]["captions"] == ["a third"]
        assert "state" not in review.pictures["a.png"]
        assert "Another program has changed" in review.undo()[0]
        assert file.read_text() == form.format("a third")


def test_another_programs_changes_to_other_rows_and_cells_stay(folder):
    file = put(folder / "x.csv", "image,caption,price\na.png,a,1\nb.png,b,2\n")
    with reviewing(file) as review:
        assert not review.change({"a.png": "mine"})
        put(file, "image,caption,price\nb.png,theirs,2\na.png,mine,9\n")
        assert not review.change({"c.png": "c"}) + review.undo() + review.undo()
        assert file.read_text() == "image,caption,price\nb.png,theirs,2\na.png,a,9\n"
        file.unlink()
        review.look_at()
        assert "x.csv: no such file" in review.notes[-1]
        assert review.change({"a.png": "again"}) == review.notes[-1:]
        assert not file.exists()


def test_a_full_disk_loses_nothing_and_claims_nothing(folder, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    file = put(folder / "x.csv", "image,caption\na.png,a\nb.png,b\n")
    with reviewing(file) as review:
        with monkeypatch.context() as changes:
            changes.setattr(os, "fsync", fail)
            assert review.change({"a.png": "lost"}) == [f"{file}: no space left on device"]
        assert review.pictures["a.png"]["captions"] == ["a"]
        assert not review.change({"b.png": "kept"})
    assert file.read_text() == "image,caption\na.png,a\nb.png,kept\n"
    assert Verdicts().of(folder / "a.png") is None


def test_what_our_outputs_hold_beside_a_caption_is_shown(folder):
    row = {"file_name": "a.png", "text": "one", "confidence": 0.0, "keywords": ["k", "l"]}
    lines = put(folder / "x.jsonl", json.dumps(row | {"alternatives": [{"text": "two"}]}))
    table = (
        "file_name,text,score,confidence,keywords\n" + 'a.png,one,-1,0,"k, l"\na.png,two,-2,0,\n'
    )
    for file in (lines, put(folder / "x.csv", table)):
        with reviewing(file) as review:
            shown = {
                "captions": ["one"],
                "confidence": 0,
                "others": ["two"],
                "keywords": ["k", "l"],
            }
            assert shown.items() <= review.pictures["a.png"].items()


def test_coco_results_find_their_pictures_by_number(tmp_path):
    put(tmp_path / "val" / "COCO_val2014_000000000042.jpg", PICTURE)
    file = put(tmp_path / "results.json", '[{"image_id": 42, "caption": "old"}]')
    with reviewing(file) as review:
        assert not review.change({"42": "new"})
    assert file.read_text() == '[{"image_id": 42, "caption": "new"}]'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "image,caption\na.png,\"['one thing', 'two things']\"\n"),
        ("x.txt", "a.png one thing\na.png two things\n"),
        ("x.jsonl", '{"image": "a.png", "caption": [{"raw": "one thing"}, {"raw": "two things"}]}'),
    ],
)
def test_captions_that_have_no_cell_of_their_own_are_corrected_beside_the_file(
    folder, name, content
):
    file = put(folder / name, content)
    with reviewing(file) as review:
        assert not review.change({"a.png": "a new thing"})
        assert f"Corrections go to {file}.corrections.jsonl" in review.notes[0]
    assert file.read_text() == content
    assert captions_in(file) == {"a.png": ("a new thing", "two things")}
    assert f"{name}.corrections.jsonl" in read_corpus(file).warnings[-1]
