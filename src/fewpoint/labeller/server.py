"""The page's server. It is for one person on this machine: loopback only, and every address holds a secret."""

import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from fewpoint._utils import parallel
from fewpoint.errors import FewpointError, FileError, InputError
from fewpoint.labeller import requests
from fewpoint.labeller.workbench import StalePage, Workbench

MOST_REQUEST_BYTES = 4_000_000

_TOKEN_BYTES = 24
# The methods of a Workbench that the page may GET, and those that it may POST to with what they take.
_QUERIES = ("survey", "state", "trust", "suggestions")
_MESSAGES = {"points": requests.Blocks, "labels": requests.Blocks, "edit": requests.Request, "export": requests.Export}
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_OLD_ADDRESS = """<!doctype html><meta charset="utf-8"><meta name="color-scheme" content="dark"><title>fewpoint</title>
<h1>This address is out of date</h1>
<p>Open the one that <code>fewpoint label</code> printed when you last ran it.
Strokes that were waiting in this browser are saved from there.</p>"""


class Server:
    def __init__(self, port: int, port_file: Path) -> None:
        """Takes the port at once, so that a clash is found before the scans are read.

        For port 0 it is the one of the last run, if that is free: a browser keeps unsent strokes by their port.
        """
        self._port_file = port_file
        self._socket = _listen(port, port_file)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = self._socket.getsockname()[1]
        self._token = secrets.token_urlsafe(_TOKEN_BYTES)
        self._hosts = (f"127.0.0.1:{self._port}", f"localhost:{self._port}")
        self.address = f"http://127.0.0.1:{self._port}/{self._token}/"
        self._page = _read_page(resources.files("fewpoint.labeller") / "page")

    def run(self, workbench: Workbench) -> None:
        """Serve until the process is stopped."""
        self._workbench = workbench
        with suppress(OSError):
            self._port_file.write_text(str(self._port))
        app = Starlette(routes=[Route("/{path:path}", self._respond, methods=["GET", "POST"])])
        uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none", lifespan="off")).run([self._socket])

    async def _respond(self, request: Request) -> Response:
        response = await self._answer(request)
        response.headers.update(_HEADERS)
        return response

    async def _answer(self, request: Request) -> Response:
        token, _, name = request.path_params["path"].partition("/")
        if not self._is_from_own_page(request, token):
            return (
                _refusal(403, "use the address that fewpoint label printed")
                if name
                else HTMLResponse(_OLD_ADDRESS, 403)
            )
        if request.method == "POST" and name in _MESSAGES:
            return await self._receive(request, name)
        if request.method == "GET" and name in _QUERIES:
            return await run_in_threadpool(_answered, getattr(self._workbench, name))
        if (file := name or "index.html") in self._page:
            return Response(self._page[file], media_type=_MEDIA_TYPES[Path(file).suffix])
        return _refusal(404, "there is no such thing")

    def _is_from_own_page(self, request: Request, token: str) -> bool:
        """Whether a request names this server as its host and its origin, and holds the secret."""
        host = request.headers.get("host")
        own_origin = f"http://{host}"
        if host not in self._hosts or request.headers.get("origin", own_origin) != own_origin:
            return False
        return secrets.compare_digest(token.encode(errors="replace"), self._token.encode())

    async def _receive(self, request: Request, name: str) -> Response:
        """Read a POST's JSON, up to a limit, and act on it."""
        body = bytearray()
        try:
            async for part in request.stream():
                body += part
                if len(body) > MOST_REQUEST_BYTES:
                    return _refusal(413, "the request is too large")
            message: Any = msgspec.json.decode(body, type=_MESSAGES[name])
        except (ValueError, RecursionError, ClientDisconnect) as error:
            return _refusal(400, f"that is no request that this page makes: {error}")
        return await run_in_threadpool(_answered, getattr(self._workbench, name), message)


def _listen(port: int, port_file: Path) -> socket.socket:
    with suppress(OSError, ValueError, OverflowError):
        return socket.create_server(("127.0.0.1", port or int(port_file.read_text())))
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"cannot listen on port {port}: {error.strerror}") from error


def _read_page(folder: Any, prefix: str = "") -> dict[str, bytes]:
    page: dict[str, bytes] = {}
    for entry in folder.iterdir():
        if entry.is_dir():
            page |= _read_page(entry, f"{prefix}{entry.name}/")
        elif Path(entry.name).suffix in _MEDIA_TYPES:
            page[prefix + entry.name] = entry.read_bytes()
    return page


def _answered(handle: Callable[..., Any], *arguments: Any) -> Response:
    """An error that is meant for the user becomes a refusal. One of a file may pass, so the page tries again."""
    try:
        with parallel.threads():
            answer = handle(*arguments)
    except FewpointError as error:
        return _refusal({StalePage: 409, FileError: 503}.get(type(error), 400), str(error))
    return (
        Response(answer, media_type="application/octet-stream") if isinstance(answer, bytes) else JSONResponse(answer)
    )


def _refusal(status: int, cause: str) -> Response:
    return JSONResponse({"error": cause}, status)
