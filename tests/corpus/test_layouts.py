import json
import random
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest
from layouts import ITEMS, SAVERS, coco, flickr, karpathy, put, put_tar
from real_data import DATA, needs_real_data

import cutline
from cutline import ReadOptions
from cutline.corpus.reader import read_corpus

PICTURE, OTHER = ITEMS[0].content, ITEMS[1].content


def held(corpus):
    return sorted((it.picture.read_bytes(), it.captions, it.split) for it in corpus.examples)


def captions_of(path, **options):
    return {
        it.name: it.captions
        for it in read_corpus(path, ReadOptions(**options), pictures=False).examples
    }


@pytest.mark.parametrize("name", SAVERS)
def test_sixty_pictures_give_the_same_corpus_in_every_layout_and_spelling(name, tmp_path):
    layout, save = SAVERS[name]
    file = save(tmp_path)
    for data in filter(None, (tmp_path, file)):
        corpus = read_corpus(data)
        assert (corpus.layout, corpus.problems) == (layout, ())
        assert held(corpus) == sorted((it.content, it.captions, it.split) for it in ITEMS)


@pytest.mark.parametrize(
    "name", [name for name, (layout, _) in SAVERS.items() if layout != "sidecar"][::4]
)
def test_references_need_no_pictures(name, tmp_path):
    SAVERS[name][1](tmp_path)
    for path in [*tmp_path.rglob("*.png"), *tmp_path.rglob("*_@_*")]:
        path.unlink()
    assert sorted(captions_of(tmp_path).values()) == sorted(it.captions for it in ITEMS)


def test_flickr8ks_five_stray_lines_are_named_and_cost_nothing(tmp_path):
    token = flickr(tmp_path)
    lines = token.read_text(encoding="utf-8").splitlines()
    lines[10:10] = [f"2258277193_586949ec62.jpg.1#{n}\tPeople waiting" for n in range(5)]
    put(token, "\n".join(lines))
    facts = cutline.inspect(tmp_path)
    assert (facts["images"], facts["captions"]) == (60, 150)
    assert [it["where"] for it in facts["problems"]] == [
        f"{token}:{line}" for line in range(11, 16)
    ]
    assert all("2258277193_586949ec62.jpg.1" in it["cause"] for it in facts["problems"])


def test_ids_keep_their_type_and_karpathys_is_cocoid(tmp_path):
    coco(tmp_path / "numbers")
    coco(tmp_path / "texts", as_id="{}")
    karpathy(tmp_path / "cocoid", "val2014")
    karpathy(tmp_path / "imgid")
    first = [
        read_corpus(tmp_path / it).examples[1].id for it in ("numbers", "texts", "cocoid", "imgid")
    ]
    assert first == [1, "1", 101, ITEMS[1].name]


def test_without_a_split_a_pictures_name_alone_decides(tmp_path):
    names = [f"p{n}.jpg" for n in range(2000)]
    whole = put(tmp_path / "a.csv", "".join(f"{name},x\n" for name in names))
    part = put(
        tmp_path / "b.csv", "".join(f"moved/{name[:-3]}png,x\n" for name in names[::-1][:500])
    )
    ours, theirs = (read_corpus(path, pictures=False) for path in (whole, part))
    assert [it.split for it in ours.examples[::-1][:500]] == [it.split for it in theirs.examples]
    assert ours.split_sizes() == pytest.approx({"train": 1800, "val": 100, "test": 100}, abs=30)


def test_a_translation_borrows_pictures_and_splits_by_flag(run, tmp_path):
    flickr(tmp_path / "en")
    other = put(
        tmp_path / "zh" / "captions.txt", "".join(f"{it.name}#zhc#0 一只狗\n" for it in ITEMS)
    ).parent
    assert run("inspect", other).refused("found none of its 60 pictures", "--images")
    images = ("--images", tmp_path / "en")
    assert run("inspect", other, *images, "--splits", other).refused("--splits")
    facts = json.loads(
        run("inspect", other, *images, "--splits", tmp_path / "en" / "Flickr8k_text", "--json").out
    )
    assert [it["images"] for it in facts["splits"].values()] == [30, 15, 15]


@pytest.mark.parametrize(
    ("content", "flag", "value"),
    [
        (b"image,text,caption\na.png,no,\xd0\xb4\xd0\xb0", "caption_column", "Caption"),
        ("a.png,7,да".encode(), "caption_column", "3"),
        ("a.png, 0, да".encode(), "caption_column", "3"),
        ("image,description,comments\na.png,да,no".encode(), "caption_column", "description"),
        ("image,caption_id,russian\na.png,17,да".encode(), "caption_column", "russian"),
        ("wer,was\na,да".encode(), "image_column", "wer"),
        ('{"file_name": "a.png", "en": "no", "ru": "да"}'.encode(), "caption_column", "ru"),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(run, tmp_path, content, flag, value):
    path = put(tmp_path / ("a.jsonl" if content[:1] == b"{" else "a.csv"), content)
    assert run("inspect", path).refused(path, "--" + flag.replace("_", "-"))
    assert next(iter(captions_of(path, **{flag: value}).values())) == ("да",)


def test_a_split_column_is_never_the_caption_and_an_unknown_split_is_a_problem(run, tmp_path):
    path = put(tmp_path / "a.csv", "image,split\na.png,train")
    assert run("inspect", path).refused("--caption-column")
    corpus = read_corpus(put(path, "image,split,Text\na.png,Dev,x\nb.png,trian,x"), pictures=False)
    assert [it.split for it in corpus.examples] == ["val", "unassigned"]
    assert [it.where for it in corpus.problems] == [f"{path}:3"]


def test_a_folder_with_two_caption_sets_asks_which(run, tmp_path):
    put(tmp_path / "a.png", PICTURE)
    put(tmp_path / "a.txt", "from the sidecar")
    put(tmp_path / "captions.csv", "image,caption\na.png,from the table")
    assert run("inspect", tmp_path).refused("sidecar", "captions.csv", "--layout")
    assert captions_of(tmp_path, layout="sidecar") == {"a.png": ("from the sidecar",)}
    put(tmp_path / "german.csv", "image,caption\na.png,aus der Tabelle")
    assert run("inspect", tmp_path, "--layout", "csv").refused("captions.csv, german.csv")


@pytest.mark.parametrize(
    ("row", "caption"),
    [
        ("a.png,a dog, running", "a dog, running"),
        ('a.png,"a stray quote', '"a stray quote'),
        ('a.png,"two\r\nlines"', "two lines"),
        ('a.png, "padded, quoted" ', "padded, quoted"),
        ("a.png,one\u2028line\x0bstill", "one line still"),
        ("a.png,cafe\u0301", "café"),
        ("a.png,NA", "NA"),
    ],
)
def test_an_awkward_row_is_read_and_spares_the_next(tmp_path, row, caption):
    path = put(tmp_path / "a.csv", f'image,caption\n{row}\nb.png,5 inches"\n')
    assert captions_of(path) == {"a.png": (caption,), "b.png": ('5 inches"',)}


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.csv", "caption,image\nfine,a.png\na dog, running,b.png", 3),
        ("a.jsonl", '{"file_name": "a.png", "text": "fine"}\n\n{"file_name": ', 3),
        ("a.json", '{"annotations": [{"image_id": 1.0, "caption": "fine"}, {}]}', "annotations[1]"),
        ("a.txt", "a.png#0\tfine\na.png#1\t\nnonsense", 3),
    ],
)
def test_a_malformed_row_is_placed_and_the_rest_is_kept(tmp_path, name, text, line):
    corpus = read_corpus(path := put(tmp_path / name, text), pictures=False)
    assert [it.captions for it in corpus.examples] == [("fine",)]
    assert [it.where for it in corpus.problems if it.kind == "malformed row"] == [
        f"{path}:{line}" if isinstance(line, int) else f"{path}, {line}"
    ]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.json", '{"images": [\n{"id": 1},', "a.json:2: not valid JSON"),
        ("a.json", '{"images": ' + "[" * 100_000, "not usable JSON"),
        ("a.json", '{"images": []}', "no list of annotations"),
        ("a.json", '// a comment\n{"a": 1}', "a.json:1: not valid JSON"),
        ("a.csv", "", "the file is empty"),
        ("a.csv", "image,caption\n", "holds no captions"),
        ("a.parquet", "PAR1 cut short", "can't be read as Parquet"),
        ("a.tar", "no tar", "damaged"),
        ("a.docx", "PK", "--layout"),
    ],
    ids=range(9),
)
def test_an_unreadable_file_gets_one_line(run, tmp_path, name, content, said):
    assert run("inspect", put(tmp_path / name, content)).refused(name, said)


def test_two_pictures_share_one_sidecar_and_a_picture_without_one_is_named(tmp_path):
    for name, content in {
        "a.jpg": PICTURE,
        "a.png": OTHER,
        "a.txt": "one\n\ntwo",
        "b.png": OTHER,
    }.items():
        put(tmp_path / name, content)
    assert captions_of(tmp_path) == {"a.jpg": ("one", "two"), "a.png": ("one", "two")}
    assert [it.where for it in read_corpus(tmp_path).problems] == [str(tmp_path / "b.png")]


def test_a_name_never_takes_a_picture_from_another_folder_or_guesses_between_two(tmp_path):
    for name in ("dogs/1.png", "dogs/2.png", "birds/2.png", "dogs/3.PNG"):
        put(tmp_path / name, PICTURE)
    put(tmp_path / "a.csv", "cats/1.png,x\n2.png,x\nC:\\old\\dogs\\2.png,x\n3.png,x")
    corpus = read_corpus(tmp_path)
    assert [it.picture for it in corpus.examples] == [
        tmp_path / "dogs/2.png",
        tmp_path / "dogs/3.PNG",
    ]
    assert ["could be" in it.cause for it in corpus.problems] == [False, True]


def test_a_missing_picture_is_not_replaced_by_another_splits_or_folders(tmp_path):
    for name in ("train/1.png", "2.png"):
        put(tmp_path / name, PICTURE)
    put(tmp_path / "train/metadata.csv", "file_name,text\n1.png,x\ndogs/2.png,x")
    put(tmp_path / "val/metadata.csv", "file_name,text\n1.png,x")
    corpus = read_corpus(tmp_path)
    assert (len(corpus.examples), [it.kind for it in corpus.problems]) == (
        1,
        ["missing picture"] * 2,
    )


def test_photos_of_trains_are_no_split_and_lists_tell_folders_apart(tmp_path):
    path = put(tmp_path / "a.csv", "bus/1.png,x\ncar/1.png,x\ntrain/1.png,x")
    assert not read_corpus(path, pictures=False).own_split
    put(tmp_path / "train.txt", "bus/1.png")
    put(tmp_path / "test.txt", "car/1.png")
    corpus = read_corpus(path, pictures=False)
    assert ([it.split for it in corpus.examples], corpus.problems) == (
        ["train", "test", "unassigned"],
        (),
    )


def test_a_list_in_a_cell_as_numpy_prints_it_and_a_repeated_json_key_lose_nothing(tmp_path):
    table = put(tmp_path / "a.csv", "image,caption\na.png,\"['one' 'two'\n 'three']\"")
    keys = put(tmp_path / "a.json", '{"a.png": ["one", "two"], "a.png": "three"}')
    assert captions_of(table) == captions_of(keys) == {"a.png": ("one", "two", "three")}


def test_parquet_rows_with_one_name_and_two_pictures_stay_apart(tmp_path):
    rows = [
        {"image": {"bytes": it, "path": "1.png"}, "text": text}
        for it, text in ((PICTURE, "a"), (OTHER, "b"), (PICTURE, "c"))
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    assert held(read_corpus(tmp_path)) == sorted(
        [(PICTURE, ("a", "c"), "train"), (OTHER, ("b",), "train")]
    )


def test_parquet_as_datasets_writes_it(tmp_path):
    import datasets

    rows = {
        "image": [{"bytes": it.content, "path": it.name} for it in ITEMS[:3]],
        "caption": [list(it.captions) for it in ITEMS[:3]],
    }
    datasets.Dataset.from_dict(rows).cast_column("image", datasets.Image()).to_parquet(
        tmp_path / "train.parquet"
    )
    assert held(read_corpus(tmp_path / "train.parquet")) == sorted(
        (it.content, it.captions, "train") for it in ITEMS[:3]
    )


def test_a_truncated_shard_keeps_its_whole_samples(tmp_path):
    members = [
        (f"{n}.{suffix}", it) for n in range(4) for suffix, it in (("txt", b"x"), ("png", PICTURE))
    ]
    path = put_tar(tmp_path / "a.tar", members)
    put(path, path.read_bytes()[: path.read_bytes().rindex(PICTURE) + 50])
    facts = cutline.inspect(path)
    assert facts["images"] == 3
    assert {it["kind"] for it in facts["problems"]} == {"malformed row", "broken picture"}


@pytest.mark.parametrize("layout", ["parquet", "tar"])
def test_packed_pictures_are_never_all_in_memory(tmp_path, layout):

    contents = [random.Random(n).randbytes(100_000) for n in range(400)]
    if layout == "tar":
        put_tar(
            tmp_path / "a.tar",
            [
                it
                for n, own in enumerate(contents)
                for it in ((f"{n}.png", own), (f"{n}.txt", b"x"))
            ],
        )
    else:
        rows = [{"image": {"bytes": it, "path": None}, "text": "x"} for it in contents]
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet", write_batch_size=8
        )
    tracemalloc.start()
    before, most = pyarrow.total_allocated_bytes(), 0
    for example, content in zip(read_corpus(tmp_path).examples, contents, strict=True):
        assert example.picture.read_bytes() == content
        most = max(most, pyarrow.total_allocated_bytes() - before)
    most += tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert most < sum(map(len, contents)) / 3


@needs_real_data
@pytest.mark.parametrize("name", ["flickr8k-zh", "flickr8k-ar"])
def test_flickr8ks_translations_are_read_as_they_lie(name):
    corpus = read_corpus(
        DATA / name, ReadOptions(images=DATA / "flickr8k", splits=DATA / "flickr8k")
    )
    assert corpus.split_sizes() == {"train": 6000, "val": 1000, "test": 1000, "unassigned": 91}
