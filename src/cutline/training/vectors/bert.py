"""BERT's contextual vectors: its last layer, averaged over each word's occurrences."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from cutline.errors import RecipeError, cause_of
from cutline.events import Listener, Progress
from cutline.hub import is_hub_name
from cutline.networks.quietly import quiet_transformers

_SHORT_NAMES = {"bert": "google-bert/bert-base-uncased"}
_FILE_SUFFIXES = (".txt", ".vec", ".gz", ".bin", ".zip")
_BATCH = 64


class Bert:
    def __init__(self, source: str, device: torch.device) -> None:
        from transformers import AutoModel, AutoTokenizer

        name, folder = _SHORT_NAMES.get(source, source), Path(source).expanduser()
        if name == source and folder.is_dir():
            name = str(folder)
        elif not is_hub_name(name) or name.endswith(_FILE_SUFFIXES):
            raise RecipeError(
                f"embeddings.source: {source}: no such file. Give a GloVe or word2vec text file, "
                "bert, or a model like it by hub name or folder"
            )
        self._device = device
        try:
            with quiet_transformers():
                self._tokeniser = AutoTokenizer.from_pretrained(
                    name, add_prefix_space=True, trust_remote_code=False
                )
                self._model, report = AutoModel.from_pretrained(
                    name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True,
                    use_safetensors=True,
                )  # fmt: skip
        except Exception as error:  # The kinds depend on the hub's client and on the model.
            raise RecipeError(f"embeddings.source: can't load {name}: {cause_of(error)}") from error
        if any(not key.startswith("pooler") for key in report["missing_keys"]):
            raise RecipeError(f"embeddings.source: {name} lacks some of its weights")

    @torch.inference_mode()
    def average(
        self, captions: Sequence[list[str]], listener: Listener
    ) -> dict[str, NDArray[np.float32]]:
        """An occurrence is the mean of its word pieces. A word with an unknown piece has none."""
        model = self._model.eval().to(self._device)
        sums: dict[str, NDArray[np.float32]] = {}
        counts: dict[str, int] = {}
        captions = sorted(filter(None, captions), key=len)
        for first in range(0, len(captions), _BATCH):
            listener(Progress("Embedding", first, len(captions), "captions"))
            batch = captions[first : first + _BATCH]
            inputs = self._tokeniser(
                batch, is_split_into_words=True, padding=True, truncation=True, return_tensors="pt"
            )
            known = (inputs["input_ids"] != self._tokeniser.unk_token_id).numpy()
            states = model(**inputs.to(model.device)).last_hidden_state.cpu().numpy()
            for row, words in enumerate(batch):
                owners = np.array([-1 if it is None else it for it in inputs.word_ids(row)])
                for place, word in enumerate(words):
                    if (own := owners == place).any() and known[row, own].all():
                        sums[word] = sums.get(word, 0) + states[row, own].mean(axis=0)
                        counts[word] = counts.get(word, 0) + 1
        listener(Progress("Embedding", len(captions), len(captions), "captions"))
        return {word: total / np.float32(counts[word]) for word, total in sums.items()}
