"""`client.json`: what a program in another language needs to search, beside the vocabulary."""

import json

from cutline.runtime.manifest import Manifest
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import UNKNOWN, can_begin, spacing_of

CLIENT_FILE = "client.json"
CLIENT_FORMAT = 1


def client_settings(manifest: Manifest, vocabulary: Vocabulary, size: int) -> str:
    recipe, words = manifest.recipe, vocabulary.codes
    settings = {
        "format": CLIENT_FORMAT,
        "size": size,
        "seen": manifest.encoder.preprocessing.seen,
        "language": recipe.text.language,
        "max_words": recipe.text.max_words,
        **recipe.search.model_dump(include={"beam", "length_penalty", "no_repeat"}),
        "never": [UNKNOWN],
        "never_first": [word for word in words if not can_begin(word)],
        **{
            kind: [word for word in words if spacing_of(word) == kind]
            for kind in ("unspaced", "suffix", "emoji")
        },
    }
    return json.dumps(settings, ensure_ascii=False) + "\n"
