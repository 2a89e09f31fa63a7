"""The gateway's probes and metrics, which share the port that tenants reach."""

import asyncio
import contextlib

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Counter, Gauge, generate_latest

from costbook.core.admission.requests import Check
from costbook.core.errors import CostbookError, UnavailableError
from costbook.gateway.keys import token_of
from costbook.gateway.proxy.handler import Proxy
from costbook.gateway.proxy.refusals import error_response, forbidden
from costbook.gateway.tenants import Tenants
from costbook.service.token_cache import UnknownTokenError
from costbook.wire.codec import encode

_ANSWERS = Counter(
    "costbook_gateway_answers",
    "Answers by status. `code` is set for the gateway's own errors.",
    ["upstream", "status", "code"],
)
_OPEN_CALLS = Gauge("costbook_gateway_open_calls", "Requests that are with a provider.")
_PROBE_SECONDS = 2
_QUESTION = encode(Check(quiet=True))


class Operations:
    def __init__(self, proxy: Proxy, tenants: Tenants) -> None:
        self._proxy, self._tenants = proxy, tenants
        self._routes = {"/livez": self._alive, "/readyz": self._ready, "/metrics": self._metrics}
        _OPEN_CALLS.set_function(lambda: proxy.open_calls)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """Any other path is the proxy's."""
        if own := self._routes.get(request.path):
            return await own(request)
        response = await self._proxy.handle(request)
        name = request.path[1:].partition("/")[0]
        upstream = name if name in self._proxy.upstreams else ""
        _ANSWERS.labels(
            upstream, response.status, response.headers.get("x-costbook-error", "")
        ).inc()
        return response

    async def _alive(self, _: web.BaseRequest) -> web.Response:
        return web.Response(text="ok\n")

    async def _ready(self, _: web.BaseRequest) -> web.Response:
        problem = "Postgres does not answer"
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                with contextlib.suppress(UnknownTokenError):
                    await self._tenants.tokens.require_live(b"")
                problem = "no enforcer answers over NATS"
                await self._tenants.book.engine.ask(_QUESTION)
        except (UnavailableError, TimeoutError):
            return web.Response(status=503, text=f"{problem}\n")
        return web.Response(text="ok\n")

    async def _metrics(self, request: web.BaseRequest) -> web.Response:
        try:
            token = await token_of(request, self._tenants.tokens)
            if token.role not in ("admin", "viewer") or token.tenant is not None:
                raise forbidden("this needs a token of role admin or viewer, not bound to a tenant")
        except CostbookError as error:
            return error_response("openai", error, str(error))
        return web.Response(body=generate_latest(), headers={"content-type": CONTENT_TYPE_LATEST})
