"""One tower of a safetensors file, as a file of its own, so that the rest needn't be fetched."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from cutline.files import replace, sha256_of
from cutline.model.encoders import Tower

ReadRange = Callable[[int, int], bytes]
"""The whole file's bytes from an offset, up to this many."""

_CHUNK_BYTES = 16 << 20
_LARGEST_HEADER = 1 << 20


def cut_out(tower: Tower, read: ReadRange, path: Path) -> None:
    """It continues an earlier try. Raises ValueError if the result isn't the tower."""
    from filelock import FileLock  # It imports asyncio, which is slow.
    from huggingface_hub.utils import tqdm

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if path.is_file():  # Another process fetched it meanwhile.
            return
        header, first, end = _header_and_span(tower.prefix, read)
        with (partial := path.with_suffix(".partial")).open("ab") as file:
            file.write(header[file.tell() :])
            done = file.tell() - len(header)
            with tqdm(
                desc=path.name, initial=done, total=end - first, unit="B", unit_scale=True
            ) as bar:
                for at in range(first + done, end, _CHUNK_BYTES):
                    bar.update(file.write(_exactly(read, at, min(_CHUNK_BYTES, end - at))))
                    file.flush()
            os.fsync(file.fileno())
        if sha256_of(partial) != tower.sha256:
            partial.unlink()
            raise ValueError("its checksum is wrong, so it is damaged or another version")
        replace(partial, path)


def read_from(path: Path, first: int, count: int) -> bytes:
    with path.open("rb") as file:
        file.seek(first)
        return file.read(count)


def _header_and_span(prefix: str, read: ReadRange) -> tuple[bytes, int, int]:
    """The new file's header, and where its tensors lie in the old one."""
    length = int.from_bytes(_exactly(read, 0, 8), "little")
    if length > _LARGEST_HEADER:
        raise ValueError("it is not a safetensors file")
    listed = json.loads(_exactly(read, 8, length))
    own = {key: it for key, it in listed.items() if key.startswith(prefix)}
    if not own:
        raise ValueError(f"it has no {prefix}* tensors")
    offsets = [offset for it in own.values() for offset in it["data_offsets"]]
    first, end = min(offsets), max(offsets)
    for it in own.values():
        it["data_offsets"] = [offset - first for offset in it["data_offsets"]]
    text = json.dumps(own, sort_keys=True, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # So that the tensors are aligned.
    return len(text).to_bytes(8, "little") + text, 8 + length + first, 8 + length + end


def _exactly(read: ReadRange, first: int, count: int) -> bytes:
    if len(content := read(first, count)) != count:
        raise ValueError("it is cut short")
    return content
