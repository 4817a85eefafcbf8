"""WebDataset's tar shards: a sample's files agree up to the first dot of their base name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cutline.corpus.columns import texts_in
from cutline.corpus.layout import Entry, Layout, ReadOptions, malformed, place
from cutline.corpus.model import Problem
from cutline.corpus.tars import DAMAGE, Member, files_in
from cutline.documents import parse_json
from cutline.errors import DataError, cause_of
from cutline.folders import has_picture_suffix, is_litter
from cutline.limits import MAX_NOTE_BYTES
from cutline.storage import check_size
from cutline.textfiles import decode_text, numbered_lines

_CAPTION_FIELDS = ("caption", "captions", "text", "sentences")


@dataclass
class _Sample:
    pictures: list[Member] = field(default_factory=list)
    from_text: list[str] = field(default_factory=list)
    from_json: list[str] = field(default_factory=list)


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    return path.name.lower().endswith((".tar", ".tar.gz", ".tgz")) or "ustar" in head[150:270]


def _read(path: Path, options: ReadOptions) -> Iterator[Entry | Problem]:
    samples: dict[str, _Sample] = {}
    try:
        for member, read in files_in(path):
            *folders, base = parts = member.name.split("/")
            if "." in base and not any(map(is_litter, parts)):
                sample = samples.setdefault("/".join([*folders, base.partition(".")[0]]), _Sample())
                if has_picture_suffix(base):
                    sample.pictures.append(member)
                else:
                    yield from _add_captions(sample, member, read, options)
    except DAMAGE as error:
        yield malformed(path, "", f"damaged after {len(samples):,} samples: {cause_of(error)}")
    for key, sample in samples.items():
        captions = (
            sample.from_json if options.caption_column else sample.from_text or sample.from_json
        )
        if sample.pictures:
            yield Entry(sample.pictures[0].name, captions, key, picture=sample.pictures[0])
        elif captions:
            yield Problem("missing picture", place(path, key), "this sample has no picture")


def _add_captions(
    sample: _Sample, member: Member, read: Callable[[], bytes], options: ReadOptions
) -> Iterator[Problem]:
    if (suffix := member.name.rpartition(".")[2].lower()) not in ("txt", "text", "caption", "json"):
        return
    try:
        check_size(member.size, MAX_NOTE_BYTES)
        text = decode_text(read(), member.name, options.encoding)
        if suffix != "json":
            sample.from_text += [line for _, line in numbered_lines(text)]
        elif isinstance(record := parse_json(text), dict):
            fields = (options.caption_column,) if options.caption_column else _CAPTION_FIELDS
            sample.from_json += next((texts_in(record[it]) for it in fields if it in record), [])
    except (DataError, ValueError, OSError) as error:
        yield malformed(member.archive, member.name, cause_of(error))


LAYOUT = Layout(_recognises, _read, sharded=True)
