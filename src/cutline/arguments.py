"""Checking the public interface's arguments against their annotations, before any work begins.

The check is loose on purpose: NumPy's numbers, any iterable and anything with `items` all pass.
"""

import dataclasses
import functools
import inspect
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from cutline.errors import ArgumentTypeError, CutlineError

_Checked = TypeVar("_Checked", bound=Callable[..., Any])
_TEXTS = (str, bytes, os.PathLike)
_LEFT_TO_THE_LOADER = "image"
"""An `ImageError` says what is wrong with a picture."""

_KINDS: dict[object, tuple[str, Callable[[Any], bool]]] = {
    bool: ("True or False", lambda it: not isinstance(it, Sized) and it in (True, False)),
    int: ("a whole number", lambda it: hasattr(it, "__index__")),
    float: ("a number", lambda it: isinstance(it, numbers.Real) or hasattr(it, "__float__")),
    str: ("a string", lambda it: isinstance(it, str)),
    os.PathLike: ("a path", lambda it: isinstance(it, os.PathLike)),
    Callable: ("a function", callable),
    Mapping: ("a dictionary", lambda it: hasattr(it, "items")),
    Sequence: ("a list", lambda it: isinstance(it, Iterable) and not isinstance(it, _TEXTS)),
    Iterable: ("a list", lambda it: isinstance(it, Iterable) or hasattr(it, "__getitem__")),
    types.NoneType: ("", lambda it: it is None),
}


def checked(target: _Checked) -> _Checked:
    """For a function or a dataclass. None stands for a default that is false or empty."""
    if dataclasses.is_dataclass(target):
        record: Any = target
        record.__init__ = checked(record.__init__)
        return cast(_Checked, record)

    signature = functools.cache(lambda: inspect.signature(target))

    @functools.wraps(target)
    def checking(*by_place: Any, **by_name: Any) -> Any:
        parameters = signature().parameters
        for name, value in [*zip(parameters, by_place, strict=False), *by_name.items()]:
            if name not in parameters or name == _LEFT_TO_THE_LOADER:
                continue
            if value is None and name in by_name and not parameters[name].default:
                del by_name[name]
                continue
            annotation = parameters[name].annotation
            is_whole = isinstance(value, float) and value.is_integer()
            if is_whole and name in by_name and int in _options_in(annotation):
                by_name[name] = value = int(value)
            _check(name, value, annotation)
        return target(*by_place, **by_name)

    return cast(_Checked, checking)


def _check(name: str, value: object, annotation: Any) -> None:
    if _fits(value, annotation):
        return
    options = _options_in(annotation)
    choices = [it for option in options if get_origin(option) is Literal for it in get_args(option)]
    if choices:
        raise CutlineError(f"{name} must be one of {', '.join(choices)}, not {value!r:.60}")
    kinds = [get_origin(option) or option for option in options]
    called = [_KINDS[it][0] if it in _KINDS else f"a {it.__name__}" for it in kinds]
    wanted = " or ".join(filter(None, called)).replace("a string or a path", "a path")
    shown = " ".join(repr(value)[:60].split())
    if Sequence in kinds and isinstance(value, list | tuple):
        item = get_args(options[kinds.index(Sequence)])[0]
        for at, it in enumerate(value):
            _check(f"{name}[{at}]", it, item)
    raise ArgumentTypeError(f"{name} must be {wanted}, not {type(value).__name__}: {shown}")


def _options_in(annotation: Any) -> tuple[Any, ...]:
    is_a_union = get_origin(annotation) in (typing.Union, types.UnionType)
    return get_args(annotation) if is_a_union else (annotation,)


def _fits(value: object, annotation: Any) -> bool:
    if len(options := _options_in(annotation)) > 1:
        return any(_fits(value, option) for option in options)
    kind = get_origin(annotation) or annotation
    if kind is Literal:
        return isinstance(value, str) and value in get_args(annotation)
    if kind is Sequence and isinstance(value, list | tuple):
        return all(_fits(item, get_args(annotation)[0]) for item in value)
    if kind in _KINDS:
        return _KINDS[kind][1](value)
    return not dataclasses.is_dataclass(kind) or isinstance(value, cast(type, kind))
