"""Reading and rewriting a request's body."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from costbook.core.exchange.request import Body, Field

_FORM_NAME = re.compile(rb'(?i);\s?name="?(\w{1,40})')
_FORM_START = re.compile(rb"--|\w{1,40}=")
_MOST_FORM_VALUE_BYTES = 1024
_MOST_QUERY_BYTES = 2**16


def is_form(body: bytes) -> bool:
    return _FORM_START.match(body) is not None


def decode(body: bytes) -> Any:
    """JSON, or the short fields of a form. None for anything else."""
    if is_form(body):
        return _form_fields(body) if body.startswith(b"--") else _query_fields(body)
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        pass
    try:
        # This also takes half of a surrogate pair, and NaN, which is kept as it was written.
        return json.loads(body, parse_constant=msgspec.Raw)
    except (ValueError, RecursionError):
        return None


def encode(body: Body) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return json.dumps(body, default=lambda raw: float(bytes(raw))).encode()


def with_field(body: Any, field: Field, value: Any) -> Body:
    """A copy that shares all but the objects on the way to the field."""
    section = body if type(body) is dict else {}
    name = field[0]
    return section | {name: with_field(section.get(name), field[1:], value) if field[1:] else value}


def _form_fields(body: bytes) -> Body | None:
    """The boundary is read from the body's first line. Files are passed over without a copy."""
    start = body.find(b"\r\n", 0, 80)
    if start < 0:
        return None
    boundary, fields = b"\r\n" + body[:start], {}
    while (end := body.find(boundary, start)) >= 0:
        if end - start <= _MOST_FORM_VALUE_BYTES:
            headers, _, value = body[start:end].partition(b"\r\n\r\n")
            if name := _FORM_NAME.search(headers):
                fields[name[1].decode()] = value.decode(errors="replace")
        start = end + len(boundary)
    return fields or None


def _query_fields(body: bytes) -> Body:
    """A client sends a form that has no file as a query."""
    return dict(parse_qsl(body[:_MOST_QUERY_BYTES].decode(errors="replace")))
