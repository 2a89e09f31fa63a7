"""The ASGI application: the routes, the dashboard's files, and the headers on every answer."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import Message, Receive, Scope, Send

from costbook.api.backend import Backend
from costbook.api.problems import MEDIA_TYPE, Problem, response_to, without_addresses
from costbook.api.routes import (
    activity,
    budgets,
    controls,
    erasures,
    grants,
    prices,
    quarantine,
    reports,
    tokens,
    workers,
)
from costbook.api.routing import DirectRoute
from costbook.api.structs import EncodedResponse
from costbook.core.errors import CostbookError

_STATIC = Path(__file__).parent / "static"
_CONTENT_SECURITY_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'"
)
_DATA_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]
_PAGE_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-cache"),
    (b"content-security-policy", _CONTENT_SECURITY_POLICY),
    (b"referrer-policy", b"no-referrer"),
]
# What the badge needs from another origin. No cookie is ever used, so a page gains nothing here
# without a token of its own.
_CROSS_ORIGIN_PATHS = ("/v1/threads/", "/static/")
_CROSS_ORIGIN = [(b"access-control-allow-origin", b"*")]
_PREFLIGHT = {"Access-Control-Allow-Headers": "authorization", "Access-Control-Max-Age": "7200"}
_PROBLEM = {"content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}}
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Refused: see `code`, `detail` and `faults`.", **_PROBLEM},
    503: {"description": "No answer could be had in time. It is safe to try again.", **_PROBLEM},
}


class App:
    """Adds the headers, and serves the workers' routes before FastAPI's middleware and router."""

    def __init__(self, backend: Backend) -> None:
        self._api = create_fastapi()
        self._api.state.backend = backend
        direct = [each for each in workers.router.routes if isinstance(each, DirectRoute)]
        self._direct = {each.path: each.get_route_handler() for each in direct}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope["method"], scope["raw_path"].decode("latin-1")
        scope["path"] = path  # still escaped, so that a slash in a name does not split it
        headers = _DATA_HEADERS if path.startswith("/v1/") else _PAGE_HEADERS
        cross_origin = method in ("GET", "OPTIONS") and path.startswith(_CROSS_ORIGIN_PATHS)
        if cross_origin:
            headers = headers + _CROSS_ORIGIN

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *headers]
            await send(message)

        if method == "POST" and (handle := self._direct.get(path)):
            scope["app"] = self._api
            try:
                response = await handle(Request(scope, receive))
            except Exception as error:
                response = response_to(error)
            await response(scope, receive, send_with_headers)
        elif cross_origin and method == "OPTIONS":
            await Response(None, 204, _PREFLIGHT)(scope, receive, send_with_headers)
        else:
            await self._api(scope, receive, send_with_headers)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds Problem by hand, as FastAPI cannot give an error's model its own media type."""
        document = super().openapi()
        _, schemas = msgspec.json.schema_components(
            [Problem], ref_template="#/components/schemas/{name}"
        )
        document["components"]["schemas"] |= schemas
        return document


def create_fastapi() -> FastAPI:
    api = _Api(
        title="Costbook",
        version=version("costbook"),
        docs_url=None,  # both documentation pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        default_response_class=EncodedResponse,
        responses=_ERRORS,
        generate_unique_id_function=lambda route: route.name,
    )
    for module in (
        workers,
        activity,
        reports,
        budgets,
        prices,
        controls,
        grants,
        quarantine,
        tokens,
        erasures,
    ):
        api.include_router(module.router)
    for path, page in {"/": _dashboard, "/livez": _alive, "/readyz": _ready}.items():
        api.add_route(path, page, include_in_schema=False)
    api.mount("/static", StaticFiles(directory=_STATIC))
    for kind in (CostbookError, HTTPException, RequestValidationError):
        api.add_exception_handler(kind, _on_error)
    # After FastAPI's own handler for Exception, the error is raised again and the connection cut.
    api.add_middleware(ExceptionMiddleware, handlers={Exception: _on_error})
    return api


async def _on_error(request: Request, error: Exception) -> Response:
    return response_to(error)


async def _dashboard(request: Request) -> Response:
    return FileResponse(_STATIC / "index.html")


async def _alive(request: Request) -> Response:
    return PlainTextResponse("ok\n")


async def _ready(request: Request) -> Response:
    problems = list(map(without_addresses, await request.app.state.backend.service.problems()))
    return PlainTextResponse("\n".join(problems or ["ok"]) + "\n", 503 if problems else 200)
