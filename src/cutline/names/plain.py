"""A plain caption: the chosen name, and whatever else the encoder is sure of."""

from cutline.names.finding import Finding

_OF_MANY = ("a pile", "a crate", "a stack", "a row", "rows")
_COLOURS = frozenset(
    "red orange yellow green blue purple pink brown black white gray silver gold golden".split()
)


def plain_caption(found: Finding) -> str:
    # A drawing's setting is seldom one of those that photos have.
    frame = found.way("medium") or found.way("setting") or "{}"
    noun = _noun(found, is_many=frame.endswith(_OF_MANY))
    if _says_twice(frame, noun):
        frame = "{}"
    text = frame.replace("{}", noun)
    return f"{text[0].upper()}{text[1:]}."


def is_no_photo(found: Finding) -> bool:
    """A decoder that learned from photos would describe it as one."""
    medium = found.way("medium")
    return found.bank.group_of(found.chosen).role == "kind" or (
        bool(medium) and "photo" not in medium
    )


def _noun(found: Finding, is_many: bool) -> str:
    name = found.name
    if name.phrase or name.article == "the":
        return name.with_article()
    colour = "" if _COLOURS & set(name.text.split()) else found.way("colour")
    if colour == "black and white" and found.way("medium"):  # It is the picture that is.
        colour = ""
    if name.plural and (is_many or found.way("number")):
        return f"{colour} {name.plural}".lstrip()
    if not (colour and name.article):
        return f"{colour} {name.with_article()}".lstrip()
    return f"{'an' if colour[0] in 'aeiou' else 'a'} {colour} {name.text}"


def _says_twice(frame: str, noun: str) -> bool:
    """As "a table on a table" would, or "a close-up of a portrait of a person"."""
    if frame.endswith(" of {}") and " of a" in noun:
        return True
    stems = [{word.rstrip("s") for word in it.split() if len(word) > 3} for it in (frame, noun)]
    return bool(stems[0] & stems[1])
