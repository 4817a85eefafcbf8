"""Changing a model's files, as someone would who knows how to seal them again."""

import hashlib
import json
import shutil
from pathlib import Path


def reseal(folder):
    """As docs/formats.md describes it."""
    stored = json.loads((path := folder / "model.json").read_bytes())
    stored["checksums"] = {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest()
        for name in stored["checksums"]
        if (folder / name).exists()
    }
    del stored["seal"]
    stored["seal"] = hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()
    path.write_text(json.dumps(stored))


def edit(path, change, sealed=True):
    stored = json.loads(path.read_bytes())
    change(stored)
    path.write_text(json.dumps(stored))
    if sealed:
        reseal(path.parent)


def reworded(model, copy, words):
    def rename(vocabulary):
        vocabulary["words"] = [[words.get(word, word), code] for word, code in vocabulary["words"]]

    edit(Path(shutil.copytree(model, copy)) / "vocabulary.json", rename)
    return Path(copy)
