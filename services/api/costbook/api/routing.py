"""The route classes: what happens to a request before FastAPI has it, or in place of FastAPI."""

import inspect
from collections.abc import Callable, Coroutine
from decimal import Decimal
from typing import Any, get_type_hints
from urllib.parse import unquote

import msgspec
from fastapi import Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from costbook.api.access import RoleCheck, authenticate
from costbook.api.bodies import decode_json, read_body
from costbook.api.streams import EventStream
from costbook.core import values
from costbook.core.attributes import MAX_TAG_VALUE_LENGTH
from costbook.core.errors import InvalidInputError
from costbook.wire.codec import encode

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


class CheckedRoute(APIRoute):
    """Checks the token and role first, as FastAPI reads the body before it runs dependencies."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        given = [each.dependency for each in options.get("dependencies") or ()]
        checks = [each for each in given if isinstance(each, RoleCheck)]
        if not checks:
            raise TypeError(f"{path} needs a role check among its dependencies")
        (self.check_role,) = checks
        options["description"] = f"{inspect.getdoc(endpoint) or ''}\n\nRole: {self.check_role}."
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Handler:
        run_fastapi, parameters = super().get_route_handler(), get_flat_params(self.dependant)
        texts = {each.name for each in parameters if each.field_info.annotation is str}

        async def handle(request: Request) -> Response:
            # A browser's EventSource cannot send a header.
            await authenticate(request, token_in_url=self.response_class is EventStream)
            await self.check_role(request)
            if parameters and b"%00" in request.scope["query_string"]:
                raise InvalidInputError("the query may not contain a NUL")
            names = request.path_params  # matched while still escaped, so they may have slashes
            for name in texts & names.keys():
                names[name] = values.name(unquote(names[name]), MAX_TAG_VALUE_LENGTH)
            if self.body_field:
                request = JsonRequest(request, await read_body(request))
            return await run_fastapi(request)

        return handle


class JsonRequest(Request):
    """Gives FastAPI the body as JSON whatever its Content-Type, with numbers as exact decimals."""

    def __init__(self, request: Request, body: bytes) -> None:
        super().__init__(request.scope)
        MutableHeaders(scope=self.scope)["content-type"] = "application/json"
        self._fields = decode_json(_decode_object, body)

    async def body(self) -> bytes:
        return b"{}"  # FastAPI only asks whether there is one

    async def json(self) -> Any:
        return self._fields


class DirectRoute(CheckedRoute):
    """For hot paths. FastAPI only documents it: msgspec decodes the body and encodes the answer.

    The function takes the request and a `body`, which is left as it is if annotated `bytes`.
    """

    def get_route_handler(self) -> Handler:
        kind = get_type_hints(self.endpoint)["body"]
        decode = msgspec.json.Decoder(kind, float_hook=Decimal).decode

        async def handle(request: Request) -> Response:
            await authenticate(request)
            await self.check_role(request)
            raw = await read_body(request)
            body = raw if kind is bytes else decode_json(decode, raw)
            answer = await self.endpoint(request, body)
            return Response(encode(answer), media_type="application/json")

        return handle
