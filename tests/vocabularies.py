from collections import Counter

from cutline.recipe import TextSettings
from cutline.text.codes import kept_tokens, new_vocabulary
from cutline.text.exact import split_exactly


def text_settings(code, base, **others):
    """Subwords need room for every character."""
    return TextSettings(code=code, base=max(base, 300) if code == "subword" else base, **others)


def vocabulary_of(counts, code, base, min_count=1, **others):
    text = text_settings(code, base, min_count=min_count, **others)
    return new_vocabulary(kept_tokens(counts, text), text)


def exact_vocabulary_of(captions, code="variable-radix", base=256, **others):
    counts = Counter(word for caption in captions for word in split_exactly(caption))
    return vocabulary_of(counts, code, base, exact=True, lowercase=False, **others)
