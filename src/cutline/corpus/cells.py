"""The captions in one cell or field, which may be a list, an object, or either as it prints."""

import ast
import re
from contextlib import suppress
from typing import Any

from cutline.documents import TOO_DEEP, parse_json
from cutline.errors import some_of
from cutline.text.words import join_words, spacing_of

_LONGEST_PARSED = 1_000_000
_OPENS_A_STRUCTURE = re.compile(r"""\s*(\[\s*[\[\]{'"\d]|[{(]\s*['"])""")
_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_LIST_OF_TEXTS = re.compile(rf"\[\s*(?:(?:{_LITERAL.pattern})[\s,]*+)+\]")

_TEXT_KEYS = ("raw", "caption", "captions", "text", "sentence", "generated_text", "tokens")
_ANSWERERS = ("gpt", "assistant", "model", "bot")

_STARTS = ("<start>", "<s>", "<bos>", "<sos>", "[cls]", "startseq")
_ENDS = (
    "<end>",
    "</s>",
    "<eos>",
    "<pad>",
    "[sep]",
    "[pad]",
    "endseq",
    "<|endoftext|>",
    "<|im_end|>",
)
_ONLY_IN_SENTENCES = frozenset(("a", "an", "the", "of", "on", "in", "is", ".", *_STARTS, *_ENDS))
_STARTS_AS_SPELLED = (*_STARTS, *map(str.upper, _STARTS))
_ENDS_AS_SPELLED = (*_ENDS, *map(str.upper, _ENDS))
_FEWEST_TOKENS = 4


class JoinedTokens(str):
    """A caption that was stored as a list of its words."""


def is_sentence(value: object) -> bool:
    """Words that `texts_in` would give back as they are: nearly every caption, so it is quick."""
    return isinstance(value, str) and value[:1].isalnum() and " " in value


def texts_in(value: object) -> list[str]:
    """Raises ValueError for what is neither text nor a known way to hold some."""
    if isinstance(value, list) and all(map(is_sentence, value)):
        return list(value)
    try:
        return _texts_in(value)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def _texts_in(value: object) -> list[str]:
    if isinstance(value, str):
        inside = parsed(value)
        return [value] if isinstance(inside, str) else _texts_in(inside)
    if isinstance(value, list | tuple):
        if any(isinstance(item, int) for item in value):
            raise ValueError("a list of numbers, where a caption should be")
        if _are_tokens(value):
            return [JoinedTokens(join_words(value))]
        return [text for item in value for text in _texts_in(item)]
    if isinstance(value, dict):
        return _texts_of_object(value)
    return ["" if value is None or value != value else str(value)]  # pandas writes NaN for none.


def _texts_of_object(value: dict[Any, Any]) -> list[str]:
    match value:
        # One turn of a conversation, as LLaVA and ShareGPT or as OpenAI spell it.
        case {"from": speaker, "value": said} | {"role": speaker, "content": said}:
            return _texts_in(said) if str(speaker).lower() in _ANSWERERS else []
    if key := next((key for key in _TEXT_KEYS if key in value), None):
        return _texts_in(value[key])
    raise ValueError(
        f"an object with the keys {some_of(list(value), 3)}, where a caption should be"
    )


def parsed(cell: str) -> object:
    """The list or object that a cell spells, as JSON, Python or NumPy prints it; else the cell."""
    if not _OPENS_A_STRUCTURE.match(cell) or len(cell) > _LONGEST_PARSED:
        return cell
    value: object = cell
    try:
        value = parse_json(cell)
    except ValueError:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            if _LIST_OF_TEXTS.fullmatch(cell.strip()):  # NumPy puts no commas.
                value = [ast.literal_eval(literal) for literal in _LITERAL.findall(cell)]
            else:
                value = ast.literal_eval(cell.strip())
    is_a_footnote = re.fullmatch(r"\s*\[\d+\]\s*", cell)
    return value if isinstance(value, list | tuple | dict) and not is_a_footnote else cell


def _are_tokens(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether a list is the words of one caption, and not several captions."""
    if len(items) < 2 or not all(isinstance(it, str) and len(it.split()) == 1 for it in items):
        return False
    if any(item.lower() in _ONLY_IN_SENTENCES for item in items):
        return True
    if any(spacing_of(item) == "unspaced" for item in items):  # Whole captions have no spaces.
        return len(items) >= _FEWEST_TOKENS and sum(map(len, items)) <= 3 * len(items)
    return len(set(items)) >= _FEWEST_TOKENS


def reads_as_words(value: object) -> bool:
    """Whether a cell could be a caption: it is no number, address or file's name."""
    with suppress(ValueError):
        return not isinstance(value, bool) and any(
            re.search(r"[^\W\d_]", text) and not re.fullmatch(r"\S*(://|\.\w{2,4}$)\S*", text)
            for text in (text.strip()[:200] for text in texts_in(value))
        )
    return False


def marker_warning(origin: object, captions: list[str]) -> list[str]:
    """A model's start and end tokens count as words, in scores and in training."""
    marked = [
        text
        for text in captions
        if text.startswith(_STARTS_AS_SPELLED) or text.rstrip().endswith(_ENDS_AS_SPELLED)
    ]
    if not marked:
        return []
    found = [marker for marker in (*_STARTS, *_ENDS) if marker in marked[0].lower()]
    share = (
        "every caption has" if len(marked) == len(captions) else f"{len(marked):,} captions have"
    )
    return [f"{origin}: {share} a model's markers ({' and '.join(found)}), which count as words"]
