"""The tensors in a file of `torch.save`, without unpickling it.

Such a file describes its tensors in pickle's opcodes. Here they only build lists, dictionaries and
inert notes of what pickle would have called: nothing that the file names is imported or run.
"""

import pickletools
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

_DTYPES = {
    "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Double": torch.float64, "Long": torch.int64, "Int": torch.int32, "Short": torch.int16,
    "Char": torch.int8, "Byte": torch.uint8, "Bool": torch.bool,
}  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class _Call(dict[Any, Any]):
    """A call that was not made, with the items that were then put into its result."""

    def __init__(self, name: object, arguments: Any) -> None:
        is_ordered = name == "collections OrderedDict"
        super().__init__(*arguments if is_ordered else ())
        self.name, self.arguments = name, arguments


def read_pth(path: Path) -> dict[str, Tensor]:
    """Those at the top, or under `state_dict`. A damaged file may raise any built-in error."""
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\3\4"
        file.seek(0)
        if is_zip:
            archive = zipfile.ZipFile(file)
            top = archive.namelist()[0].partition("/")[0]
            return _tensors(_parsed(archive.open(f"{top}/data.pkl"), {}), _members(archive, top))
        # Before torch 1.6: five pickles, then each storage behind its length.
        dtypes: dict[str, torch.dtype] = {}
        if _parsed(file, dtypes) != _LEGACY_MAGIC:
            raise ValueError("not a file of torch.save")
        *_, stored, keys = (_parsed(file, dtypes) for _ in range(4))
        left, storages = path.stat().st_size, {}
        for key in keys:
            size = int.from_bytes(file.read(8), "little") * dtypes[key].itemsize
            storages[key] = bytearray(file.read(min(size, left)))
        return _tensors(stored, storages.__getitem__)


def _members(archive: zipfile.ZipFile, top: str) -> Callable[[str], bytearray]:
    return cache(lambda key: bytearray(archive.read(f"{top}/data/{key}")))


def _tensors(stored: Any, content_of: Callable[[str], bytearray]) -> dict[str, Tensor]:
    tensors = {}
    for key, value in stored.get("state_dict", stored).items():
        if isinstance(value, _Call) and value.name == "torch._utils _rebuild_parameter":
            value = value.arguments[0]
        if isinstance(value, _Call) and value.name == "torch._utils _rebuild_tensor_v2":
            (dtype, storage), offset, shape, strides, *_ = value.arguments
            content = content_of(storage)
            flat = (
                torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)
            )
            tensors[str(key)] = flat.as_strided(shape, strides, offset)
    if not tensors:
        raise ValueError("it holds no dictionary of tensors; save the network's state_dict()")
    return tensors


def _parsed(file: IO[bytes], dtypes: dict[str, torch.dtype]) -> Any:
    """One pickle's value. `dtypes` gains the type of each storage that it mentions."""
    stacks: list[list[Any]] = [[]]  # A mark begins another.
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(file):
        name, wanted = opcode.name, opcode.stack_before
        if name == "MARK":
            stacks.append([])
            continue
        if pickletools.markobject in wanted:
            taken = stacks.pop()
        else:
            kept = name in ("APPEND", "SETITEM", "BUILD", "MEMOIZE", "STOP")
            taken = [stacks[-1].pop() for _ in wanted[kept:]][::-1]
        stack = stacks[-1]
        if name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.startswith("APPEND") and isinstance(stack[-1], list):
            stack[-1] += taken
        elif name.startswith("SETITEM"):
            pairs = zip(taken[::2], taken[1::2], strict=True)
            stack[-1].update(pair for pair in pairs if isinstance(pair[0], str))
        elif name == "BINPERSID":
            _, kind, key, *_ = taken[0]
            dtypes[key] = _DTYPES[kind.rpartition(" ")[2].removesuffix("Storage")]
            stack.append((dtypes[key], key))
        elif name.endswith("GET"):
            stack.append(memo[argument])
        elif name not in ("PROTO", "FRAME", "BUILD", "STOP", "APPEND", "APPENDS", "ADDITEMS"):
            stack.append(_value(name, argument, taken))
    return stacks[-1][-1]


def _value(opcode: str, argument: object, taken: list[Any]) -> object:
    if opcode in ("REDUCE", "NEWOBJ"):
        return _Call(*taken)
    if opcode == "STACK_GLOBAL":
        return " ".join(taken)
    if opcode == "EMPTY_DICT":
        return {}
    if "TUPLE" in opcode or "LIST" in opcode or "SET" in opcode:
        return taken
    return _CONSTANTS.get(opcode, argument)
