from cutline.recipe import TextSettings
from cutline.text.codes import CODES, kept_words


def text_settings(code, base, **others):
    """Subwords need room for every character."""
    return TextSettings(code=code, base=max(base, 300) if code == "subword" else base, **others)


def vocabulary_of(counts, code, base, min_count=1, **others):
    text = text_settings(code, base, min_count=min_count, **others)
    return CODES[code](kept_words(counts, text), text)
