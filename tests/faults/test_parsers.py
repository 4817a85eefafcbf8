"""Spoiled inputs give a result or a CutlineError. fuzz.py tries millions; these are seeded."""

import importlib.util
import random
from pathlib import Path

import pytest

spec = importlib.util.spec_from_file_location("parsers", Path(__file__).with_name("parsers.py"))
spec.loader.exec_module(parsers := importlib.util.module_from_spec(spec))

AWKWARD = [
    b"\0",
    b"\xff",
    b'"',
    b"\\",
    b"[",
    b"}",
    b"\n",
    b"-1",
    b"1e999",
    b"null",
    b"\\ud800",
    b"../",
]


def spoiled(content, rng):
    for _ in range(rng.randint(1, 3)):
        at, other = (rng.randrange(len(content) + 1) for _ in range(2))
        piece = rng.choice([b"", rng.choice(AWKWARD), content[other : other + 12]])
        content = content[:at] + piece + content[at + rng.choice([0, 1, len(piece), 9]) :]
    return content


@pytest.mark.parametrize("name", parsers.PARSERS)
def test_spoiled_input_gives_a_result_or_a_clear_error(name, tmp_path):
    parse, seeds = parsers.PARSERS[name]
    rng, good = random.Random(0), seeds()
    assert all(parse(content, tmp_path) for content in good)
    for _ in range(200):
        parse(spoiled(rng.choice(good), rng), tmp_path)
