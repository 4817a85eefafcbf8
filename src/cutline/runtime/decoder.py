"""A model's decoder on ONNX Runtime."""

from cutline.errors import ModelError
from cutline.runtime.folder import DECODER_FILE, START_GRAPH, STEP_GRAPH, ModelFolder
from cutline.runtime.sessions import Array, Session, open_session, read_weights, running
from cutline.search.state import Indices, Scores, State

ATTENTION = "attention"
NEXT = "next_"
"""The step graph gives `next_x` for each part `x` of the state that belongs to a hypothesis."""


class OnnxDecoder:
    """Each call runs on its caller's thread: a step is too short to share out."""

    def __init__(self, model: ModelFolder) -> None:
        self._start, self._step = _opened(model, START_GRAPH), _opened(model, STEP_GRAPH)
        self._start_graph, self._step_graph = model.path / START_GRAPH, model.path / STEP_GRAPH
        if len(outputs := self._step.get_outputs()) < 2 or outputs[0].name != "scores":
            raise ModelError(f"{self._step_graph}: not a decoder's step")
        scores, *others = outputs
        if scores.shape[2:] != [model.vocabulary.symbols]:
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
        with running(self._start_graph):
            parts = self._start.run([*self._image, *self._hypothesis], inputs)
        return State(tuple(parts[: len(self._image)]), tuple(parts[len(self._image) :]))

    def step(self, state: State, symbols: Indices) -> tuple[Scores, Array | None, State]:
        names, parts = self._image + self._hypothesis, state.image + state.hypothesis
        inputs = dict(zip(names, parts, strict=True), symbols=symbols)
        with running(self._step_graph):
            scores, *carried = self._step.run(None, inputs)
        attention = carried.pop(0) if len(carried) > len(self._hypothesis) else None
        return scores, attention, State(state.image, tuple(carried))


def _opened(model: ModelFolder, name: str) -> Session:
    is_whole, keys = bool(model.manifest.exported), model.manifest.graphs[name]
    weights = {} if is_whole else read_weights(model.file(DECODER_FILE), keys)
    with running(model.path / name):
        return open_session(model.graph(name), weights, fold=is_whole)
