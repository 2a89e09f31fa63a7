"""Passes on the requests that know the secret path, with the program's own keys."""

import asyncio
import secrets
import socket
from collections.abc import Callable, Mapping

from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from costbook.cli.output import escaped
from costbook.cli.private_gateway import variables
from costbook.core.errors import CostbookError, InvalidInputError
from costbook.gateway.proxy.bodies import Bodies
from costbook.gateway.proxy.caller import Caller, end_to_end
from costbook.gateway.proxy.handler import Proxy
from costbook.gateway.proxy.refusals import RefusedError, error_response
from costbook.gateway.proxy.server import serving
from costbook.gateway.proxy.upstream import Target, Upstream
from costbook.sdk.hooks.tap import Tap, sending
from costbook.sdk.metering.options import Meter
from costbook.sdk.metering.startup.costbook_base_urls import METERED_HEADER

_MAX_BODY_BYTES = 2**30  # Uploads of files come this way too.
_LAST_CALLS_SECONDS = 2  # for calls that the command left open
_UPLOAD_HEADER = "x-goog-upload-url"


class PrivateGateway:
    def __init__(self, url: str, meter: Meter) -> None:
        self.url, self.meter = url, meter
        self.last_failure = ""
        self._secret_path = f"{URL(url).path}/".encode()
        upstreams = variables.upstreams()
        self._faults = {each.name: variables.fault_in(each) for each in upstreams}
        self._proxy = Proxy(upstreams, self._identify, Bodies(_MAX_BODY_BYTES, _MAX_BODY_BYTES))

    async def serve(
        self, listener: socket.socket, stop: asyncio.Event, say: Callable[[str], None]
    ) -> None:
        grace = _LAST_CALLS_SECONDS
        async with serving(self._proxy, listener, grace_seconds=grace, handler=self._handle):
            await stop.wait()
        if self.last_failure:  # A program may have kept it from its user.
            say(f"the gateway's last error was: {escaped(self.last_failure)}")

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        length = len(self._secret_path)
        given = request.raw_path[:length].encode(errors="replace")
        if not secrets.compare_digest(given, self._secret_path):
            error = RefusedError(404, "not_found", "the path must start as the base URL's does")
            return error_response("openai", error, str(error))
        inner = request.clone(rel_url=URL(request.raw_path[length - 1 :], encoded=True))
        with sending(Tap()):  # Under another `costbook run`, this process is metered too.
            return await self._proxy.handle(inner)

    async def _identify(self, request: web.BaseRequest, target: Target) -> Caller:
        if fault := self._faults[target.upstream.name]:
            self.last_failure = fault
            raise InvalidInputError(fault)
        return _Program(self, request, target.upstream)


class _Program(Caller):
    def __init__(
        self, gateway: PrivateGateway, request: web.BaseRequest, upstream: Upstream
    ) -> None:
        self._gateway, self._upstream = gateway, upstream
        headers = end_to_end(request.headers)
        meter = None if headers.popall(METERED_HEADER, None) else gateway.meter
        super().__init__(meter, headers, request.rel_url.raw_query_string)

    def shown_headers(self, headers: Mapping[str, str]) -> CIMultiDict[str]:
        shown, upstream = super().shown_headers(headers), self._upstream
        # Google's client sends an upload to its base URL's host, but with this header's path.
        if shown.get(_UPLOAD_HEADER, "").startswith(f"{upstream.url}/"):
            rest = shown[_UPLOAD_HEADER].removeprefix(upstream.url)
            shown[_UPLOAD_HEADER] = f"{self._gateway.url}/{upstream.name}{rest}"
        return shown

    def explain(self, error: CostbookError) -> str:
        self._gateway.last_failure = str(error)
        return str(error)
