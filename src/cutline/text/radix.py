"""Radix codes: how the word of each frequency rank is spelled in the digits of a base."""

from collections.abc import Collection, Iterator
from itertools import product

Code = tuple[int, ...]


def digits_needed(words: int, base: int) -> int:
    digits = 1
    while base**digits < words:
        digits += 1
    return digits


def fixed_radix(words: int, base: int, digits: int) -> list[Code]:
    """The rank in `base`, most significant digit first, padded with zeros."""
    places = [base**power for power in reversed(range(digits))]
    return [tuple(rank // place % base for place in places) for rank in range(words)]


def variable_radix(words: int, base: int, digits: int) -> list[Code]:
    """One symbol for as many frequent words as leaves enough first digits for the rest."""
    if words <= base:
        return [(rank,) for rank in range(words)]
    behind_each: int = base ** (digits - 1)
    first_digits = -(-(words - base) // (behind_each - 1))
    codes: list[Code] = [(symbol,) for symbol in range(base - first_digits)]
    for first in range(base - first_digits, base):
        tails = variable_radix(min(behind_each, words - len(codes)), base, digits - 1)
        codes += [(first, *tail) for tail in tails]
    return sorted(codes, key=len)


def free_codes(
    taken: Collection[Code], base: int, symbols: int, longest: int, fixed: bool
) -> Iterator[Code]:
    """Endless codes for new words: the free ones, then those behind added first digits."""
    stems = {code[:length] for code in taken for length in range(len(code))}
    used = stems | set(taken)
    for stem in sorted(stems, key=lambda it: (len(it), it)):
        for digit in range(base):
            if (*stem, digit) not in used:
                yield from _behind((*stem, digit), base, longest if fixed else 0)
    while True:
        yield from _behind((symbols,), base, longest if fixed else max(longest, 2))
        symbols += 1


def _behind(stem: Code, base: int, length: int) -> Iterator[Code]:
    return (stem + tail for tail in product(range(base), repeat=max(0, length - len(stem))))
