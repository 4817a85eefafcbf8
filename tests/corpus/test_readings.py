"""A file with one reading is read, one with two is asked about, and nothing is dropped unsaid."""

import json
import sys

import openpyxl
import pytest
from layouts import ITEMS, put, put_tar

import cutline
from cutline import CutlineError, ReadOptions
from cutline.corpus.reader import read_corpus

SAID = {"dog": "a dog runs, wet", "bus": "a red bus waits"}
CONTENT = {"dog": ITEMS[0].content, "bus": ITEMS[1].content}


@pytest.fixture
def folder(tmp_path):
    for stem, content in CONTENT.items():
        put(tmp_path / f"{stem}.png", content)
    return tmp_path


def held(data, **options):
    corpus = read_corpus(data, ReadOptions(**options))
    return sorted((it.picture.read_bytes(), it.captions) for it in corpus.examples)


def captions(data, **options):
    corpus = read_corpus(data, ReadOptions(**options), pictures=False)
    return {it.name: it.captions for it in corpus.examples}


EXPECTED = sorted((CONTENT[stem], (text,)) for stem, text in SAID.items())


def each(make):
    return [make(stem, text) for stem, text in SAID.items()]


def lines(make):
    return "\n".join(it if isinstance(it, str) else json.dumps(it) for it in each(make))


def turns(text, who="from", what="value", asker="human", answerer="gpt"):
    return [{who: asker, what: "<image>\nWhat is this?"}, {who: answerer, what: text}]


def task(stem, text):
    def typed(text):
        return [{"from_name": "caption", "type": "textarea", "value": {"text": [text]}}]

    annotations = [{"result": typed("skipped"), "was_cancelled": True}, {"result": typed(text)}]
    data = {"captioning": f"/data/upload/12/0a1b2c3d-{stem}.png"}
    return {"id": 7, "annotations": annotations, "data": data}


def chat(stem, text):
    said = turns([{"type": "text", "text": text}], "role", "content", "user", "assistant")
    return {"messages": said, "images": [f"{stem}.png"]}


FILES = {
    "llava.json": each(lambda s, t: {"id": "1", "image": f"{s}.png", "conversations": turns(t)}),
    "sharegpt.jsonl": lines(chat),
    "sharegpt-lines.json": lines(chat),
    "replies.jsonl": lines(lambda s, t: {"image": f"{s}.png", "prompt": "Say.", "response": t}),
    "prompts.jsonl": lines(lambda s, t: {"image": f"{s}.png", "prompt": t, "seed": 3}),
    "meta_cap.json": {s: {"caption": t, "tags": "x, y"} for s, t in SAID.items()},
    "stems.json": {s: [t] for s, t in SAID.items()},
    "objects.json": {f"{s}.png": {"captions": [t], "width": 3} for s, t in SAID.items()},
    "studio.json": each(task),
    "studio-min.json": each(
        lambda s, t: {"image": f"/data/local-files/?d=my%20set/{s}.png", "id": 1, "caption": t}
    ),
    "textcaps.json": {
        "dataset_name": "x",
        "data": each(
            lambda s, t: {"image_path": f"train/{s}.png", "caption_str": t, "reference_strs": ["x"]}
        ),
    },
    "columns.json": {"image": [f"{s}.png" for s in SAID], "caption": list(SAID.values())},
    "pandas.json": {
        "image": {"0": "dog.png", "1": "bus.png"},
        "caption": dict(zip("01", SAID.values(), strict=True)),
    },
    "other-words.json": each(lambda s, t: {"Bild": f"{s}.png", "Beschreibung": t}),
    "spaces.txt": lines(lambda s, t: f"{s}.png {t}"),
    "spaces.csv": lines(lambda s, t: f"{s}.png {t}"),
    "colons.txt": lines(lambda s, t: f"{s}.png: {t}"),
    "printed-list.jsonl": lines(lambda s, t: {"image": f"{s}.png", "caption": repr([t])}),
    "printed-object.tsv": lines(lambda s, t: f"{s}.png\t{[{'raw': t, 'id': 1}]}"),
    "printed-json.tsv": lines(lambda s, t: f"{s}.png\t{json.dumps({'text': t, 'ok': True})}"),
    "printed-tuple.tsv": lines(lambda s, t: f"{s}.png\t{(t,)}"),
    "tokens.json": each(lambda s, t: {"image": f"{s}.png", "caption": t.split()}),
    "nested-tokens.json": {f"{s}.png": [t.split()] for s, t in SAID.items()},
    "sentences-as-labels.tsv": "file_name\tlabel\n" + lines(lambda s, t: f"{s}.png\t{t}"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_with_one_reading_is_read_by_name_and_in_its_folder(folder, name):
    content = FILES[name]
    path = put(
        folder / name, content if isinstance(content, str) else json.dumps(content, indent=1)
    )
    assert held(path) == held(folder) == EXPECTED
    assert not read_corpus(path).problems


def test_lists_of_short_captions_are_not_taken_for_tokens_and_a_join_is_told(tmp_path):
    apart = {
        "a.png": ["dog", "puppy"],
        "b.png": ["一只狗在跑", "小狗在草地上", "狗在玩耍", "一条黄狗"],
    }
    path = put(tmp_path / "a.json", json.dumps(apart | {"c.png": ["[1]", '["Untitled"] in oil']}))
    assert [len(it) for it in captions(path).values()] == [2, 4, 2]
    assert not read_corpus(path, pictures=False).warnings
    put(
        path,
        json.dumps({"a.png": ["一只", "狗", "在", "跑"], "b.png": "Hund rennt im Gras".split()}),
    )
    assert captions(path) == {"a.png": ("一只狗在跑",), "b.png": ("Hund rennt im Gras",)}
    assert "single words" in read_corpus(path, pictures=False).warnings[0]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"caption": {"en": "a dog", "de": "ein Hund"}}, "an object with the keys en, de"),
        ({"caption": [101, 2023, 102]}, "a list of numbers"),
        ({"caption": "[101, 2023, 102]"}, "a list of numbers"),
        ({"beschreibung": "ein Hund"}, "has no 'caption'"),
    ],
)
def test_what_is_not_understood_is_not_called_empty(tmp_path, record, cause):
    rows = [{"image": "a.png", "caption": "fine"}, {"image": "b.png"} | record]
    (problem,) = read_corpus(put(tmp_path / "a.json", json.dumps(rows)), pictures=False).problems
    assert (problem.kind, cause in problem.cause) == ("malformed row", True)


@pytest.mark.parametrize(
    ("text", "column", "caption"),
    [
        ("file_name,label\na.png,0", "label", "0"),
        ("file_name,label\na.png,golden retriever", "label", "golden retriever"),
        ("a.png,17", "2", "17"),
        ("image,source\na.png,https://example.org/a", "source", "https://example.org/a"),
        ("image,text,answer\na.png,What is it?,a dog", "answer", "a dog"),
        ("image,caption,reference\na.png,a cat,a dog", "reference", "a dog"),
    ],
)
def test_where_no_column_fits_or_two_do_the_flag_is_asked_for(tmp_path, text, column, caption):
    path = put(tmp_path / "a.csv", text)
    with pytest.raises(CutlineError, match="--caption-column"):
        captions(path)
    assert captions(path, caption_column=column) == {"a.png": (caption,)}


def test_numbers_by_picture_are_no_captions(run, folder):
    assert run("inspect", put(folder / "a.json", '{"dog.png": 0, "bus.png": 1}')).refused(
        "--layout"
    )
    put(folder / "a.tsv", lines(lambda stem, text: f"{stem}.png\t{text}"))
    assert held(folder) == EXPECTED


def test_a_column_that_is_passed_over_is_named(tmp_path):
    path = put(tmp_path / "a.csv", "image,description,caption\na.png,a long one,a dog")
    corpus = read_corpus(path, pictures=False)
    assert corpus.examples[0].captions == ("a dog",)
    assert "not from 'description'" in corpus.warnings[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"annotations": [{"image_id": 1, "caption": "a dog"}]}'),
        ("a.json", '{"images": [{"filename": "dog.png", "sentences": [{"raw": "a dog"}]}]}'),
        ("a.json", '{"dog.png": "a dog"}'),
        ("a.json", '{"dog.png": {"caption": "a dog"}}'),
        ("a.json", '{"user": {"post": {"caption": "a dog"}}}'),
        ("a.jsonl", '{"image": "dog.png", "caption": "a dog"}'),
        ("a.csv", "image,caption\ndog.png,a dog"),
        ("a.txt", "dog.png#0\ta dog"),
        ("dog.txt", "a dog"),
    ],
)
@pytest.mark.parametrize("flag", ["--caption-column", "--image-column"])
def test_no_layout_ignores_a_column_flag(run, folder, name, content, flag):
    put(folder / name, content)
    data = folder if name == "dog.txt" else folder / name
    assert run("inspect", data, flag, "german").refused(flag)


def test_a_flag_for_another_of_several_corpora_is_only_reported(folder):
    path = put(folder / "a.txt", "dog.png#0\ta dog")
    corpus = read_corpus(path, ReadOptions(caption_column="german"), among_others=True)
    assert "--caption-column has no use" in corpus.warnings[0]


def test_caption_files_are_sidecars_and_beside_tags_the_flag_chooses(folder):
    for stem, text in SAID.items():
        put(folder / f"{stem}.caption", text)
        put(folder / f"{stem}-masklabel.png", CONTENT[stem])
    assert (held(folder), read_corpus(folder).problems) == (EXPECTED, ())
    put(folder / "dog.txt", "dog, outdoors")
    assert "--caption-column caption" in read_corpus(folder).warnings[0]
    assert held(folder, caption_column="caption") == EXPECTED


def test_sidecars_may_be_kept_apart_and_one_without_a_picture_is_named(folder, tmp_path_factory):
    apart = tmp_path_factory.mktemp("apart")
    for stem, text in SAID.items():
        put(apart / f"{stem}.txt", text)
    assert held(apart, images=folder) == EXPECTED
    for name in ("dog.txt", "gone.txt", "README.txt"):
        put(folder / name, "some words")
    assert read_corpus(folder).warnings == (
        f"{folder / 'gone.txt'}: beside no picture, so not read",
    )
    with pytest.raises(CutlineError, match="--images has no use"):
        held(folder, images=apart)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_is_read_as_its_sheet_of_captions(run, folder, monkeypatch):
    rows = [["My photos"], [], [None, "File Name", "Caption"]]
    rows += each(lambda stem, text: [None, f"{stem}.png", text.replace(" ", "\n", 1)])
    path = workbook(folder / "a.xlsx", Notes=[["made by", "me"]], Photos=[*rows, [None, 7.0, '"x']])
    put(folder / "~$a.xlsx", "Excel's lock")
    assert held(path) == held(folder) == EXPECTED
    assert [str(it) for it in read_corpus(path).problems] == [f"{path}:6: no picture is named 7"]
    assert run("inspect", workbook(path, English=rows, German=rows)).refused("English, German")
    assert run("inspect", put(path, b"PK\3\4")).refused("can't be read as a workbook")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert run("inspect", path).refused('pip install ".[xlsx]"')
    put(folder / "dog.txt", "a dog")
    assert read_corpus(folder).layout == "sidecar"


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize(
    "names", [("a", "b", "c"), ("17", "18", "19"), ("a.cr2", "b.cr2", "c.cr2")]
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_stray_quote_swallows_no_row_whatever_the_names(tmp_path, delimiter, names, order):
    said = dict(zip(names, ('"open sign', "a red bus", 'a ruler marked 12"'), strict=True))
    rows = [("image_id", "caption"), *said.items()]
    path = put(tmp_path / "a.csv", "\n".join(delimiter.join(row[::order]) for row in rows))
    assert captions(path) == {name: (text,) for name, text in said.items()}


@pytest.mark.parametrize("rest", ["running, fast", "wet,cold", "in the rain"])
def test_a_quoted_caption_of_two_lines_stays_whole_under_a_number(tmp_path, rest):
    path = put(tmp_path / "a.csv", f'image_id,caption\n17,"a dog\n{rest}"\n18,a bus')
    assert captions(path) == {"17": (f"a dog {rest}",), "18": ("a bus",)}


@pytest.mark.parametrize("first", ["https://example.org/get?id=1", "raw.cr2", "0017", "cat"])
@pytest.mark.parametrize("above", ["", "My photos\n", "Bild\tText\n"])
def test_first_rows_without_a_known_suffix_are_no_title(folder, first, above):
    rest = lines(lambda stem, text: f"{stem}.png\t{text}")
    corpus = read_corpus(put(folder / "a.tsv", f"{above}{first}\ta cat naps\n{rest}"))
    assert len(corpus.examples) == 2
    assert [it.cause for it in corpus.problems] == [f"no picture is named {first}"]


@pytest.mark.parametrize(
    ("files", "names", "found"),
    [
        (["20/A/1", "20/A/2"], ["19/A/1", "20/A/2"], [None, "20/A/2"]),
        (["20/A/1", "20/A/2"], ["/old/19/A/1", "/old/20/A/2"], [None, "20/A/2"]),
        (["cats/2", "dogs/1"], ["/old/cats/1", "/old/cats/2"], [None, "cats/2"]),
        (["1", "2"], ["/old/cats/1", "/old/dogs/1", "/old/dogs/2"], [None, None, "2"]),
        (["1", "thumbs/2"], ["1", "2"], ["1", None]),
        (["1", "set/2", "set/3"], ["1", "2", "3"], ["1", "set/2", "set/3"]),
        (["cats/1", "dogs/2"], ["1", "2"], ["cats/1", "dogs/2"]),
        (["cats/1", "dogs/1"], ["data/cats/1", "data/dogs/1"], ["cats/1", "dogs/1"]),
        (["new/1", "new/2"], ["/old/1", "/old/2"], ["new/1", "new/2"]),
        (
            ["new/1", "new/2"],
            ["https://a.example/new/1", "https://b.example/2"],
            ["new/1", "new/2"],
        ),
        (["19/A/1", "20/A/1"], ["D:/19/A/1", "D:/20/A/1"], ["19/A/1", "20/A/1"]),
    ],
)
def test_a_namesake_is_taken_only_if_nothing_speaks_against_it(tmp_path, files, names, found):
    for name in files:
        put(tmp_path / f"{name}.png", name)
    corpus = read_corpus(put(tmp_path / "a.csv", "".join(f"{it}.png,x\n" for it in names)))
    pictures = {it.name: it.picture.read_text() for it in corpus.examples}
    assert [pictures.get(f"{name}.png") for name in names] == found
    assert len(corpus.problems) == found.count(None)


def test_a_path_column_tells_rows_of_one_name_apart(tmp_path):
    for year in ("19", "20"):
        put(tmp_path / year / "1.png", year)
    path = put(tmp_path / "a.csv", "file_name,path,text\n1.png,19/1.png,old\n1.png,20/1.png,new")
    assert held(path) == [(b"19", ("old",)), (b"20", ("new",))]
    (tmp_path / "19/1.png").unlink()
    assert held(path) == [(b"20", ("new",))]


def shard(folder, *names):
    """Each member holds its own place in the shard."""
    return put_tar(folder / "a.tar", [(name, b"m%d" % at) for at, name in enumerate(names)])


@pytest.mark.parametrize(
    ("names", "pairs", "problems"),
    [
        (["at 10.15.png", "at 10.15.txt", "at 10.16.png", "at 10.16.txt"], ["01", "23"], 0),
        (
            ["at 10.15.png", "x.png", "at 10.16.png", "at 10.16.txt", "at 10.15.txt"],
            ["04", "23"],
            1,
        ),
        (["at 10.15.png", "at 10.15.txt", "at 10.16.txt", "at 10.17.png"], ["01"], 2),
        (["0.depth.png", "0.jpg", "0.txt"], ["12"], 0),
        (["0.rgb.png", "0.en.txt"], ["01"], 0),
        (["0.jpg", "0.tags.txt", "0.txt"], ["02"], 0),
        (["0.jpg", "0.1.txt", "0.2.txt"], ["012"], 0),
        (["0.jpg", "0.txt", "1.jpg", "1.txt", "0.png", "0.txt"], ["01", "23", "45"], 0),
        (["0.jpg", "0.txt", "0.jpg", "0.txt"], ["01", "23"], 0),
    ],
)
def test_a_shards_text_goes_to_its_own_picture(tmp_path, names, pairs, problems):
    path = shard(tmp_path, *names)
    assert held(path) == [(f"m{it[0]}".encode(), tuple(f"m{at}" for at in it[1:])) for it in pairs]
    assert len(read_corpus(path).problems) == problems


def test_a_shard_with_two_pictures_or_two_texts_a_sample_asks_which(tmp_path):
    path = shard(tmp_path, "0.rgb.png", "0.depth.png", "0.de.txt", "0.en.txt")
    with pytest.raises(CutlineError, match="--image-column"):
        held(path, caption_column="en.txt")
    with pytest.raises(CutlineError, match="--caption-column"):
        held(path, image_column="rgb.png")
    assert held(path, image_column="rgb.png", caption_column="en.txt") == [(b"m0", ("m3",))]
    put_tar(path, [("0.png", b"x"), ("0.json", b'{"caption": "one", "text": "two"}')])
    with pytest.raises(CutlineError, match="--caption-column"):
        held(path)
    assert held(path, caption_column="text") == [(b"x", ("two",))]


def test_inspect_counts_the_pictures_that_have_no_caption(run, folder):
    for name in ("more/cat.png", "dog-masklabel.png", "#recycle/old.png"):
        put(folder / name, CONTENT["dog"])
    path = put(folder / "a.csv", "image,caption\ndog.png,a dog\nbus.png,")
    assert cutline.inspect(path)["uncaptioned"] == [
        str(folder / "bus.png"),
        str(folder / "more/cat.png"),
    ]
    assert (
        "Pictures without a caption: 2" in run("inspect", path, "--report", folder / "a.html").out
    )
    assert "Pictures without a caption: 2" in (folder / "a.html").read_text()


def test_a_picture_in_a_cell_makes_no_long_message(run, folder):
    path = put(folder / "a.tsv", f"image\tcaption\ndata:image/png;base64,{'A' * 90_000}\ta dog")
    ran = run("inspect", path)
    assert (ran.refused("data:image/png"), len(ran.err) < 600) == (True, True)


def test_a_note_that_ends_in_a_line_break_stays_in_its_row(tmp_path):
    text = 'note,image,caption\n"Check this\n",a.png,"A dog, wet."\n,b.png,A cat.\n'
    corpus = read_corpus(put(tmp_path / "a.csv", text), pictures=False)
    assert [(it.name, it.captions) for it in corpus.examples] == [
        ("a.png", ("A dog, wet.",)),
        ("b.png", ("A cat.",)),
    ]
    assert not corpus.problems
