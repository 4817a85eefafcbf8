"""The pictures in a request's body. Nothing in a request is ever taken as a URL or a path."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import NamedTuple

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from cutline.errors import ImageError, cause_of
from cutline.options import UPLOAD_SECONDS

_NOT_BASE64 = "not base64; send the picture's own bytes, since no URL or path is ever opened"


class Upload(NamedTuple):
    content: bytes | ImageError
    name: str | None = None


async def uploads_in(request: Request, most_bytes: int, most_pictures: int) -> list[Upload]:
    """A form's files, a JSON object's `inputs`, or else the body itself."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "multipart/form-data":
        async with _in_time():
            uploads = await _from_form(request, _within(request, most_bytes), most_pictures)
    else:
        body = await body_of(request, most_bytes)
        is_json = kind == "application/json" or body[:1] == b"{"
        uploads = _from_json(body, most_pictures) if is_json else [Upload(body)]
    if not uploads:
        raise HTTPException(422, "the request holds no picture")
    return uploads


async def body_of(request: Request, most_bytes: int) -> bytes:
    async with _in_time():
        return b"".join([chunk async for chunk in _within(request, most_bytes)])


@asynccontextmanager
async def _in_time() -> AsyncGenerator[None, None]:
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            yield
    except TimeoutError:
        raise HTTPException(408, f"the upload took over {UPLOAD_SECONDS} seconds") from None
    except ClientDisconnect:
        raise HTTPException(400, "the upload was cut short") from None


async def _within(request: Request, most_bytes: int) -> AsyncGenerator[bytes, None]:
    too_large = f"the request is larger than the limit of {most_bytes / 1e6:g} MB"
    if float(request.headers.get("content-length", 0)) > most_bytes:
        raise HTTPException(413, too_large)
    received = 0
    async for chunk in request.stream():
        if (received := received + len(chunk)) > most_bytes:
            raise HTTPException(413, too_large)
        yield chunk


class _FormParser(MultiPartParser):
    """Starlette's takes a form that breaks off for a whole one, and drops its last file."""

    has_ended = False

    def on_end(self) -> None:
        self.has_ended = True


async def _from_form(
    request: Request, chunks: AsyncGenerator[bytes, None], most_pictures: int
) -> list[Upload]:
    try:
        parser = _FormParser(request.headers, chunks, max_fields=most_pictures)
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise HTTPException(400, f"not a well-made form: {cause_of(error)}") from error
    try:
        if not parser.has_ended:
            raise HTTPException(400, "not a well-made form: it lacks its closing boundary")
        files = [it for _, it in form.multi_items() if isinstance(it, UploadFile)]
        _check_count(len(files), most_pictures)
        return [Upload(await file.read(), file.filename or None) for file in files]
    finally:
        await form.close()


def _from_json(body: bytes, most_pictures: int) -> list[Upload]:
    # Parsed, a body of tiny values takes thirty times its size. Base64 holds none of these signs.
    if sum(map(body.count, b",[{")) > 1000:
        raise HTTPException(413, "the JSON holds too many values")
    try:
        inputs = json.loads(body)["inputs"]
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"not JSON: {cause_of(error)}") from error
    except (KeyError, TypeError):
        inputs = None
    texts = inputs if isinstance(inputs, list) else [inputs]
    if not all(isinstance(text, str) for text in texts):
        raise HTTPException(422, 'expected {"inputs": a picture in base64, or a list of them}')
    _check_count(len(texts), most_pictures)
    return [Upload(_decoded(text, number)) for number, text in enumerate(texts, start=1)]


def _decoded(text: str, number: int) -> bytes | ImageError:
    bare = re.sub(r"\Adata:[^,]{0,100},", "", text).replace("\n", "").replace("\r", "")
    try:
        return base64.b64decode(bare, validate=True)
    except ValueError:
        return ImageError(f"picture {number}: {_NOT_BASE64}")


def _check_count(pictures: int, most: int) -> None:
    if pictures > most:
        raise HTTPException(413, f"{pictures} pictures are more than the limit of {most}")
