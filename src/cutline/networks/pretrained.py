"""Other people's models from `transformers`, as data: no code or pickle of theirs is ever run."""

import os
from contextlib import suppress
from typing import Any

import torch

from cutline.errors import ModelError, cause_of
from cutline.hub import is_hub_name, why_it_failed
from cutline.networks.backbones import quiet_transformers


def load_pretrained(location: str, loader: Any, dtype: torch.dtype, called: str) -> tuple[Any, Any]:
    """Its processor and its network, from a folder, `owner/name` or `owner/name@revision`."""
    from transformers import AutoProcessor

    is_a_folder = os.path.isdir(location)
    name, _, revision = (location, "", "") if is_a_folder else location.partition("@")
    if not is_a_folder and not is_hub_name(name):
        raise ModelError(f"{called}: neither a folder nor a hub name, which is owner/name")

    def load(from_disk: bool) -> tuple[Any, Any]:
        where = {"revision": revision or None, "local_files_only": from_disk}
        processor = AutoProcessor.from_pretrained(name, trust_remote_code=False, **where)
        # Through the last two, a configuration could name a kernel to fetch from the hub.
        network = loader.from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, dtype=dtype, **where,
            attn_implementation=None, experts_implementation=None, output_loading_info=True,
        )  # fmt: skip
        return processor, network

    try:
        with quiet_transformers():
            loaded = None
            if not is_a_folder:
                with suppress(OSError, ValueError):  # The network is the last resort.
                    loaded = load(from_disk=True)
            processor, (network, report) = loaded or load(from_disk=is_a_folder)
    except Exception as error:  # Each architecture has its own ways to fail.
        raise ModelError(f"{called}: {_why(error, is_a_folder)}") from error
    if missing := sorted(report["missing_keys"]):  # They would be random, with only a warning.
        raise ModelError(f"{called}: its weights lack {missing[0]}")
    return processor, network.eval()


def _why(error: Exception, is_a_folder: bool) -> str:
    if "trust_remote_code" in str(error):
        return "it needs code of its own, which cutline never runs; serve it, and use api:"
    if "Unrecognized configuration class" in str(error):
        return "not a model of the kind that is needed here, which takes pictures and text"
    if isinstance(error, OSError) and error.__cause__ and not is_a_folder:
        if isinstance(error.__cause__, Exception):
            return f"can't download it: {why_it_failed(error.__cause__)}"
    return f"can't be loaded: {cause_of(error)[:300]}"
