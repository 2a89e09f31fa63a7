"""The seam between the proxy and whoever runs it: whose a request is, and what goes upstream."""

from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web
from multidict import CIMultiDict

from costbook.core.errors import CostbookError
from costbook.gateway.proxy.upstream import Target
from costbook.sdk.metering.options import Host, Meter

# These describe one connection, or a body as it was before it was unpacked or rewritten.
_NOT_PASSED_ON = frozenset(
    {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "host", "expect", "date", "server"}
    | {"accept-encoding", "content-encoding", "content-length"}
)


def end_to_end(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict(each for each in headers.items() if each[0].lower() not in _NOT_PASSED_ON)


class Caller:
    """The sender of one request. This one is trusted: a subclass narrows what it may do and see.

    `headers` and `query` go upstream, so one of them has the provider's key. With no `meter`,
    the request is passed on without being held or booked.
    """

    tenant = ""  # whose share of the memory its request takes
    reads_events = False  # whether `will_receive` needs each event's data by itself

    def __init__(self, meter: Meter | None, headers: Mapping[str, str], query: str) -> None:
        self.meter, self.headers, self.query = meter, headers, query
        self.host = Host()

    async def admit(self, body: bytes) -> None:
        """Before anything is held or sent. Raises to refuse the request."""

    async def will_receive(self, data: bytes) -> None:
        """Before it is given a successful answer, or one piece of it. Raises to keep it back."""

    def shown_headers(self, headers: Mapping[str, str]) -> CIMultiDict[str]:
        return end_to_end(headers)

    def check_failure(self, status: int, body: bytes) -> None:
        """Raises if it is not to see this error of the provider's."""

    def explain(self, error: CostbookError) -> str:
        return str(error)


# Called before the body is read. Raises to refuse the request.
Identify = Callable[[web.BaseRequest, Target], Awaitable[Caller]]
