"""`vlm:NAME`: an image-text-to-text model of `transformers`, in this process."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cutline.errors import CutlineError, ModelError, cause_of
from cutline.inference.engine import Pace
from cutline.inference.large import DEFAULT_PROMPT, Halt, NoReply, Question
from cutline.machine import usable_cores
from cutline.networks.backbones import quiet_transformers
from cutline.networks.devices import device_named, has_fast_bfloat16
from cutline.networks.pretrained import load_pretrained
from cutline.options import LargeLimits, Speed

# Each step reads all the weights, however many pictures share it.
_BATCH = 8
_LOOP_TOKENS, _LONGEST_PERIOD = 60, 20


class Vlm:
    takes_opening = True
    destination = ""

    def __init__(self, name: str, speed: Speed) -> None:
        for flag, is_given in {
            "--fast": speed.fast,
            "--precision int8": speed.precision == "int8",
            "--device coreml": speed.device == "coreml",
        }.items():
            if is_given:
                raise CutlineError(f"{flag} is for cutline's own models, and not for {name}")
        self._location = name.partition(":")[2]
        self.name = name
        self._files: list[object] = []
        if os.path.isdir(self._location):
            folder = Path(os.path.realpath(self._location))
            self.name, self._location = f"vlm:{folder.name}", str(folder)
            found = ((it.name, it.stat()) for it in sorted(folder.glob("*.safetensors")))
            self._files = [[file, it.st_size, it.st_mtime_ns] for file, it in found]
        self._limits = LargeLimits.from_environment()
        self._device = device_named(speed.device)
        is_halved = speed.precision == "auto" and has_fast_bfloat16(self._device)
        self._dtype = torch.bfloat16 if is_halved else torch.float32
        self._lock = threading.Lock()
        self._processor: Any = None
        self._network: Any = None

    def identity(self) -> dict[str, object]:
        return {"model": self.name, "files": self._files, "tiles": self._limits.tiles}

    def open(self) -> Pace:
        from transformers import AutoModelForImageTextToText

        with self._lock:
            if self._network is None:
                self._processor, network = load_pretrained(
                    self._location, AutoModelForImageTextToText, self._dtype, self.name
                )
                try:
                    self._network = network.to(self._device)
                except torch.OutOfMemoryError:
                    raise ModelError(
                        f"{self.name}: too large for the GPU; try --device cpu"
                    ) from None
        return Pace(1, captioned_together=_BATCH if self._processor.chat_template else 1)

    def replies(
        self, pictures: Sequence[Image.Image], question: Question, halt: Halt
    ) -> list[str | NoReply]:
        try:
            with self._lock, quiet_transformers(), torch.inference_mode():
                torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
                return self._generate(pictures, question, halt)
        except CutlineError:
            raise
        except Exception as error:  # Each architecture has its own ways to fail.
            if not isinstance(error, torch.OutOfMemoryError) or len(pictures) == 1:
                raise ModelError(f"{self.name}: failed: {cause_of(error)[:300]}") from error
        return [reply for it in pictures for reply in self.replies([it], question, halt)]

    def _generate(
        self, pictures: Sequence[Image.Image], question: Question, halt: Halt
    ) -> list[str | NoReply]:
        inputs = self._inputs(pictures, question).to(self._device, self._dtype)
        looping = torch.zeros(len(pictures), dtype=torch.bool, device=self._device)
        ends = self._network.generation_config.eos_token_id
        ends = torch.tensor([ends] if isinstance(ends, int) else ends or [], device=self._device)
        lengths: list[int] = []

        def is_over(tokens: Tensor, scores: object, **_: object) -> Tensor:
            halt.check()
            lengths.append(tokens.shape[1])
            new = tokens[:, lengths[0] - 1 :]
            looping.logical_or_(_loops(new) & ~torch.isin(new, ends).any(dim=1))
            return looping

        tokens = self._network.generate(
            **inputs, max_new_tokens=self._limits.max_tokens, do_sample=False, num_beams=1,
            stopping_criteria=[is_over],
        )  # fmt: skip
        new = tokens[:, lengths[0] - 1 :]
        is_cut = ~torch.isin(new, ends).any(dim=1) & (new.shape[1] >= self._limits.max_tokens)
        texts = self._processor.batch_decode(new, skip_special_tokens=True)
        return [
            NoReply("the reply repeats itself without end") if loops
            else NoReply(self._limits.cut_off) if cut
            else _joined(question.opening, text)
            for text, loops, cut in zip(texts, looping, is_cut, strict=True)
        ]  # fmt: skip

    def _inputs(self, pictures: Sequence[Image.Image], question: Question) -> Any:
        processor = self._processor
        options: dict[str, Any] = {"return_tensors": "pt"}
        if hasattr(getattr(processor, "image_processor", None), "do_image_splitting"):
            options["do_image_splitting"] = bool(self._limits.tiles)
        if not processor.chat_template:  # As BLIP, which describes a picture unasked.
            prompt = "" if question.prompt == DEFAULT_PROMPT else question.prompt
            text = " ".join(filter(None, (prompt, question.opening)))
            return processor(images=list(pictures), text=[text] if text else None, **options)
        content = [{"type": "image"}, {"type": "text", "text": question.prompt}]
        turns: list[Any] = [{"role": "user", "content": content}]
        if question.opening:
            opening = [{"type": "text", "text": question.opening}]
            turns.append({"role": "assistant", "content": opening})
        text = processor.apply_chat_template(
            turns, add_generation_prompt=not question.opening,
            continue_final_message=bool(question.opening),
        )  # fmt: skip
        start = processor.tokenizer.bos_token
        return processor(
            images=[[it] for it in pictures], text=[text] * len(pictures), padding=True,
            padding_side="left", add_special_tokens=not (start and text.startswith(start)),
            **options,
        )  # fmt: skip


def _loops(tokens: Tensor) -> Tensor:
    """Whether each row ends in one short run, over and over. It would hold up its whole batch."""
    last = tokens[:, -_LOOP_TOKENS:]
    if last.shape[1] < _LOOP_TOKENS:
        return torch.zeros_like(last[:, 0], dtype=torch.bool)
    periods = range(1, _LONGEST_PERIOD + 1)
    return torch.stack([(last[:, it:] == last[:, :-it]).all(dim=1) for it in periods]).any(dim=0)


def _joined(opening: str, rest: str) -> str:
    """Some tokenisers drop a text's first space. Scripts without spaces have none to lose."""
    needs_space = opening[-1:].isascii() and rest[:1].isascii() and rest[:1].isalnum()
    return opening + (" " if opening and needs_space else "") + rest
