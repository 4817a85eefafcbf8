"""The Hugging Face hub: its names, and why it failed."""

import re

from cutline.errors import cause_of


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def why_it_failed(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"the hub answered {status}" if status else cause_of(error).rstrip(".")[:120]
