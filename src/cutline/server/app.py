"""The routes."""

import asyncio
import ipaddress
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException as Refused

from cutline._version import VERSION
from cutline.errors import CutlineError, EndpointError
from cutline.inference.captioner import Captioner
from cutline.inference.engine import Source
from cutline.limits import MAX_KEYWORDS
from cutline.options import MOST_PICTURES_A_REQUEST, TOKEN_VARIABLE, ServerSettings
from cutline.server import replies
from cutline.server.batching import Batcher, Queue
from cutline.server.replies import Captioned, Captions, Failed, Generated, Health
from cutline.server.uploads import Upload, uploads_in
from cutline.web.site import MEDIA_TYPES, served_page

_PAGE_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def build_app(captioner: Captioner, settings: ServerSettings) -> FastAPI:
    # FastAPI's own documentation pages would load their scripts from a CDN.
    app = FastAPI(title="cutline", version=VERSION, docs_url=None, redoc_url=None)
    queue, batcher = Queue(settings.queue), Batcher(captioner)
    most_bytes, most_pixels = int(settings.max_megabytes * 1e6), int(settings.max_megapixels * 1e6)

    async def captioned(
        request: Request, with_words: bool = False, with_preview: bool = False, keywords: int = 0
    ) -> list[Captioned | Failed]:
        async def one(number: int, upload: Upload) -> Captioned | Failed:
            source = Source(upload.content, None, upload.name or f"picture {number}", most_pixels)
            outcome = await batcher.caption(source, with_words, keywords, alone=queue.taken == 1)
            reply = replies.reply_to(outcome, upload.name, bool(keywords))
            if with_preview and isinstance(reply, Captioned) and isinstance(upload.content, bytes):
                reply.preview = await batcher.preview(upload.content)
            return reply

        check_allowed(request, settings)
        try:
            captioner._with_keywords(keywords)
        except CutlineError as error:
            raise HTTPException(422, str(error)) from None
        with queue.place() as hold:
            most_pictures = min(MOST_PICTURES_A_REQUEST, queue.places)
            uploads = await uploads_in(request, most_bytes, most_pictures)
            hold(len(uploads))
            return await asyncio.gather(*(one(*it) for it in enumerate(uploads, start=1)))

    posted = partial(
        app.post,
        dependencies=[Depends(HTTPBearer(auto_error=False))] if settings.token else [],
        openapi_extra=replies.TAKES_PICTURES,
        response_model_exclude_none=True,
    )
    some_failed = {207: {"model": Captions, "description": "Some pictures couldn't be read."}}

    @posted("/caption", responses=replies.REFUSALS | some_failed)
    async def caption(
        request: Request,
        response: Response,
        words: Annotated[bool, Query(description="Add where the model looked for each.")] = False,
        preview: Annotated[bool, Query(description="Add a small JPEG of each.")] = False,
        keywords: Annotated[
            int, Query(ge=0, le=MAX_KEYWORDS, description="Add up to so many keywords for each.")
        ] = settings.keywords,
    ) -> Captions:
        """Caption one picture or several."""
        results = await captioned(request, words, preview, keywords)
        if len(failed := [it for it in results if isinstance(it, Failed)]) == len(results):
            raise _refusal_of(failed)
        response.status_code = 207 if failed else 200
        return Captions(captions=results)

    @posted("/", responses=replies.REFUSALS)
    async def image_to_text(request: Request) -> list[Generated]:
        """Hugging Face's image-to-text. Its answer has no place for a picture that failed."""
        results = await captioned(request)
        if failed := [it for it in results if isinstance(it, Failed)]:
            raise _refusal_of(failed)
        return [Generated(generated_text=it.text) for it in results if isinstance(it, Captioned)]

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> Health:
        """It needs no token, and no place in the queue."""
        return Health(status="ok", pictures=queue.taken, queue=queue.places)

    @app.get("/allowed", include_in_schema=False)
    async def allowed(request: Request) -> dict[str, str]:
        """The page asks, so that it can take a token before it takes pictures."""
        check_allowed(request, settings)
        return {}

    for name, content in served_page(captioner._engine.about, settings.keywords).items():
        path = "/" + name.removesuffix("index.html")
        give = _giving(content, MEDIA_TYPES[name.split(".")[-1]])
        app.add_api_route(path, give, methods=["GET", "HEAD"], include_in_schema=False)
    for kind in (Refused, RequestValidationError, CutlineError):
        app.add_exception_handler(kind, refusal_for)
    return app


def _refusal_of(failed: list[Failed]) -> HTTPException:
    return HTTPException(failed[0].status, "; ".join(it.error for it in failed))


def _giving(content: bytes, media_type: str) -> Callable[[], object]:
    async def give() -> Response:
        return Response(content, media_type=media_type, headers=_PAGE_HEADERS)

    return give


async def refusal_for(request: Request, error: Exception) -> Response:
    if isinstance(error, Refused):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return JSONResponse({"error": f"{fault['loc'][-1]}: {fault['msg']}"}, 422)
    return JSONResponse({"error": str(error)}, 502 if isinstance(error, EndpointError) else 500)


def check_allowed(request: Request, settings: ServerSettings) -> None:
    if settings.token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_ours = secrets.compare_digest(given.strip().encode(), settings.token.encode())
        if scheme.lower() != "bearer" or not is_ours:
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "this server needs its token, as a bearer token", challenge)
        return
    # Any site that the user visits could otherwise have their browser send it work.
    addresses = [f"//{request.headers.get('host', 'localhost')}", request.headers.get("origin")]
    if not all(_is_this_machine(it, settings.host) for it in addresses if it is not None):
        raise HTTPException(
            403, f"without {TOKEN_VARIABLE}, this server answers only to this machine's own name"
        )


def _is_this_machine(address: str, listening_on: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(address).hostname or ""
        return name in ("localhost", listening_on.lower()) or ipaddress.ip_address(name).is_loopback
    return False
