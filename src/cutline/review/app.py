"""The routes. A request names a picture by its id, and never by a path."""

import io
import json
import threading
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException as Refused

from cutline.errors import CutlineError, ImageError, cause_of
from cutline.images import load_preview
from cutline.options import ServerSettings
from cutline.review.session import Change, Outcome, Session
from cutline.review.suggestions import Suggester
from cutline.server.app import check_allowed, refusal_for
from cutline.server.uploads import body_of
from cutline.web.site import MEDIA_TYPES
from cutline.writers.verdicts import State

_SIDES = {"small": 160, "large": 1400}
_MOST_NEAR = 8
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Changed(BaseModel):
    id: str
    was: list[str]
    captions: list[str]
    state: State | None


class _Posted(BaseModel):
    request: str = ""
    """The same again is answered as before, and not done twice."""
    changes: list[_Changed] = []


def build_app(session: Session, suggester: Suggester | None, settings: ServerSettings) -> FastAPI:
    async def guard(request: Request) -> None:
        check_allowed(request, settings)
        _check_own_page(request)

    async def posted(request: Request) -> _Posted:
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            raise HTTPException(415, "the body must be application/json")
        body = await body_of(request, int(settings.max_megabytes * 1e6))
        try:
            return _Posted.model_validate(json.loads(body))
        except (ValueError, ValidationError, RecursionError) as error:
            raise HTTPException(400, cause_of(error)) from error

    routes = APIRouter(dependencies=[Depends(guard)])
    last: dict[str, Outcome] = {}
    one_at_a_time = threading.Lock()

    def once(request: str, work: Callable[[], Outcome]) -> Response:
        with one_at_a_time:
            if not request or request not in last:
                last.clear()
                last[request] = work()
            return _json(last[request]._asdict())

    @routes.get("/pictures")
    def pictures() -> Response:
        return _json({"name": session.data.name, **session.opening()})

    @routes.get("/news")
    def news(since: int, near: str = "") -> Response:
        ids = near.split(",")[:_MOST_NEAR]
        items = [session.items[it] for it in ids if it in session.items]
        if suggester:
            suggester.look_at(items)
        return _json(session.news(since, items))

    @routes.post("/changes")
    def change(body: Annotated[_Posted, Depends(posted)]) -> Response:
        changes = [Change(**dict(it)) for it in body.changes]
        return once(body.request, lambda: session.change(changes))

    @routes.post("/undo")
    def undo(body: Annotated[_Posted, Depends(posted)]) -> Response:
        return once(body.request, session.undo)

    @routes.get("/pictures/{id}/{size}")
    def picture(id: str, size: Literal["small", "large"]) -> Response:
        """Decoded here, so the page shows what the model sees, in any format."""
        if (item := session.items.get(id)) is None:
            raise HTTPException(404, "no such picture is under review")
        try:
            content = session.data.content_of(item)
            image = load_preview(content, _SIDES[size], item.name, enlarged=False)
        except ImageError as error:
            raise HTTPException(422, str(error)) from error
        image.save(jpeg := io.BytesIO(), "JPEG", quality=90, subsampling=0, comment=b"")
        return Response(jpeg.getvalue(), media_type="image/jpeg", headers=_HEADERS)

    app = FastAPI(openapi_url=None)
    app.include_router(routes)
    page = [*files("cutline.review").joinpath("page").iterdir()]
    for file in (*page, files("cutline.web").joinpath("page", "look.css")):
        if media_type := MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = "/" + file.name.removesuffix("index.html")
            app.get(path)(_giving(file.read_bytes(), media_type))
    for kind in (Refused, RequestValidationError, CutlineError):
        app.add_exception_handler(kind, refusal_for)
    return app


def _check_own_page(request: Request) -> None:
    """Stricter than `serve`, since files are at stake: no page on another port of this machine."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    is_foreign = origin is not None and origin.partition("://")[2] != request.headers.get("host")
    if is_foreign or site not in (None, "same-origin", "none"):
        raise HTTPException(403, "this server answers only to its own page")


def _json(value: object) -> Response:
    """In ASCII, which can also spell a file's name that is no text."""
    content = json.dumps(value, separators=(",", ":"))
    return Response(content, media_type="application/json", headers=_HEADERS)


def _giving(content: bytes, media_type: str) -> Callable[[], Awaitable[Response]]:
    async def give() -> Response:
        return Response(content, media_type=media_type, headers=_HEADERS)

    return give
