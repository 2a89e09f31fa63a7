"""A caller that is known by its gateway key, and is kept to what the key allows."""

import asyncio
import logging
from collections.abc import Mapping
from fnmatch import fnmatchcase

from aiohttp import web
from multidict import CIMultiDict

from costbook.core import values
from costbook.core.admission.requests import Renew
from costbook.core.errors import CostbookError, InvalidInputError, UnavailableError
from costbook.core.exchange.model import WorstCase
from costbook.core.text import quoted
from costbook.core.usage.reading import word
from costbook.gateway.attribution import ExecutionCaps, attributes_of
from costbook.gateway.fence import decoding
from costbook.gateway.fence.headers import headers_to_send, headers_to_show
from costbook.gateway.fence.ownership import Ownership, ids_in, is_stored
from costbook.gateway.fence.references import OpenFields, References
from costbook.gateway.fence.routes import open_route, query_to_send
from costbook.gateway.keys import token_of
from costbook.gateway.proxy.caller import Caller
from costbook.gateway.proxy.refusals import RefusedError, forbidden
from costbook.gateway.proxy.upstream import Target
from costbook.sdk.client import AsyncClient
from costbook.sdk.metering.options import Meter
from costbook.sdk.metering.request import LARGE_BODY_BYTES
from costbook.service.runtime import log_failure
from costbook.service.token_cache import TokenCache
from costbook.store.tokens import Token
from costbook.wire.codec import encode
from costbook.wire.gateway_keys import HELD_HEADER, hold_named_in

log = logging.getLogger("costbook")

_LEAST_SECRET_LENGTH = 12  # A shorter key is a local server's placeholder, which any text may have.


class Tenants:
    """What all of their requests share."""

    def __init__(self, book: AsyncClient, fields: OpenFields) -> None:
        self.book, self.fields = book, fields
        self.tokens, self.ownership, self.caps = TokenCache(), Ownership(), ExecutionCaps(book)

    async def identify(self, request: web.BaseRequest, target: Target) -> Caller:
        token = await token_of(request, self.tokens)
        if token.role != "gateway":
            raise forbidden(f"this needs a token of role gateway, not {token.role}")
        return TenantCaller(self, token, request, target)


class TenantCaller(Caller):
    headers: CIMultiDict[str]

    def __init__(
        self, shared: Tenants, key: Token, request: web.BaseRequest, target: Target
    ) -> None:
        self._shared, self._key, self._upstream = shared, key, target.upstream
        self._route = open_route(target)
        self._fields, self._max_usd = attributes_of(key, request.headers)
        self.tenant = self._fields["tenant"]
        self._held_by_sender = request.headers.get(HELD_HEADER)
        self._content_type = request.headers.get("content-type", "")
        self._has_body = target.method == "POST" and not self._route.stored_id
        self._noted: set[str] | None = None  # the answer's ids so far, if the provider stores it
        super().__init__(
            Meter(shared.book, fields=self._fields),
            headers_to_send(request.headers, target.upstream),
            query_to_send(request.query),
        )
        self.host.on_request = _require_known_cost

    async def admit(self, body: bytes) -> None:
        ownership, upstream = self._shared.ownership, self._upstream.name
        if self._held_by_sender:
            await self._refuse_second_booking(*hold_named_in(self._held_by_sender))
        if not self._has_body:
            if body.strip() not in (b"", b"{}"):
                raise InvalidInputError("this route takes no body")
            if self._route.stored_id:
                await ownership.require(upstream, self.tenant, {self._route.stored_id})
            return
        if len(body) > LARGE_BODY_BYTES:
            named = await asyncio.to_thread(self._check_body, body)
        else:
            named = self._check_body(body)
        await ownership.require(upstream, self.tenant, named.stored_ids, named.item_ids)
        if self._max_usd is not None:
            await self._shared.caps.set(self._fields, self._max_usd)

    async def will_receive(self, data: bytes) -> None:
        if self._has_upstream_key(data):  # as an error event may
            raise self._upstream_key_refused()
        if self._noted is not None and (ids := set(ids_in(data)) - self._noted):
            self._noted |= ids
            await self._shared.ownership.add(self._upstream.name, self.tenant, ids)

    def shown_headers(self, headers: Mapping[str, str]) -> CIMultiDict[str]:
        return headers_to_show(headers)

    def check_failure(self, status: int, body: bytes) -> None:
        """A provider that refuses a key repeats it, or its last characters."""
        ending = self._upstream.key[-4:].encode()
        is_about_key = status == 401 or (status == 403 and ending and ending in body)
        if is_about_key or self._has_upstream_key(body):
            raise self._upstream_key_refused()

    def explain(self, error: CostbookError) -> str:
        if isinstance(error, UnavailableError):  # Its message may name servers.
            log_failure(error)
            return "the ledger cannot be reached just now; try again"
        decision = getattr(error, "decision", None)
        if decision is not None and decision.binding and decision.binding.tenant != self.tenant:
            # Its amounts would show what other tenants spend.
            return f"the shared budget {decision.binding.budget} has no room for this call"
        return str(error)

    async def _refuse_second_booking(self, tenant: str, hold_id: str) -> None:
        question = encode(Renew(values.name(hold_id), values.name(tenant), lease_seconds=0))
        if (await self._shared.book.engine.ask(question)).code != "hold.closed":
            raise InvalidInputError(
                "this call is already metered in this gateway's ledger, by `costbook run` or "
                "meter(), so it would be booked twice; use one or the other, and cap a task here "
                "with the headers x-costbook-execution and x-costbook-max-usd"
            )

    def _has_upstream_key(self, data: bytes) -> bool:
        key = self._upstream.key
        return len(key) >= _LEAST_SECRET_LENGTH and key.encode() in data

    def _upstream_key_refused(self) -> RefusedError:
        message = f"the upstream {self._upstream.name} refused the gateway's own key"
        log.warning(message)
        return RefusedError(403, "upstream.key", f"{message}; tell the gateway's operator")

    def _check_body(self, body: bytes) -> References:
        path = self._route.path
        fields, self.headers["content-type"] = decoding.decode(
            body, self._content_type, may_be_form=path.startswith(("/audio/", "/images/"))
        )
        named = References(fields, self._shared.fields)
        if called := self._route.model or word(fields, "model"):
            _require_allowed({called, *named.models}, self._key.models)
        elif path != "/moderations":
            raise InvalidInputError("the request must name its model")
        self.reads_events = is_stored(path, fields)
        self._noted = set() if self.reads_events else None
        return named


def _require_allowed(models: set[str], patterns: list[str] | None) -> None:
    for model in models:
        if patterns and not any(fnmatchcase(model, pattern) for pattern in patterns):
            raise forbidden(f"this key may not call {quoted(model)}, only {', '.join(patterns)}")


def _require_known_cost(_: object, worst: WorstCase | None) -> None:
    if worst and worst.kind == "unknown":
        raise InvalidInputError("the request lacks its input, so its cost cannot be told")
