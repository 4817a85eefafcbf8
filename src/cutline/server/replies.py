"""What the routes answer, and what OpenAPI says that they take."""

from typing import Any

from pydantic import BaseModel, Field

from cutline.errors import ImageError, ReplyError, TooManyPixelsError
from cutline.search.word_details import Word
from cutline.server.batching import Outcome

_STATUSES: dict[type[ImageError], int] = {TooManyPixelsError: 413, ReplyError: 502}


class Refusal(BaseModel):
    error: str


class CaptionWord(BaseModel):
    text: str
    probability: float
    attention: list[float] | None = Field(
        None, description="Over a square grid, row by row; the mean of the heads."
    )


class Alternative(BaseModel):
    text: str
    score: float | None = None


class Captioned(BaseModel):
    file_name: str | None = None
    text: str
    score: float | None = Field(
        None, description="The natural logarithm of the caption's probability."
    )
    confidence: float | None = Field(
        None, description="From 0 to 1. Under 0.1, the caption is a guess."
    )
    alternatives: list[Alternative] | None = None
    keywords: list[str] | None = Field(default=None, description="Best first, if asked for.")
    words: list[CaptionWord] | None = None
    preview: str | None = Field(default=None, description="A small upright JPEG, as a data URL.")


class Failed(Refusal):
    file_name: str | None = None
    status: int


class Captions(BaseModel):
    captions: list[Captioned | Failed] = Field(description="One for each picture, in order.")


class Generated(BaseModel):
    generated_text: str


class Health(BaseModel):
    status: str
    pictures: int = Field(description="Arriving, waiting or being captioned.")
    queue: int = Field(description="The most that there may be.")


def reply_to(outcome: Outcome, name: str | None, with_keywords: bool = False) -> Captioned | Failed:
    if isinstance(outcome, ImageError):
        status = _STATUSES.get(type(outcome), 422)
        return Failed(file_name=name, error=str(outcome), status=status)
    caption, words = outcome
    return Captioned(
        file_name=name,
        text=caption.text,
        score=caption.score,
        confidence=caption.confidence,
        alternatives=[Alternative(text=it.text, score=it.score) for it in caption.alternatives]
        or None,
        keywords=list(caption.keywords) if with_keywords else None,
        words=None if words is None else [_word(it) for it in words if it.text.strip()],
    )


def _word(word: Word) -> CaptionWord:
    looked = None if word.attention is None else word.attention.mean(axis=0, dtype=float).round(5)
    attention = None if looked is None else looked.tolist()
    return CaptionWord(text=word.text, probability=word.probability, attention=attention)


_FILE = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "contentEncoding": "base64"}
_INPUTS = {"anyOf": [_BASE64, {"type": "array", "items": _BASE64, "minItems": 1}]}
_FILES = {"type": "array", "items": _FILE, "minItems": 1}

TAKES_PICTURES: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _FILE},
            "multipart/form-data": {
                "schema": {"type": "object", "properties": {"files": _FILES}, "required": ["files"]}
            },
            "application/json": {
                "schema": {
                    "type": "object",
                    "properties": {"inputs": _INPUTS},
                    "required": ["inputs"],
                }
            },
        },
    }
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        400: "The body is malformed.",
        401: "The token is missing or wrong.",
        403: "Without a token, only this machine's own name is answered to.",
        408: "The upload took too long.",
        413: "Too many bytes, pictures or pixels.",
        422: "No picture could be read, or the model has no keywords to give.",
        502: "A large model gave no usable reply.",
        503: "The queue is full. Retry-After says how long to wait.",
    }.items()
}
