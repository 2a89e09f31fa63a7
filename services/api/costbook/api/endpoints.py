"""Makes a route of a function: its token is checked, and its messages are msgspec's.

The function takes a Bearer, perhaps a `body`, and FastAPI's path and query parameters.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

import msgspec
from fastapi import Query
from starlette.requests import Request
from starlette.responses import Response

from costbook.api.access import Allow
from costbook.api.backend import Backend, Bearer
from costbook.api.problems import RefusedError, response_to
from costbook.core import values
from costbook.core.attributes import MAX_NAME_LENGTH, MAX_TAG_VALUE_LENGTH
from costbook.core.errors import InvalidInputError
from costbook.core.text import has_nul
from costbook.store.tokens import digest_of
from costbook.wire.codec import MAX_MESSAGE_BYTES, encode, explain

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
Tenant = Annotated[
    str | None,
    Query(min_length=1, max_length=MAX_NAME_LENGTH, description="By default the token's own."),
]

_BODY_SECONDS = 30


class Endpoint:
    """`takes` and `gives` describe, for OpenAPI, what the function reads or writes by itself."""

    def __init__(
        self,
        method: str,
        path: str,
        allow: Allow,
        handler: Callable[..., Awaitable[Any]],
        takes: Any = None,
        gives: tuple[str, ...] = (),
    ) -> None:
        self.method, self.path, self.allow, self.handler = method, path, allow, handler
        signature = inspect.signature(handler)
        parameters = dict(signature.parameters)
        del parameters["bearer"]
        body = parameters.pop("body", None)
        self._decode = body and msgspec.json.Decoder(body.annotation, float_hook=Decimal).decode
        self.parameters = list(parameters.values())
        self.takes, self.gives = takes or (body and body.annotation), gives
        self.returns = signature.return_annotation

    async def respond(self, backend: Backend, request: Request, **given: Any) -> Response:
        try:
            bearer = await self._admit(backend, request)
            if self.parameters:
                given |= _path_names(request, given)
            if self._decode:
                given["body"] = decoded(self._decode, await read_body(request))
            result = await self.handler(bearer, **given)
            if isinstance(result, Response):
                return result
            return Response(encode(result), media_type="application/json")
        except Exception as error:
            return response_to(error)

    async def _admit(self, backend: Backend, request: Request) -> Bearer:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        # EventSource cannot send a header. URLs get logged, so only a thread's token may go there.
        in_url = not scheme and "text/event-stream" in self.gives
        if in_url:
            scheme, secret = "bearer", request.query_params.get("access_token", "")
        if scheme.lower() != "bearer" or not secret:
            raise RefusedError(401, "unauthorized", "send a token: Authorization: Bearer cb_...")
        digest = digest_of(secret.strip())
        token = await backend.gate.admit(digest)
        if in_url and token.role != "thread":
            raise RefusedError(401, "unauthorized", "only a thread's token may be in the URL")
        self.allow.enforce(token)
        return Bearer(backend, request, token, digest)


class Routes(list[Endpoint]):
    def __init__(self, tag: str) -> None:
        self.tag = tag

    def __call__(self, line: str, allow: Allow, **described: Any) -> Callable[[Handler], Handler]:
        """`line` is a method and a path. There is no route without an `allow`."""

        def add(handler: Handler) -> Handler:
            method, path = line.split()
            self.append(Endpoint(method, path, allow, handler, **described))
            return handler

        return add


async def read_body(request: Request) -> bytes:
    size = int(request.headers.get("content-length", 0))
    body = bytearray()
    if size <= MAX_MESSAGE_BYTES:
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > MAX_MESSAGE_BYTES:
                        break
        except TimeoutError:
            raise RefusedError(408, "timeout", "the body did not arrive in time") from None
    if max(size, len(body)) > MAX_MESSAGE_BYTES:
        raise RefusedError(413, "too_large", f"a body has at most {MAX_MESSAGE_BYTES:,} bytes")
    return bytes(body)


def decoded(decode: Callable[[bytes], Any], body: bytes) -> Any:
    if has_nul(body):
        raise InvalidInputError("the body's text may not contain a NUL")
    try:
        return decode(body.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except (msgspec.ValidationError, ArithmeticError) as error:
        raise InvalidInputError(explain(error)) from None
    except (ValueError, RecursionError) as error:
        raise RefusedError(400, "invalid", f"invalid JSON: {explain(error)}") from None


def _path_names(request: Request, given: dict[str, Any]) -> dict[str, str]:
    """Routes are matched before decoding, so that a name may contain a slash."""
    if b"%00" in request.scope["query_string"]:
        raise InvalidInputError("the query may not contain a NUL")
    return {
        name: values.name(unquote(text), MAX_TAG_VALUE_LENGTH)
        for name, text in request.path_params.items()
        if isinstance(given[name], str)
    }
