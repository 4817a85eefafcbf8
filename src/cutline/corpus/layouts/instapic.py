"""InstaPIC-1.1M: `{user: {post: {"caption": ...}}}`, whose pictures are named `user_@_post`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cutline.corpus.columns import texts_in
from cutline.corpus.layout import Entry, Layout, ReadOptions, malformed
from cutline.corpus.model import UNASSIGNED, Problem
from cutline.documents import read_json
from cutline.errors import DataError

_NESTED_TWICE = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{\s*"[^"]*"\s*:\s*\{')


def _recognises(path: Path, head: str, options: ReadOptions) -> bool:
    # The same archive holds the hashtag task's files.
    return bool(_NESTED_TWICE.match(head)) and '"caption"' in head and "hashtag" not in path.name


def _post_as_captions(record: dict[str, Any]) -> Any:
    is_post = "caption" in record and not isinstance(record["caption"], dict | tuple)
    return tuple(texts_in(record["caption"])) if is_post else record


def _read(path: Path, options: ReadOptions) -> Iterator[Entry | Problem]:
    users = read_json(path, options.encoding, _post_as_captions)
    if not isinstance(users, dict):
        raise DataError(f"{path}: not an InstaPIC file: it has no posts by user")
    split = UNASSIGNED if "test2" in path.name else None  # COMIC's test split is `test1`.
    for user, posts in users.items():
        for post, captions in posts.items() if isinstance(posts, dict) else [("", None)]:
            line = f"user {user}, post {post}"
            if isinstance(captions, tuple):
                yield Entry(f"{user}_@_{post}", captions, line, split=split)
            else:
                yield malformed(path, line, "has no caption")


LAYOUT = Layout(_recognises, _read)
