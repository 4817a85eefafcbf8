"""One set of captioned pictures, and a way to save it in each layout and spelling."""

import csv
import io
import json
import random
import tarfile
import unicodedata
from typing import NamedTuple

import pyarrow
import pyarrow.parquet
from drawing import COLOURS, SHAPES, draw


class Item(NamedTuple):
    name: str
    content: bytes
    captions: tuple[str, ...]
    split: str


def _items():
    rng = random.Random(0)
    stems = ["with space", "no#1", "a,b", "it's", "café", "b;c"]
    texts = ['a "{}" one, at the café; it\'s #1 | €5', '"{}" is on the sign', "just {}", "{}"]
    for number in range(60):
        file = io.BytesIO()
        draw(colour := list(COLOURS)[number % 3], SHAPES[number // 20], rng).save(file, "PNG")
        captions = tuple(text.format(f"{colour} {number}") for text in texts[: 1 + number % 4])
        stem = stems[number] if number < len(stems) else f"p{number}"
        yield Item(
            f"{stem}.png",
            file.getvalue(),
            captions,
            ("train", "train", "val", "test")[number // 3 % 4],
        )


ITEMS = list(_items())
BY_SPLIT = {split: [it for it in ITEMS if it.split == split] for split in ("train", "val", "test")}
SAVERS = {}


def saver(layout, *spellings):
    def register(save):
        for spelling in spellings or [{}]:
            label = "-".join([save.__name__, *(f"{key}={it!r}" for key, it in spelling.items())])
            SAVERS[label] = layout, lambda folder, spelling=spelling: save(folder, **spelling)
        return save

    return register


def put(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def put_pictures(folder, items=ITEMS, form="NFC"):
    for it in items:
        put(folder / unicodedata.normalize(form, it.name), it.content)


def put_split_lists(folder):
    for split, word in {"train": "train", "val": "dev", "test": "test"}.items():
        put(
            folder / f"Flickr_8k.{word}Images.txt",
            "".join(f"{it.name}\n" for it in BY_SPLIT[split]),
        )


def table(rows, between="", **dialect):
    text = io.StringIO()
    for row in rows:
        csv.writer(text, **dialect).writerow(row)
        text.write(between)
    return text.getvalue()


@saver("flickr", {}, {"mark": "#zhc#{} "}, {"ending": "\r\n"}, {"form": "NFD"})
def flickr(folder, mark="#{}\t", ending="\n", form="NFC"):
    put_pictures(folder / "Flicker8k_Dataset", form=form)
    lines = [
        it.name + mark.format(n) + text + ending
        for it in ITEMS
        for n, text in enumerate(it.captions)
    ]
    put(folder / "Flickr8k_text" / "Flickr8k.lemma.txt", lines[0])
    put_split_lists(folder / "Flickr8k_text")
    return put(folder / "Flickr8k_text" / "Flickr8k.token.txt", "".join(lines))


@saver("coco", {}, {"as_id": "id-{}"}, {"vizwiz": True})
def coco(folder, as_id=None, vizwiz=False):
    for split, items in BY_SPLIT.items():
        put_pictures(folder / (split if vizwiz else f"{split}2017"), items)
        ids = [as_id.format(n) if as_id else n for n in range(len(items))]
        annotations = [
            {"image_id": key, "caption": text.replace(" ", "\n", 1) + " \n"}
            for key, it in zip(ids, items, strict=True)
            for text in it.captions
        ]
        if vizwiz:
            annotations = [it | {"is_rejected": False, "is_precanned": False} for it in annotations]
            annotations += [
                {"image_id": 0, "caption": "no", flag: True}
                for flag in ("is_rejected", "is_precanned")
            ]
        images = [{"id": key, "file_name": it.name} for key, it in zip(ids, items, strict=True)]
        stored = json.dumps({"info": {}, "images": images, "annotations": annotations})
        put(
            folder / "annotations" / (f"{split}.json" if vizwiz else f"captions_{split}2017.json"),
            stored,
        )
    put(folder / "annotations" / "instances_val2017.json", '{"images": [], "annotations": []}')


@saver("karpathy", {}, {"filepath": "val2014"})
def karpathy(folder, filepath=None):
    put_pictures(folder / (filepath or "images"))
    images = [
        {
            "filename": it.name,
            "imgid": n,
            "sentences": [{"tokens": ["x"], "raw": text} for text in it.captions],
            "split": "restval" if it.split == "train" and n % 2 else it.split,
        }
        | ({"filepath": filepath, "cocoid": 100 + n} if filepath else {})
        for n, it in enumerate(ITEMS)
    ]
    return put(folder / "dataset.json", json.dumps({"images": images}))


@saver(
    "csv",
    {},
    *({"delimiter": it} for it in "\t;|"),
    *({"encoding": it} for it in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
    {"above": "My photos, 2024\r\n\r\n"},
    {"above": "sep=;\r\n", "delimiter": ";"},
    {"header": (" File Name ", "CAPTION")},
    {"header": ("Bild", "Beschreibung")},
    {"header": None},
    {"quoting": csv.QUOTE_ALL},
    {"lineterminator": "\r"},
    {"lineterminator": "\n", "between": ",\n\n"},
)
def spreadsheet(folder, encoding="utf-8", above="", header=("image", "caption"), **dialect):
    put_pictures(folder / "Images")
    put_split_lists(folder)
    rows = [header] * bool(header) + [(it.name, text) for it in ITEMS for text in it.captions]
    return put(folder / "captions.txt", above + table(rows, **dialect), encoding)


@saver("csv")
def kaggle_flickr30k(folder):
    put_pictures(folder / "flickr30k_images")
    put_split_lists(folder)
    lines = [f"{it.name}| {n}| {text}" for it in ITEMS for n, text in enumerate(it.captions)]
    lines[5] = lines[5].replace("| just", "   just")
    return put(folder / "results.csv", "\n".join(["image_name| comment_number| comment", *lines]))


@saver("csv", {"numbered": True}, {"numbered": False})
def one_row_a_picture(folder, numbered):
    put_pictures(folder)
    header = [f"caption_{n}" for n in range(4)] if numbered else ["captions"]
    rows = [
        (it.split, it.name, *(it.captions if numbered else [list(it.captions)])) for it in ITEMS
    ]
    return put(folder / "all.csv", table([("split", "image", *header), *rows]))


@saver(
    "imagefolder",
    *({"val": it} for it in ("val", "valid", "validation", "dev")),
    {"column": "caption", "as_list": True},
    {"suffix": "csv"},
)
def imagefolder(folder, val="val", column="text", as_list=False, suffix="jsonl"):
    for split, items in BY_SPLIT.items():
        put_pictures(own := folder / (val if split == "val" else split), items)
        rows = [
            (it.name, text) for it in items for text in ([it.captions] if as_list else it.captions)
        ]
        lines = "".join(json.dumps({"file_name": name, column: text}) + "\n" for name, text in rows)
        put(
            own / f"metadata.{suffix}",
            table([("file_name", column), *rows]) if suffix == "csv" else lines,
        )


@saver("mapping")
def json_object(folder):
    put_pictures(folder)
    put_split_lists(folder)
    return put(folder / "data.json", json.dumps({it.name: it.captions for it in ITEMS}))


@saver("jsonl")
def json_list(folder):
    put_pictures(folder / "pictures")
    records = [
        {"image": f"pictures/{it.name}", "caption": it.captions, "split": it.split} for it in ITEMS
    ]
    return put(folder / "data.json", json.dumps(records, indent=1))


@saver("parquet", *({"captions": it} for it in ("list", "string", "numbered")), {"paths": False})
def parquet(folder, captions="string", paths=True):
    (folder / "data").mkdir()
    for split, items in BY_SPLIT.items():
        rows = []
        for it in items:
            image = {"image": {"bytes": it.content, "path": it.name if paths else None}}
            rows += {
                "list": [image | {"caption": list(it.captions)}],
                "string": [image | {"text": text} for text in it.captions],
                "numbered": [
                    image | {f"caption_{n}": (*it.captions, *[None] * 3)[n] for n in range(4)}
                ],
            }[captions]
        path = folder / "data" / f"{split.replace('val', 'validation')}-00000-of-00001.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=13)


@saver("sidecar", {}, {"encoding": "utf-16", "ending": "\r\n\r\n"}, {"whole_name": True})
def sidecar(folder, encoding="utf-8", ending="\n", whole_name=False):
    for it in ITEMS:
        path = put(folder / it.split / it.name, it.content)
        put(
            path.with_suffix(".png.txt" if whole_name else ".txt"),
            ending.join(it.captions),
            encoding,
        )


def put_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as shard:
        for name, content in members:
            (member := tarfile.TarInfo(name)).size = len(content)
            shard.addfile(member, io.BytesIO(content))
    return path


@saver("webdataset", {}, {"in_json": True}, {"suffix": "tar.gz"})
def webdataset(folder, in_json=False, suffix="tar"):
    for split, items in BY_SPLIT.items():
        for number, part in enumerate((items[:7], items[7:])):
            members = []
            for it in part:
                key = "./v1.0/" + it.name.removesuffix(".png")
                text = json.dumps({"caption": it.captions}) if in_json else "\n".join(it.captions)
                members += [
                    (f"{key}.png", it.content),
                    (f"{key}.en.{'json' if in_json else 'txt'}", text.encode()),
                ]
            put_tar(
                folder / f"{split}-{number:06}.{suffix}", members, "w:gz" if "gz" in suffix else "w"
            )


@saver("instapic")
def instapic(folder):
    for split, items in BY_SPLIT.items():
        users = {}
        for it in items:
            user, post = f"a.user{len(it.captions)}", it.name.removesuffix(".png")
            put(folder / "images" / f"{user}_@_{post}", it.content)
            users.setdefault(user, {})[post] = {
                "caption": it.captions if it.captions[1:] else it.captions[0]
            }
        for task in ("caption", "hashtag"):
            put(
                folder / "json" / f"insta-{task}-{split.replace('test', 'test1')}.json",
                json.dumps(users),
            )
