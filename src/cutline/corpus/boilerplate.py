"""Telling a person's description from what cameras and programs write when nobody has said a word.

A mistake one way leaves a picture without a caption. The other way it hides someone's text, so
each pattern must match the whole description, and none may fit an ordinary sentence.
"""

import re
from collections.abc import Iterable

_PATTERNS = (
    # A maker's name in capitals or in title case, and the kind of device.
    r"(?!(?i:my|our|your|his|her|their|an?|the|old|new) )"
    r"([A-Z\d][\w&.,-]* +){0,4}(DIGITAL (STILL |GAME |VIDEO )?CAMERA|Digital (Still )?Camera)",
    r"(?i:SONY DSC|SAMSUNG( CAMERA PICTURES| CSC)?|Exif_JPEG_\w+|Exif JPEG|DCF 1\.0|HELLOMOTO)",
    r"<[\w ]+[/,] +Samsung [\w #]+>|DCIM[\\/]\S*|My beautiful picture",
    # The shooting modes of Huawei's and Honor's phones.
    r"_cuva|smart|burst|default|dav|cof|nor|ptr|edf|qrf|bsh|frem|btr|rbt|rpt",
    r"(oznor|sdr|mde)([A-Z_]\w*)?|(r|fbt|btf)?hdr(pl)?|fbt|btf|(fbt|btf)mdn|fshbty|frontbhdp",
    # Programs.
    r"Created (with (The )?GIMP|by Imlib)|Screenshot|AppleMark|binary comment|charset=\S+",
    r"LEAD Technologies Inc\. V[\d.]+|Processed with VSCO(cam)?( with \w+ preset)?",
    r'[0-9a-f]{32,}|ImageJ=.*|<\?xml .*|\{"[\w-]+": ?.*\}',
    # A phone's settings, as in "filter: 0; fileterIntensity: 0.0; module: photo;".
    r"(?=.{0,400}\b[a-z]+[A-Z_]\w* ?[:=] ?-?\d)([\w-]+ ?[:=][^;\n]*+[;\n]\s*+){3}.*",
)
_BOILERPLATE = re.compile("|".join(_PATTERNS), re.DOTALL)


def written_by_a_person(text: str, camera: Iterable[str] = ()) -> bool:
    """`camera` is the make and the model, which some cameras repeat as the description."""
    text = text.strip("\0 \t\r\n")
    if not text or _BOILERPLATE.fullmatch(text):
        return False
    return not set(text.casefold().split()) <= set(" ".join(camera).casefold().split())
