"""How much cutline takes. docs/limits.md states these; the commands' help needs some too."""

MAX_BEAM = 64
MAX_KEYWORDS = 100
LOW_CONFIDENCE = 0.1
"""A caption under this is a guess."""

MAX_JPEG_PIXELS = 250_000_000
"""Above a phone's 200 megapixels. Other formats are decoded whole, and keep Pillow's limit."""
MAX_SIDE = 1_000_000
MAX_FILE_BYTES = 1_000_000_000
"""Of a picture, a file of captions, or a member of a tar."""
MAX_NOTE_BYTES = 32_000_000
"""Of a sidecar, a recipe, a study's file, or a model's JSON."""
MAX_CAPTION_CHARACTERS = 20_000
MAX_NESTING = 100
"""Of an XMP packet."""
MAX_TAR_MEMBERS = 1_000_000
MAX_SYMBOLS = 2**24
