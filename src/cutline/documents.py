"""JSON and TOML that someone else wrote: within the limits, and in a format that we know."""

import json
import re
import tomllib
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

from cutline.errors import DataError, RecipeError, cause_of
from cutline.limits import MAX_NESTING, MAX_NOTE_BYTES
from cutline.storage import read_within
from cutline.textfiles import read_text

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_STRING = re.compile(rb'"[^"]*"?')
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_CHUNK = 1 << 20
_TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"


class NewerFormatError(ValueError):
    """A file that is not damaged, but of a later cutline."""


def parse_json(text: str, **hooks: Any) -> Any:
    """Raises ValueError. Line breaks may stand in its strings as they are."""
    if text.count("[") + text.count("{") > MAX_NESTING and _is_too_deep(text):
        raise ValueError(_TOO_DEEP)
    return json.loads(text, strict=False, **hooks)


def _is_too_deep(text: str) -> bool:
    """Python's own limit differs by version, and what passes it can still overflow a caller."""
    depth, open_string, open_escape = 0, b"", b""
    for first in range(0, len(text), _CHUNK):
        chunk = _ESCAPE.sub(
            b"", open_escape + text[first : first + _CHUNK].encode(errors="replace")
        )
        signs = open_string + chunk.translate(None, _ALL_BUT_STRUCTURE).replace(b'""', b"")
        depths = list(accumulate(map(_STEPS.__getitem__, _STRING.sub(b"", signs)), initial=depth))
        if max(depths) > MAX_NESTING:
            return True
        depth, open_string = depths[-1], b'"' * (signs.count(b'"') % 2)
        open_escape = b"\\" * chunk.endswith(b"\\")
    return False


class _AllPairs(dict[str, Any]):
    """A JSON object whose `items` keeps a key that is repeated, where `json` keeps the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self._pairs = pairs

    def items(self) -> Any:
        return self._pairs


def read_json(
    path: Path, encoding: str | None = None, reduce: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    """`reduce` sees each object as it is parsed, so that a large file's bulk need not be kept."""
    hook: dict[str, Any] = {"object_hook": reduce} if reduce else {"object_pairs_hook": _AllPairs}
    try:
        return parse_json(read_text(path, encoding), **hook)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    except ValueError as error:
        raise DataError(f"{path}: not usable JSON: {cause_of(error)}") from error


def read_toml(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """A recipe or a study, which may leave its format out."""
    try:
        table = tomllib.loads(read_note(path))
    except RecursionError:
        raise RecipeError(f"{path}: {_TOO_DEEP}") from None
    except OSError as error:
        raise RecipeError(f"{path}: {cause_of(error)}") from error
    except ValueError as error:
        raise RecipeError(f"{path}: not a TOML file in UTF-8: {cause_of(error)}") from error
    try:
        _check_depth(table, MAX_NESTING)  # Dotted keys nest without the parser's recursing.
        check_format(table.get("format", newest), kind, newest)
    except ValueError as error:
        raise RecipeError(f"{path}: {error}") from None
    return table


def _check_depth(value: object, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise ValueError(_TOO_DEEP)
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, levels - 1)


def read_note(path: Path) -> str:
    """A small file in UTF-8. Raises OSError and ValueError."""
    return read_within(path, MAX_NOTE_BYTES).decode("utf-8-sig")


def check_format(stored: object, kind: str, newest: int) -> None:
    """Raises ValueError."""
    if type(stored) is not int or stored < 1:
        raise ValueError(f"format: {stored!r:.40} is no {kind} format's number")
    if stored > newest:
        raise NewerFormatError(
            f"{kind} format {stored}, but this cutline reads up to {newest}; upgrade cutline"
        )
