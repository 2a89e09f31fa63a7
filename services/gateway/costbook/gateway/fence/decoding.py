"""Reads a request's body strictly, so that the provider cannot read it otherwise."""

import json
import re
from typing import Any, NoReturn

from costbook.core.errors import InvalidInputError
from costbook.core.exchange.request import Body
from costbook.core.text import quoted
from costbook.gateway.proxy.refusals import RefusedError

JSON = "application/json"
# More than any model's window takes. Reading each costs time and memory that tenants share.
MAX_JSON_VALUES = 1_000_000
_MAX_FORM_PARTS = 200
_MAX_FORM_TEXT_BYTES = 500  # of a value that decides the hold, which must be short to be read
_FORM_TYPE = re.compile(
    r"""(?i)multipart/form-data; *boundary=("?)([\w'+./=-]{1,70})\1""", re.ASCII
)
_FORM_PART = re.compile(
    rb'(?i)\r\ncontent-disposition: form-data; name="(?P<name>\w{1,40})(?P<list>(\[\w*\])+)?"'
    rb'(?P<file>; filename="[^"\r\n\\]*")?'
    rb"(\r\ncontent-type: [\w./+-]+(; ?(charset=utf-8|codecs=\w+))?)?\r\n\r\n"
)
_DECIDE_THE_HOLD = ("model", "n", "stream")


def decode(body: bytes, content_type: str, *, may_be_form: bool) -> tuple[Body, str]:
    """The fields, and the content type under which they were read."""
    if may_be_form and (form := _FORM_TYPE.fullmatch(content_type)):
        return _form_fields(body, form[2].encode()), f'multipart/form-data; boundary="{form[2]}"'
    if len(body) > MAX_JSON_VALUES and sum(map(body.count, b",[{")) > MAX_JSON_VALUES:
        raise RefusedError(413, "too_large", f"a body has at most {MAX_JSON_VALUES:,} JSON values")
    try:
        fields = _decode_json(body.decode())
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"the body is not valid JSON: {error}") from None
    if type(fields) is not dict:
        raise InvalidInputError("the body must be a JSON object")
    return fields, JSON


def _object(pairs: list[tuple[str, Any]]) -> Body:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        unseen = set(fields)
        for name, _ in pairs:
            if name not in unseen:
                raise ValueError(f"{quoted(name)} is given twice in one object")
            unseen.remove(name)
    return fields


def _not_a_number(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


_decode_json = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_not_a_number).decode


def _form_fields(body: bytes, boundary: bytes) -> Body:
    """Only forms as clients write them, since parsers differ on all others. Files are left out."""
    first, *parts = body.split(b"--" + boundary, _MAX_FORM_PARTS + 1)
    if first or len(parts) < 2 or parts.pop() not in (b"--", b"--\r\n"):
        raise InvalidInputError(f"a form has 1 to {_MAX_FORM_PARTS} parts, and nothing around them")
    fields: Body = {}
    for part in parts:
        if not ((head := _FORM_PART.match(part)) and part.endswith(b"\r\n")):
            raise InvalidInputError("a form's part has a name, and at most a file name and a type")
        name = head["name"].decode()
        is_odd = head["list"] or head["file"] or len(part) > _MAX_FORM_TEXT_BYTES
        if name in _DECIDE_THE_HOLD and (is_odd or name in fields):
            raise InvalidInputError(f"a form gives {name} once, as a short text")
        value = None if head["file"] else part[head.end() : -2].decode(errors="replace")
        if head["list"] or name in fields:  # `image[file_id]` is judged as a nested field would be
            names = re.findall(r"\w+", (head["list"] or b"").decode())
            for inner in reversed(names):
                value = {inner: value}  # type: ignore[assignment]
            fields[name] = [fields.get(name), value]
        else:
            fields[name] = value
    return fields
