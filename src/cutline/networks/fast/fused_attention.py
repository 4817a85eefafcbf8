"""The compiled attention behind autograd, for one pass over one batch.

The steps add their gradients for the keys, values and vectors into one buffer
each, which autograd is handed after the last of them.
"""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# The kernel keeps a few rows of this many floats on a thread's stack.
_MOST_CHANNELS = 16_384

_SOURCE = Path(__file__).with_suffix(".c")
# Not -ffast-math, which would hide NaNs and change how the whole process rounds.
_FLAGS = "-O3 -shared -fPIC -fno-math-errno -fassociative-math -fno-signed-zeros -fno-trapping-math"
# The best that the compiler takes. GCC's OpenMP is torch's own, so they share their threads.
_TARGETS = ("-march=native -mprefer-vector-width=512", "-mcpu=native", "")
_THREADING = ("-fopenmp", "")
_SECONDS = 60


class FusedAttention:
    """Its tensors are (C, 1, ...), as a step's are when each caption is its own image."""

    def __init__(self, kernel: "_Kernel", gate: Tensor) -> None:
        self._kernel, self._gate = kernel, gate

    @classmethod
    def where_possible(
        cls,
        keys: Tensor,
        values: Tensor,
        images: Tensor,
        score: Tensor,
        heads: int = 1,
        norm: nn.LayerNorm | None = None,
    ) -> "FusedAttention | None":
        """With a norm it is COMIC's attention, and without, that of Show, Attend and Tell."""
        k, q = keys.shape[2], values.shape[2]
        if not keys.is_cpu or keys.dtype == torch.float64 or max(k, q) > _MOST_CHANNELS:
            return None
        if (library := compiled(k, heads, q, norm is not None)) is None:
            return None
        vectors = torch.stack([score, *((score, score) if norm is None else norm.parameters())])
        shared = [it.float().contiguous() for it in (keys, values, vectors)]
        kernel = _Kernel(library, heads, images, *shared)
        return cls(kernel, _AfterAllSteps.apply(kernel, *shared))

    def scores(self, query: Tensor) -> Tensor:
        """(C, 1, k) → (C, 1, g, L)"""
        scores: Tensor = _Score.apply(self._kernel, self._gate, query.float().contiguous())
        return scores

    def context(self, weights: Tensor) -> Tensor:
        """(C, 1, g, L) → (C, 1, q)"""
        context: Tensor = _Weigh.apply(self._kernel, self._gate, weights.float().contiguous())
        return context


class _Kernel:
    def __init__(
        self,
        library: ctypes.CDLL,
        heads: int,
        images: Tensor,
        keys: Tensor,
        values: Tensor,
        vectors: Tensor,
    ) -> None:
        self._library, self._images = library, images.contiguous()
        self._orders: dict[int, Tensor] = {}
        self.heads, self.locations, self.threads = heads, keys.shape[1], torch.get_num_threads()
        self.keys, self.values, self.vectors = keys.detach(), values.detach(), vectors.detach()
        self.d_keys = torch.zeros_like(keys)
        self.d_values = torch.zeros_like(values) if values.requires_grad else None
        self.d_vectors = vectors.new_zeros(self.threads, *vectors.shape)

    def run(self, name: str, captions: int, *tensors: Tensor | None) -> None:
        if captions not in self._orders:
            self._orders[captions] = self._images[:captions].argsort(stable=True)
        given = (self._orders[captions], self._images, *tensors)
        pointers = (ctypes.c_void_p(None if it is None else it.data_ptr()) for it in given)
        getattr(self._library, name)(self.threads, captions, self.locations, *pointers)


class _AfterAllSteps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: _Kernel, *shared: Tensor) -> Tensor:
        ctx.kernel = kernel
        return shared[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        kernel = ctx.kernel
        return None, kernel.d_keys, kernel.d_values, kernel.d_vectors.sum(dim=0)


class _Score(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: _Kernel, gate: Tensor, queries: Tensor) -> Tensor:
        ctx.kernel = kernel
        ctx.save_for_backward(queries)
        scores = queries.new_empty(len(queries), 1, kernel.heads, kernel.locations)
        kernel.run("score", len(queries), kernel.keys, kernel.vectors, queries, scores)
        return scores

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        kernel, (queries,), d_scores = ctx.kernel, ctx.saved_tensors, gradients[0].contiguous()
        d_queries = queries.new_zeros(kernel.threads, *queries.shape)
        inputs = kernel.keys, kernel.vectors, queries, d_scores
        outputs = kernel.d_keys, d_queries, kernel.d_vectors
        kernel.run("score_backward", len(queries), *inputs, *outputs)
        return None, queries.new_zeros(()), d_queries.sum(dim=0)


class _Weigh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: _Kernel, gate: Tensor, weights: Tensor) -> Tensor:
        ctx.kernel = kernel
        ctx.save_for_backward(weights)
        contexts = weights.new_empty(len(weights), 1, kernel.values.shape[2])
        kernel.run("weigh", len(weights), kernel.values, weights, contexts)
        return contexts

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        kernel, (weights,), d_contexts = ctx.kernel, ctx.saved_tensors, gradients[0].contiguous()
        d_weights = torch.empty_like(weights)
        inputs = kernel.values, weights, d_contexts
        kernel.run("weigh_backward", len(weights), *inputs, d_weights, kernel.d_values)
        return None, weights.new_zeros(()), d_weights


@cache
def compiled(channels: int, heads: int, context: int, normed: bool) -> ctypes.CDLL | None:
    """None where there is no compiler. It takes about a second, so nothing is kept on disk."""
    if not (compiler := _compiler()):
        return None
    sizes = [f"-DK={channels}", f"-DG={heads}", f"-DQ={context}", f"-DNORMED={normed:d}"]
    with suppress(OSError), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = os.path.join(folder, "attention.so")
        for target, threading in product(_TARGETS, _threading_of(compiler)):
            flags = f"{_FLAGS} {target} {threading}".split()
            command = [*compiler, *flags, *sizes, str(_SOURCE), "-o", library, "-lm"]
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(command, check=True, capture_output=True, timeout=_SECONDS)
                return ctypes.CDLL(library)
    return None


def _compiler() -> list[str]:
    if sys.platform == "win32":
        return []
    if "CC" in os.environ:
        return shlex.split(os.environ["CC"])
    # Without its developer tools, a Mac's `cc` only opens a window that offers them.
    if sys.platform == "darwin" and not _says(["xcode-select", "-p"]):
        return []
    return list(filter(shutil.which, ("cc", "gcc", "clang")))[:1]


def _threading_of(compiler: list[str]) -> tuple[str, ...]:
    """Clang's OpenMP would be a second one in the process, and the two would fight for cores."""
    return _THREADING[1:] if "clang" in _says([*compiler, "--version"]) else _THREADING


def _says(command: list[str]) -> str:
    try:
        return subprocess.run(command, capture_output=True, timeout=_SECONDS).stdout.decode(
            "latin1"
        )
    except (OSError, subprocess.SubprocessError):
        return ""
