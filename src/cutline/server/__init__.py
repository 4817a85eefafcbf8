"""`cutline serve`: captions over HTTP. This file imports no FastAPI, so it can ask for it."""

import ipaddress
import signal
import socket
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from cutline.errors import CutlineError, cause_of, missing_extra
from cutline.events import Listener, Notice
from cutline.inference.captioner import open_captioner
from cutline.model.folder import Models
from cutline.options import TOKEN_VARIABLE, Asking, SearchOptions, ServerSettings, Speed


def serve(
    model: Models,
    settings: ServerSettings,
    speed: Speed,
    beam: int | None,
    search: SearchOptions,
    asking: Asking,
    listener: Listener,
) -> None:
    """Until SIGTERM or Ctrl-C, and then until what is in flight is answered."""
    require_serving_extra("serving")
    from cutline.server.app import build_app

    captioner = open_captioner(model, speed, beam, search, listener, asking)
    captioner._with_keywords(settings.keywords)  # It refuses before the model is opened.
    with bound(settings) as listening:
        run_server(build_app(captioner, settings), listening, listener)


def require_serving_extra(purpose: str) -> None:
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise missing_extra("serve", purpose)


def run_server(app: Callable[..., Any], listening: socket.socket, listener: Listener) -> None:
    import uvicorn

    from cutline.server.connections import TimedProtocol

    config = uvicorn.Config(
        app, http=TimedProtocol, log_level="error", server_header=False, ws="none"
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again once it has finished, and an orderly end is no failure.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    listening.listen()
    host, port = listening.getsockname()[:2]
    listener(Notice(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}"))
    server.run([listening])


def bound(settings: ServerSettings) -> socket.socket:
    host, port = settings.host, settings.port
    try:
        found = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        if not settings.token and not ipaddress.ip_address(address[0]).is_loopback:
            raise CutlineError(
                f"--host {host}: other machines could reach it, so set {TOKEN_VARIABLE} to a "
                "secret that clients must send"
            )
        made = socket.socket(family, kind, protocol)
        if not hasattr(socket, "SO_EXCLUSIVEADDRUSE"):  # On Windows this would share the port.
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.bind(address)
    except (OSError, UnicodeError) as error:
        raise CutlineError(f"can't listen on {host}, port {port}: {cause_of(error)}") from error
    return made
