"""The page's server. It is for one person on this machine: loopback only, and every address holds a secret."""

import json
import secrets
import socket
import threading
from collections.abc import Callable
from importlib import resources
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from fewpoint.errors import FewpointError, FileError, InputError
from fewpoint.labeller.project import Project

MOST_REQUEST_BYTES = 20_000_000

_TOKEN_BYTES = 24
_QUERIES = ("state", "points", "labels", "trust", "suggestions")  # the methods of a Project that the page may GET
_MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server:
    """Serves the page, and passes its requests to a `Project` one at a time."""

    def __init__(self, port: int) -> None:
        """Takes the port at once, so that a clash is found before the scan is read."""
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = self._socket.getsockname()[1]  # the system picks one for port 0
        self._token = secrets.token_urlsafe(_TOKEN_BYTES)
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        self.address = f"http://127.0.0.1:{port}/{self._token}/"
        self._page = {
            file.name: file.read_bytes() for file in (resources.files("fewpoint.labeller") / "page").iterdir()
        }
        self._lock = threading.Lock()

    def run(self, project: Project) -> None:
        """Serve until the process is stopped."""
        self._project = project
        app = Starlette(routes=[Route("/{path:path}", self._respond, methods=["GET", "POST"])])
        uvicorn.Server(uvicorn.Config(app, log_level="error", ws="none", lifespan="off")).run([self._socket])

    async def _respond(self, request: Request) -> Response:
        response = await self._answer(request)
        response.headers.update(_HEADERS)
        return response

    async def _answer(self, request: Request) -> Response:
        token, _, name = request.path_params["path"].partition("/")
        if not self._is_from_own_page(request, token):
            return _refusal(403, "use the address that fewpoint label printed")
        if request.method == "POST":
            return await self._receive(request, name)
        file = name or "index.html"
        if file in self._page:
            return Response(self._page[file], media_type=_MEDIA_TYPES[file.rpartition(".")[2]])
        return await run_in_threadpool(self._locked, self._get, name)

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
            message = json.loads(body)
        except (ValueError, RecursionError, ClientDisconnect):
            message = None
        if not isinstance(message, dict):
            return _refusal(400, "the request is not a JSON object")
        return await run_in_threadpool(self._locked, self._post, name, message)

    def _locked(self, handle: Callable[..., Response], *arguments: Any) -> Response:
        """Handle a request while no other is handled, and turn an error that is meant for the user into a refusal."""
        with self._lock:
            try:
                return handle(*arguments)
            except FewpointError as error:
                return _refusal(422 if isinstance(error, FileError) else 400, str(error))

    def _get(self, name: str) -> Response:
        if name not in _QUERIES:
            return _refusal(404, "there is no such thing")
        answer = getattr(self._project, name)()
        if isinstance(answer, bytes):
            return Response(answer, media_type="application/octet-stream")
        return JSONResponse(answer)

    def _post(self, name: str, message: dict[str, Any]) -> Response:
        if name == "export":
            return JSONResponse({"path": str(self._project.export(message.get("what")).absolute())})
        if name != "edit":
            return _refusal(404, "there is no such thing")
        if message.get("revision") != self._project.journal.revision:
            return _refusal(409, "Another tab changed the labels. This one has caught up; please do that again.")
        self._project.edit(message)
        return JSONResponse(self._project.state())


def _refusal(status: int, cause: str) -> Response:
    return JSONResponse({"error": cause}, status)
