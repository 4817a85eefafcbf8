"""The tokens of exact text: learning them from a corpus's words, and spelling a word in them.

A common word is one token. Byte-pair encoding finds pieces for the rest, and bytes spell whatever
those can't.
"""

import os
from collections import Counter
from collections.abc import Collection, Container, Mapping

import regex

from cutline.text.exact import BYTE, CAPITAL, CAPITALS, GLUED, MARKS, MORE, as_bytes
from cutline.text.words import SPACE, stands_alone

BYTES = tuple(f"{BYTE}{byte:02X}{MORE}" for byte in range(0xF5) if byte not in (0xC0, 0xC1))
_JOINTS = (*(mark + MORE for mark in MARKS), "", GLUED + SPACE)
ESSENTIAL = (*_JOINTS, *BYTES)
"""With these, any text can be spelled."""

_TOKEN = regex.compile(
    rf"{BYTE}[0-9A-F]{{2}}{MORE}|{GLUED}?[{CAPITAL}{CAPITALS}]?[^{MARKS}{BYTE}{MORE}]*{MORE}?"
)
_LONGEST_TOKEN = 48
_LEAST_USES_OF_A_PIECE = 5
# A word that is usually in lower case has its own token with a capital only above this share.
_COMMON_SHARE = 0.001


def is_token(text: str) -> bool:
    return _TOKEN.fullmatch(text) is not None


def spell(word: str, tokens: Container[str]) -> list[str]:
    """A marked word in the fewest tokens; of equal ways, the one with the longest last tokens."""
    if word in tokens:
        return [word]
    # For each length, the fewest tokens that spell so much of the word and leave it open.
    best: dict[int, tuple[int, int, list[str]]] = {0: (0, 0, [])}

    def offer(start: int, end: int, spelled: list[str]) -> None:
        count = best[start][0] + len(spelled)
        if end not in best or count < best[end][0]:
            best[end] = count, start, spelled

    closed = len(word) + 1
    for start in range(closed):
        if start not in best:
            continue
        if len(word) - start <= _LONGEST_TOKEN and word[start:] in tokens:
            offer(start, closed, [word[start:]])
        for end in range(start + 1, min(len(word), start + _LONGEST_TOKEN) + 1):
            if (piece := word[start:end] + MORE) in tokens:
                offer(start, end, [piece])
        if start < len(word) and word[start] not in MARKS + BYTE:
            offer(start, start + 1, [byte + MORE for byte in as_bytes(word[start])])
    backwards: list[str] = []
    while closed:
        _, closed, spelled = best[closed]
        backwards += reversed(spelled)
    return backwards[::-1]


def learn_tokens(
    counts: Mapping[str, int], min_count: int, most: int, known: Collection[str] = ()
) -> dict[str, int]:
    """Tokens for these marked words, but for the bytes, with their uses, commonest first.

    `known` ones are used where they serve. At most `most` others are longer than a character.
    """
    wanted = _worth_a_token(counts, known)
    common = [word for word, times in wanted.most_common(most) if times >= min_count]
    tokens = {*ESSENTIAL, *known, *common}
    for word in wanted:
        text = word.lstrip(MARKS)
        if len(text) == 1 or stands_alone(text):
            tokens.add(word)
        else:
            tokens.update(character + MORE for character in text)
    rare = {word: times for word, times in wanted.items() if word not in tokens}
    pieces = _byte_pairs(rare, most - len(common)) - tokens
    # Most pieces were only steps towards longer ones. Dropping some changes the others' uses.
    for _ in range(2):
        uses = _uses(counts, tokens | pieces)
        pieces = {piece for piece in pieces if uses[piece] >= _LEAST_USES_OF_A_PIECE}
    uses = _uses(counts, tokens | pieces)
    kept = {*uses, *_JOINTS} - set(BYTES)
    return {it: uses[it] for it in sorted(kept, key=lambda it: (-uses[it], it))}


def _worth_a_token(counts: Mapping[str, int], known: Container[str]) -> Counter[str]:
    """The words, without the marks that are better written apart: `␎` `dog` shares what `dog`
    has learned, while German's `␎hund` would gain nothing by it."""
    wanted, common = Counter[str](), _COMMON_SHARE * sum(counts.values())
    for word, times in sorted(counts.items()):
        if BYTE in word:
            continue
        bare = word.lstrip(MARKS)
        has_case = CAPITAL in word or CAPITALS in word
        is_usual = times > counts.get(bare, 0) or times >= common
        is_apart = not is_usual or (has_case and bare in known and word not in known)
        wanted[bare if is_apart else word] += times
    return wanted


def _uses(counts: Mapping[str, int], tokens: Container[str]) -> Counter[str]:
    uses: Counter[str] = Counter()
    for word, times in counts.items():
        for token in spell(word, tokens):
            uses[token] += times
    return uses


def _byte_pairs(counts: Mapping[str, int], most: int) -> set[str]:
    from tokenizers import Tokenizer, models, trainers

    # Here the mark ends a word. The library's own suffix would make its order of merges random.
    words = [word.lstrip(MARKS) + MORE for word, times in counts.items() for _ in range(times)]
    trainer = trainers.BpeTrainer(
        vocab_size=most + len(set("".join(words))), min_frequency=_LEAST_USES_OF_A_PIECE,
        max_token_length=_LONGEST_TOKEN, show_progress=False,
    )  # fmt: skip
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Or it complains at every fork.
    (tokenizer := Tokenizer(models.BPE())).train_from_iterator(words, trainer)
    return {it[:-1] if it.endswith(MORE) else it + MORE for it in tokenizer.get_vocab()}
