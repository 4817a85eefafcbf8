"""`api:NAME`: a large model behind a server that speaks OpenAI's chat protocol.

The retries are ours and not the client's, so that one `Retry-After` holds back every thread, and
so that a stopped job doesn't wait for them.
"""

import base64
import io
import ipaddress
import math
import os
import random
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import openai
from PIL import Image

from cutline.documents import parse_json
from cutline.errors import CutlineError, EndpointError, cause_of
from cutline.inference.engine import Pace
from cutline.inference.large import Halt, NoReply, Question
from cutline.options import LargeLimits, Speed

KEY_VARIABLE = "OPENAI_API_KEY"

_TRIES = 5
_TRIES_IF_LATE = 2  # A request that timed out may still have been paid for.
_FIRST_WAIT, _LONGEST_WAIT, _CONNECT_SECONDS = 0.5, 600, 10
_MOST_FAILURES_IN_A_ROW = 8
_PASSING = (408, 409, 425, 429)
# Servers disagree on the status for a model that they lack, or that can't see.
_WRONG_MODEL = re.compile(
    r"model.{0,120}(not.found|not.exist|not.loaded|not a valid|n[o']t support|is not a multimodal)"
    r"|(invalid|unknown|unsupported|no such|not a valid|no) models?\b"
    r"|image.{0,20}(is not|only) supported (by|-|for this)|pinned to",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit|billing_not_active")


class Endpoint:
    takes_opening = False

    def __init__(self, name: str, address: str | None, speed: Speed) -> None:
        if speed != Speed():
            raise CutlineError(
                f"{name} runs at its endpoint, so --precision, --fast and --device have no use"
            )
        self.name, self._limits = name, LargeLimits.from_environment()
        self._address = _checked(name, address)
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not all("!" <= sign <= "~" for sign in self._key):
            raise CutlineError(f"{KEY_VARIABLE}: a key is printable ASCII, without spaces")
        # A redirect, or a proxy for this machine's own server, would send pictures elsewhere.
        transport = openai.DefaultHttpxClient(
            follow_redirects=False, trust_env=not _is_loopback(self._address)
        )
        self._client = openai.OpenAI(
            base_url=self._address, api_key=self._key or "none", http_client=transport,
            max_retries=0, timeout=openai.Timeout(self._limits.timeout, connect=_CONNECT_SECONDS),
        )  # fmt: skip
        self._settings: dict[str, Any] = {"temperature": 0, "max_tokens": self._limits.max_tokens}
        self._slots = threading.Semaphore(self._limits.requests)
        self._has_answered, self._failures, self._paused_until = False, 0, 0.0

    @property
    def destination(self) -> str:
        return urlsplit(self._address).netloc

    def identity(self) -> dict[str, object]:
        return {"model": self.name, "endpoint": self._address}

    def open(self) -> Pace:
        return Pace(self._limits.requests)

    def replies(
        self, pictures: Sequence[Image.Image], question: Question, halt: Halt
    ) -> list[str | NoReply]:
        with self._slots:
            return [self._reply(_messages(it, question.prompt), halt) for it in pictures]

    def _reply(self, messages: Any, halt: Halt) -> str | NoReply:
        for tried in range(1, _TRIES + 1):
            halt.check()
            while (pause := self._paused_until - time.monotonic()) > 0:
                halt.check(pause)
            try:
                return self._text_in(self._post(messages))
            except openai.APIStatusError as error:
                cause = self._cause_of(error)
                if error.status_code < 500 and error.status_code not in _PASSING:
                    return NoReply(cause)
                self._pause_as_asked(error.response.headers.get("retry-after", ""))
            except openai.APIConnectionError as error:
                cause = self._hidden(cause_of(error.__cause__ or error))
                if type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout"):
                    if not self._has_answered or tried == _TRIES:
                        raise EndpointError(f"{self._address}: can't be reached: {cause}") from None
                cause = f"the connection broke: {cause}"
                if isinstance(error, openai.APITimeoutError):
                    cause = f"no reply in {self._limits.timeout:g} seconds (CUTLINE_TIMEOUT)"
                    if tried >= _TRIES_IF_LATE:
                        break
            if tried < _TRIES:
                halt.check(_FIRST_WAIT * 2 ** (tried - 1) * random.uniform(0.5, 1))
        self._failures += 1
        if self._failures >= _MOST_FAILURES_IN_A_ROW:
            raise EndpointError(f"{self._address}: {self._failures} pictures in a row: {cause}")
        return NoReply(f"{cause}, in {tried} tries")

    def _post(self, messages: Any) -> str:
        """OpenAI's reasoning models refuse two usual settings. A refusal costs nothing."""
        settings = self._settings
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self.name.partition(":")[2], messages=messages, **settings,
                extra_headers=None if self._key else {"Authorization": openai.Omit()},
            )  # fmt: skip
        except openai.BadRequestError as error:
            if error.param not in ("temperature", "max_tokens") or error.param not in settings:
                raise
            others = {key: it for key, it in settings.items() if key != error.param}
            if error.param == "max_tokens":
                others["max_completion_tokens"] = settings["max_tokens"]
            self._settings = others
            return self._post(messages)
        self._has_answered, self._failures = True, 0
        return response.text

    def _cause_of(self, error: openai.APIStatusError) -> str:
        """Raises if every other picture would meet the same."""
        self._has_answered, status = True, error.status_code
        said = self._hidden(_message_in(error.body))[:300]
        cause = f"the endpoint answered {status}" + (f" ({said})" if said else "")
        if status in (401, 403) and not re.search("flagged|moderation", said):
            advice = f"check {KEY_VARIABLE}" if self._key else f"it needs a key, in {KEY_VARIABLE}"
        elif status == 402 or _NO_CREDIT.search(f"{error.code} {error.type}"):
            advice = "the account has no credit left"
        elif _WRONG_MODEL.search(f"{error.code} {said}") or error.param == "model":
            advice = f"check that {self.name.partition(':')[2]} is there, and takes pictures"
        elif status in (404, 405):
            advice = "check the model's name, and that --endpoint ends in /v1"
        elif status < 400:
            advice = "cutline follows no redirect, so give the final address as --endpoint"
        else:
            return cause
        raise EndpointError(f"{self._address}: {cause}; {advice}") from None

    def _pause_as_asked(self, retry_after: str) -> None:
        if (seconds := _seconds_in(retry_after)) > _LONGEST_WAIT:
            raise EndpointError(
                f"{self._address}: asks for a pause of {seconds / 60:,.0f} minutes; the same "
                "command continues after that"
            ) from None
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def _text_in(self, body: str) -> str | NoReply:
        try:
            reply = parse_json(body)
        except ValueError:
            return NoReply("the reply is malformed: it isn't JSON")
        match reply:
            case {"choices": [{"finish_reason": "length"}, *_]}:
                return NoReply(self._limits.cut_off)
            case {"choices": [{"finish_reason": "content_filter"}, *_]}:
                return NoReply("the endpoint's filter withheld the reply")
            case {"choices": [{"finish_reason": "error" | "abort"}, *_]}:
                return NoReply("the endpoint broke the reply off")
            case {"choices": [{"message": {"refusal": str(refusal)}}, *_]} if refusal:
                return NoReply(f"the model refused: {self._hidden(refusal)[:200]}")
            case {"choices": [{"message": {"content": str() | None as text}}, *_]}:
                return self._hidden(text or "")
            case {"choices": [{"message": {"content": list(parts)}}, *_]}:
                texts = (it.get("text") for it in parts if isinstance(it, dict))
                return self._hidden("".join(it for it in texts if isinstance(it, str)))
            case {"error": fault}:
                return NoReply(f"the reply is an error: {self._hidden(_message_in(fault))[:300]}")
        return NoReply("the reply is malformed: it holds no message")

    def _hidden(self, text: str) -> str:
        """A server may repeat the key. A short one, such as "ollama", is a word and no secret."""
        return text.replace(self._key, "[the key]") if len(self._key) >= 8 else text


def _checked(name: str, address: str | None) -> str:
    """No message repeats the address, which may hold a password."""
    if not address:
        raise CutlineError(f"{name} needs --endpoint URL, such as http://127.0.0.1:11434/v1")
    with suppress(ValueError):
        parts = urlsplit(address := address.strip().rstrip("/"))
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise CutlineError(
                f"--endpoint takes no password or query; a key goes in {KEY_VARIABLE}"
            )
        is_plain = address.isprintable() and " " not in address
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return address.removesuffix("/chat/completions")
    raise CutlineError("--endpoint is a whole address, such as http://127.0.0.1:11434/v1")


def _is_loopback(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback or ipaddress.ip_address(host).is_unspecified
    return host == "localhost"


def _messages(picture: Image.Image, prompt: str) -> list[dict[str, Any]]:
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=90)
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": prompt}]
    return [{"role": "user", "content": parts}]


def _message_in(body: object) -> str:
    match body:
        case {"message": inner} | {"error": inner} | {"detail": inner} | [inner, *_]:
            return _message_in(inner)
    return " ".join(str(body or "").split())


def _seconds_in(retry_after: str) -> float:
    """It is a number or a date."""
    with suppress(ValueError):
        return seconds if math.isfinite(seconds := float(retry_after)) else 0
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0
