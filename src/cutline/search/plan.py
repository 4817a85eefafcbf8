"""One search, fully settled: a model's recipe, with what the caller asked for laid over it."""

from dataclasses import dataclass

from cutline.errors import CutlineError, some_of
from cutline.limits import MAX_BEAM
from cutline.options import SearchOptions
from cutline.recipe import Recipe
from cutline.text.exact import split_exactly
from cutline.text.tokens import spell
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import BETWEEN, FIRST, split_words


@dataclass(frozen=True)
class Plan:
    width: int
    """Hypotheses for each image: the beam, or the number of samples."""
    max_words: int
    results: int = 1
    length_penalty: float = 0.0
    no_repeat: int = 0
    opening: tuple[int, ...] = ()
    temperature: float | None = None
    """None for beam search."""
    seed: int = 0
    whole_words: bool = False

    @classmethod
    def settle(
        cls,
        recipe: Recipe,
        vocabulary: Vocabulary,
        beam: int | None = None,
        options: SearchOptions | None = None,
    ) -> "Plan":
        asked, own = options or SearchOptions(), recipe.search
        if beam is not None and not 1 <= beam <= MAX_BEAM:
            raise CutlineError(f"beam must be from 1 to {MAX_BEAM}, not {beam}")
        if asked.sample and (beam is not None or asked.length_penalty is not None):
            raise CutlineError("--sample has no beam and no length penalty")
        if asked.sample and asked.whole_words:
            raise CutlineError("--whole-words is a way to search, and --sample doesn't search")
        if beam is not None and beam < asked.n_best:
            raise CutlineError(f"a beam of {beam} can't give the {asked.n_best} best")
        penalty = own.length_penalty if asked.length_penalty is None else asked.length_penalty
        whole_words = own.whole_words if asked.whole_words is None else asked.whole_words
        return cls(
            width=asked.n_best if asked.sample else max(beam or own.beam, asked.n_best),
            max_words=recipe.text.max_words,
            results=asked.n_best,
            length_penalty=0.0 if asked.sample else penalty,
            no_repeat=own.no_repeat if asked.no_repeat is None else asked.no_repeat,
            opening=_spelled(asked.opening, recipe, vocabulary),
            temperature=asked.temperature if asked.sample else None,
            seed=asked.seed,
            whole_words=whole_words and not asked.sample,
        )

    def signature(self) -> str:
        parts = [
            f"beam:{self.width}"
            if self.temperature is None
            else f"sample:{self.temperature:g}/{self.seed}"
        ]
        if self.whole_words:
            parts.append("whole-words")
        if self.length_penalty:
            parts.append(f"length-penalty:{self.length_penalty:g}")
        if self.no_repeat:
            parts.append(f"no-repeat:{self.no_repeat}")
        if self.opening:
            parts.append(f"opening:{'.'.join(map(str, self.opening))}")
        return "|".join(parts)


def _spelled(opening: str, recipe: Recipe, vocabulary: Vocabulary) -> tuple[int, ...]:
    if vocabulary.exact:
        words = split_exactly(" ".join(opening.split()))
    else:
        words = split_words(opening, recipe.text.lowercase)
    if not vocabulary.exact and (unknown := [it for it in words if it not in vocabulary.codes]):
        raise CutlineError(
            f"--opening: the model doesn't know {some_of([repr(it) for it in unknown])}; "
            "--prefix puts any text before a caption"
        )
    if opening.strip() and not _can_open(words, vocabulary):
        raise CutlineError(f"--opening: no caption can begin with {opening!r}")
    if len(words) >= recipe.text.max_words:
        raise CutlineError(f"--opening: the model's captions end at {recipe.text.max_words} words")
    return tuple(vocabulary.encode(words))


def _can_open(words: list[str], vocabulary: Vocabulary) -> bool:
    place = FIRST
    for word in words:
        for token in spell(word, vocabulary.codes):
            place = vocabulary.moves_of(token).get(place, "nowhere")
    return place == BETWEEN
