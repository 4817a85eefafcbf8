"""The one family of errors that the library raises."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_LONGEST_NAME = 500


class CutlineError(Exception):
    """Something that the user can put right. The message is one line that names the cause."""


class ArgumentTypeError(CutlineError, TypeError):
    """A function was given a value of the wrong type."""


class ImageError(CutlineError):
    """A picture can't be read."""

    index: int | None = None
    """From `caption_many`: the picture's place among those given, from 0."""


class TooManyPixelsError(ImageError):
    """A picture is larger than the limit."""


class ReplyError(ImageError):
    """A large model gave no usable reply for one picture."""


class EndpointError(CutlineError):
    """An endpoint would fail every picture alike."""


class DataError(CutlineError):
    """Captions or predictions can't be read or used."""


class RecipeError(CutlineError):
    """A recipe is unknown, malformed or impossible."""


class ModelError(CutlineError):
    """A model, a run or an encoder's weights can't be found, opened or written."""


class NotNumbersError(ModelError):
    """A decoder's scores or weights are NaN or infinite."""


class DeviceError(CutlineError):
    """A GPU can't open or run a graph."""


class DeviceWarning(RuntimeWarning):
    """A GPU failed, and the CPU does its work."""


class MissingExtraError(CutlineError):
    """An optional dependency is not installed."""


def missing_extra(extra: str, purpose: str) -> MissingExtraError:
    return MissingExtraError(
        f'{purpose} needs the "{extra}" extra. In the cutline checkout, run: '
        f'pip install ".[{extra}]"'
    )


def require_training_extra(purpose: str) -> None:
    if not all(map(find_spec, ("torch", "transformers", "timm", "onnxscript", "psutil"))):
        raise missing_extra("train", purpose)


def require_vlm_extra(purpose: str) -> None:
    if not all(map(find_spec, ("torch", "torchvision", "transformers"))):
        raise missing_extra("vlm", purpose)


def cause_of(error: BaseException) -> str:
    """Another library's error, as one line to put behind a file's name."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[0].lower() + error.strerror[1:]
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
        return _first_of_pydantics(error)
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def explained(error: BaseException, where: object = None) -> str:
    """The file that an error is about, or else `where`, and its cause."""
    named = getattr(error, "filename", None) or where
    return f"{named}: {cause_of(error)}" if named else cause_of(error)


def _first_of_pydantics(error: Any) -> str:
    fault = error.errors()[0]
    where = ".".join(map(str, fault["loc"]))[:80]
    cause = "no such key" if fault["type"] == "extra_forbidden" else fault["msg"]
    cause = str(cause).removeprefix("Value error, ")
    return f"{where}: {cause}" if where else cause


def shortened(name: str) -> str:
    """For a message, since what is given as a name may be a whole picture, as a data URI."""
    return name if len(name) <= _LONGEST_NAME else f"{name[:100]}…{name[-60:]}"


def some_of(names: Sequence[object], most: int = 5) -> str:
    """The first few of a list that may be too long for a message."""
    shown = ", ".join(shortened(str(name)) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def printable(text: str) -> str:
    """One line that can't steer a terminal, whatever a file is called or a caption says."""
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode("ascii"), text)
