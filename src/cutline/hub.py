"""The Hugging Face hub: its names, its files, and why it failed."""

import re
from pathlib import Path

from cutline.errors import cause_of

_COMMIT = re.compile("[0-9a-f]{40}")


def is_hub_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def hub_file(name: str, file_name: str, revision: str | None, refresh: bool = False) -> Path:
    """The network is the last resort, or with `refresh` the first. Raises the hub's own errors."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, file_name, revision=revision)
    if isinstance(cached, str) and not refresh:
        return Path(cached)
    if cached is not None and not isinstance(cached, str) and _COMMIT.fullmatch(revision or ""):
        raise FileNotFoundError(f"it has no {file_name}")  # The cache remembers that too.
    return Path(hf_hub_download(name, file_name, revision=revision))


def cached_hub_file(name: str, file_name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(name, file_name, revision=revision)
    return Path(cached) if isinstance(cached, str) else None


def hub_range(name: str, file_name: str, revision: str | None, first: int, count: int) -> bytes:
    """Some of a file's bytes. Raises the hub's own errors, once its retries are used up."""
    from huggingface_hub import constants, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

    headers = build_hf_headers() | {"Range": f"bytes={first}-{first + count - 1}"}
    address = hf_hub_url(name, file_name, revision=revision)
    reply = http_backoff("GET", address, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
    hf_raise_for_status(reply)
    if reply.status_code != 206:
        raise OSError(f"{constants.ENDPOINT} doesn't send parts of files")
    return reply.content


def _status_of(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def why_it_failed(error: Exception) -> str:
    from huggingface_hub import constants
    from huggingface_hub.errors import LocalEntryNotFoundError

    if constants.HF_HUB_OFFLINE:
        return (
            "it isn't in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids a download"
        )
    status = _status_of(error) or _status_of(error.__cause__)
    if status in (401, 403):  # Without a token, the hub also answers so for a name that it lacks.
        return (
            f"the hub answered {status}: the name is wrong, or the model is private or gated and "
            "needs an HF_TOKEN that may read it"
        )
    if status:
        return f"the hub answered {status}"
    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        return f"{constants.ENDPOINT} can't be reached: {_briefly(error.__cause__)}"
    return _briefly(error)


def _briefly(error: BaseException) -> str:
    return cause_of(error).rstrip(".")[:120]
