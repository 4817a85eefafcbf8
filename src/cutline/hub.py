"""The Hugging Face hub: its names, its files, and why it failed."""

import re
from pathlib import Path

from cutline.errors import cause_of


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def hub_file(name: str, file_name: str, revision: str | None, refresh: bool = False) -> Path:
    """The network is the last resort, or with `refresh` the first. Raises the hub's own errors."""
    from huggingface_hub import constants, hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.file_download import get_hf_file_metadata

    cached = try_to_load_from_cache(name, file_name, revision=revision)
    is_pinned = revision is not None and re.fullmatch("[0-9a-f]{40}", revision)
    if isinstance(cached, str) and (is_pinned or not refresh or constants.HF_HUB_OFFLINE):
        return Path(cached)
    if cached is not None and is_pinned:
        raise FileNotFoundError(f"it has no {file_name}")
    try:
        # Offline, this fails at once; the download would first retry for half a minute.
        get_hf_file_metadata(hf_hub_url(name, file_name, revision=revision))
    except Exception as error:
        if _status_of(error) is None:
            if isinstance(cached, str):
                return Path(cached)
            raise
    return Path(hf_hub_download(name, file_name, revision=revision))


def _status_of(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def why_it_failed(error: Exception) -> str:
    status = _status_of(error) or _status_of(error.__cause__)
    return f"the hub answered {status}" if status else cause_of(error).rstrip(".")[:120]
