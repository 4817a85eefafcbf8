"""Who may ask for captions."""

import ipaddress
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from cutline.server.settings import TOKEN_VARIABLE, ServerSettings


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
