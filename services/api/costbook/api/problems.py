"""Errors as RFC 9457 problem details."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Annotated, Any

import msgspec
import psycopg
from fastapi.exceptions import RequestValidationError
from msgspec import Meta
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from costbook.core.budgets.etags import ChangedError
from costbook.core.errors import (
    ConflictError,
    CostbookError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from costbook.core.faults import Fault, FaultsError
from costbook.core.text import quoted, storable
from costbook.service.runtime import log_failure
from costbook.service.token_cache import UnknownTokenError
from costbook.wire.codec import encode

MEDIA_TYPE = "application/problem+json"
_FIELD_AND_MESSAGE = re.compile(r"([\w.\[\]-]+): (.+)", re.DOTALL)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}}
_HEADERS |= {503: {"Retry-After": "1"}}


class Problem(msgspec.Struct, omit_defaults=True):
    title: str
    status: int
    code: Annotated[str, Meta(description="Stable, unlike the detail.")]
    detail: str
    faults: Annotated[list[Fault], Meta(description="A fault's place is its field.")] = []
    current: Annotated[Any, Meta(description="With 412: the setting as it is now.")] = None


class RefusedError(CostbookError):
    """A request refused for a reason that only HTTP has."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.code = status, code


def unauthorized(detail: str) -> RefusedError:
    return RefusedError(401, "unauthorized", detail)


def forbidden(detail: str) -> RefusedError:
    return RefusedError(403, "forbidden", detail)


def without_addresses(problem: str) -> str:
    """What follows the colon in an outage's message may name servers."""
    return problem.partition(":")[0]


def response_to(error: Exception) -> Response:
    match error:
        case RefusedError():
            return _response(error.status, error.code, str(error))
        case UnknownTokenError():
            return _response(401, error.code, str(error))
        case ChangedError():
            headers = {"ETag": f'"{error.etag}"'}
            return _response(412, error.code, str(error), headers=headers, current=error.current)
        case ConflictError():
            return _response(409, error.code, str(error))
        case InvalidInputError():
            return _response(422, error.code, str(error), _faults(error))
        case NotFoundError():
            return _response(404, error.code, str(error))
        case RequestValidationError():
            return response_to(_invalid_input(error))
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return _response(error.status_code, code, error.detail, headers=error.headers)
        case ClientDisconnect():
            return _response(400, "invalid", "the request was cut short")
        case psycopg.DataError():
            return _response(422, "invalid", "a value is out of range")
    log_failure(error)
    if isinstance(error, UnavailableError):
        return _response(503, error.code, without_addresses(str(error)))
    return _response(500, "error", "the API failed; see its log")


def _invalid_input(error: RequestValidationError) -> InvalidInputError:
    """Every bad parameter, or else the body's first bad field, as the workers' routes report it."""
    errors = error.errors()
    if faults := [Fault("invalid", e["loc"][1], e["msg"]) for e in errors if e["loc"][0] != "body"]:
        return FaultsError(faults)
    by_field = {each["loc"][1]: each for each in errors}
    first = next((by_field[name] for name in error.body if name in by_field), errors[0])
    if first["type"] in ("missing", "extra_forbidden"):
        return InvalidInputError(f"{first['msg']}: {quoted(first['loc'][1])}")
    return InvalidInputError(f"{first['loc'][1]}: {first['msg']}")


def _faults(error: InvalidInputError) -> list[Fault]:
    if isinstance(error, FaultsError):
        return error.faults
    named = _FIELD_AND_MESSAGE.fullmatch(str(error))
    return [Fault(error.code, named[1], storable(named[2]))] if named else []


def _response(
    status: int,
    code: str,
    detail: str,
    faults: list[Fault] | None = None,
    headers: Mapping[str, str] | None = None,
    current: Any = None,
) -> Response:
    problem = Problem(
        HTTPStatus(status).phrase, status, code, storable(detail), faults or [], current
    )
    return Response(encode(problem), status, headers or _HEADERS.get(status), MEDIA_TYPE)
