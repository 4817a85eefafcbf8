"""A model's decoder on ONNX Runtime."""

from cutline.errors import ModelError, cause_of
from cutline.runtime.folder import DECODER_FILE, START_GRAPH, STEP_GRAPH, ModelFolder
from cutline.runtime.sessions import Array, Session, open_session, open_whole, read_weights
from cutline.search.state import Indices, Scores, State

ATTENTION = "attention"
NEXT = "next_"
"""The step graph gives `next_x` for each part `x` of the state that belongs to a hypothesis."""


class OnnxDecoder:
    """Each call runs on its caller's thread: a step is too short to share out."""

    def __init__(self, model: ModelFolder) -> None:
        self._start, self._step = _opened(model, START_GRAPH), _opened(model, STEP_GRAPH)
        scores, *others = self._step.get_outputs()
        if scores.shape[-1] != model.vocabulary.symbols:
            raise ModelError(
                f"{model.path}: the vocabulary and the decoder are of different models"
            )
        self._hypothesis = [it.name.removeprefix(NEXT) for it in others if it.name != ATTENTION]
        parts = [output.name for output in self._start.get_outputs()]
        # COMIC's attention makes a context that only the next step reads.
        self.attends_ahead = "context" in self._hypothesis
        self._image = [name for name in parts if name not in self._hypothesis]

    def start(self, features: Array, embedding: Array) -> State:
        inputs = {"features": features, "embedding": embedding}
        parts = self._start.run([*self._image, *self._hypothesis], inputs)
        return State(tuple(parts[: len(self._image)]), tuple(parts[len(self._image) :]))

    def step(self, state: State, symbols: Indices) -> tuple[Scores, Array | None, State]:
        names, parts = self._image + self._hypothesis, state.image + state.hypothesis
        inputs = dict(zip(names, parts, strict=True), symbols=symbols)
        scores, *carried = self._step.run(None, inputs)
        attention = carried.pop(0) if len(carried) > len(self._hypothesis) else None
        return scores, attention, State(state.image, tuple(carried))


def _opened(model: ModelFolder, name: str) -> Session:
    if model.manifest.exported:
        return open_whole(model.path / name)
    weights = read_weights(model.path / DECODER_FILE, model.manifest.graphs[name])
    try:
        return open_session((model.path / name).read_bytes(), weights, fold=False)
    except Exception as error:
        raise ModelError(
            f"{model.path / name}: can't be run with {DECODER_FILE}: {cause_of(error)}"
        ) from error
