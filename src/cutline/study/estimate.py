"""How long trainings will take, from their operations and this machine's measured rate."""

from collections.abc import Mapping, Sequence

from cutline.corpus.examples import Corpus
from cutline.errors import CutlineError
from cutline.model.decoders import decoder_parameters
from cutline.model.encoders import DEFAULT_ENCODER, known_encoder
from cutline.recipe import Recipe
from cutline.study.design import Trial
from cutline.text.codes import word_splitter
from cutline.training.hardware import operations_a_second

# The shares of the machine's rate that each reaches, and what a run takes to start, on two cores.
_ENCODER_SHARE, _DECODER_SHARE, _SECONDS_TO_START = 0.8, 0.45, 15
# What attention's few passes over a key's channel cost, counted in a matrix product's operations.
_ATTENTION_OPERATIONS = 150
_SAMPLED_CAPTIONS = 2000


class Estimator:
    def __init__(self, corpora: Mapping[str, Corpus], device: str) -> None:
        self._corpora, self._rate = corpora, operations_a_second(device)
        self._encoded: set[object] = set()

    def seconds(self, trials: Sequence[Trial], trains: bool) -> float:
        """For one training and its tests. Each encoder's features are counted once, as uncached."""
        recipe, names = trials[0].training.recipe, trials[0].training.corpora
        corpora = [self._corpora[name] for name in names]
        examples = [it for corpus in corpora for it in corpus.examples if it.split == "train"]
        captions = [text for example in examples for text in example.captions]
        picture, caption = _operations(
            recipe, captions[:: max(1, len(captions) // _SAMPLED_CAPTIONS)]
        )
        parts = [(trial.corpus, trial.split) for trial in trials]
        searched = sum(self._size_of(*part) for part in parts)
        parts += [(name, split) for name in names for split in ("train", "val") if trains]
        encoder = trials[0].training.key if recipe.fine_tune.epochs else ""
        encoder += recipe.encoder.model_dump_json(exclude={"grid"})
        encoded = sum(self._size_of(*it) for it in set(parts) if (encoder, it) not in self._encoded)
        self._encoded |= {(encoder, part) for part in parts}
        learned = 0.0
        for name, stage in recipe.stages().items() if trains else ():
            each = len(examples) if stage.epoch_pictures == "all" else stage.epoch_pictures
            pictures = stage.epochs * min(each, len(examples))
            validated = stage.epochs * sum(self._size_of(it, "val") for it in names)
            searched += validated
            if name == "self_critical":
                learned += 5 * pictures * recipe.self_critical.hypotheses
            else:
                learned += 3 * pictures * len(captions) / max(1, len(examples))
            if name == "fine_tune":
                encoded += 2 * pictures + validated
            elif recipe.train.augment == "crop-flip":
                encoded += pictures
        decoding = (learned + 2 * recipe.search.beam * searched) * caption / _DECODER_SHARE
        return _SECONDS_TO_START + (encoded * picture / _ENCODER_SHARE + decoding) / self._rate

    def _size_of(self, corpus: str, split: str) -> int:
        return self._corpora[corpus].split_sizes().get(split, 0)


def _operations(recipe: Recipe, captions: Sequence[str]) -> tuple[float, float]:
    """Of a forward pass: the encoder's over a picture, and the decoder's over a caption."""
    encoder = known_encoder(recipe.encoder.name) or known_encoder(DEFAULT_ENCODER)
    assert encoder is not None
    text, size, words_of = recipe.text, recipe.encoder.image_size, word_splitter(recipe.text)
    said = [word for caption in captions for word in words_of(caption)[: text.max_words]]
    letters = sum(len(word) + 1 for word in said) / max(1, len(said))
    symbols_a_word = {"radix": 2, "word": 1, "character": letters}.get(text.code, 1.3)
    steps = 1 + symbols_a_word * len(said) / max(1, len(captions))
    # The output layer is as wide as the vocabulary, and a sample holds about half of that.
    symbols = {"word": 2 * len(set(said)), "character": 60}.get(text.code, text.base)
    try:
        weights = decoder_parameters(recipe.decoder, symbols, *encoder.size[1:])
    except CutlineError:
        weights = None
    side = recipe.encoder.side_of_grid(size // encoder.stride)
    attention = _ATTENTION_OPERATIONS * side**2 * recipe.decoder.attention / 3
    step = 2 * (weights or 12 * recipe.decoder.hidden**2) + attention
    return encoder.gigaflops * 1e9 * (size / 224) ** 2, steps * step
