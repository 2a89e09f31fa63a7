"""Finds the models and the stored things that a body names, and refuses what is not open."""

import re
import tomllib
from collections.abc import Iterable
from functools import lru_cache
from importlib import resources
from typing import Any
from urllib.parse import unquote

from costbook.core.errors import InvalidInputError
from costbook.core.exchange.request import Body
from costbook.core.text import quoted
from costbook.core.usage.reading import get, word
from costbook.gateway.proxy.refusals import RefusedError, forbidden

_PREVIOUS = (
    "previousresponseid",
    "previousinteractionid",
    "previousmessageid",
    "comparisonresponseid",
)
_MODELS = ("model", "models", "fallbacks")
# The `id` of one of these is something stored. Any other `id` only joins a call to its result.
_NAMED_BY_ID = ("audio", "voice", "prompt", "container", "environment", "thread")
_ITEM_CONTENT = (
    "content",
    "encrypted_content",
    "arguments",
    "call_id",
    "action",
    "result",
    "tools",
)
# Most of a conversation's fields. As text they name nothing, so they are passed over quickly.
_PLAIN_TEXTS = frozenset({"role", "content", "type", "text", "name", "description"})
_DEFAULT_IMAGE_MODEL = "gpt-image-1"
_ID = re.compile(r"(?i:_ids?)$|[a-z]I[dD]s?$|(?i:fileids?)$")
_TOOL_VERSION = re.compile(r"(_preview)?(_[\d_]+)?$")
# Inline data, or the web. Not a bucket, nor a file in Google's Files API.
_OPEN_ADDRESS = re.compile(r"(?i)data:|https?://(?![^/]*generativelanguage)[\w.:-]+([/?#]|$)")


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    """Google takes two spellings of each field, and servers written in Go take any case."""
    return name.casefold().replace("_", "")


class OpenFields:
    """`more` has further fields and kinds of tool that the operator has opened."""

    def __init__(self, more: Iterable[str] = ()) -> None:
        lists = tomllib.loads(resources.files(__package__).joinpath("fields.toml").read_text())
        names = {kind: frozenset(map(_folded, text.split())) for kind, text in lists.items()}
        opened = frozenset(map(_folded, more))
        self.top, self.tools = names["top"] | opened, names["tools"] | opened
        self.opaque = names["opaque"] | opened
        self.local_ids, self.stored = names["local_ids"], names["stored"]


class References:
    def __init__(self, body: Body, fields: OpenFields) -> None:
        self.models: set[str] = set()
        self.stored_ids: set[str] = set()  # open to the tenant whose they are
        self.item_ids: set[str] = set()  # beside their content, so they need not be stored at all
        self._open = fields
        self._check_top(body)
        try:
            self._add_object(body, "")
        except RecursionError:
            raise InvalidInputError("the body is nested too deeply") from None

    def _check_top(self, body: Body) -> None:
        if len({_folded(name[:100]) for name in body}) < len(body):
            raise InvalidInputError("the body gives one field in two spellings")
        for name, value in body.items():
            # "N" would be read as `n` by some servers, and not by the hold.
            is_open = _folded(name[:100]) in self._open.top or not _has_text(value)
            if not (is_open and name[:1].islower() and name.isascii()):
                raise _closed(f"the field {quoted(name)}, unless it is misspelt,")

    def _add(self, value: Any, within: str) -> None:
        if type(value) is dict:
            self._add_object(value, within)
        elif type(value) is list:
            for item in value:
                self._add(item, within)
        elif type(value) is str and value:
            self._add_text(value, within)

    def _add_object(self, part: Body, within: str) -> None:
        kind = word(part, "type")
        if within == "tools":
            self._add_tool(part, kind)
        elif within == "input" and part.get("id"):
            (self.stored_ids if _is_reference(part, kind) else self.item_ids).add(_id(part["id"]))
        elif within in _NAMED_BY_ID and part.get("id"):
            raise _closed(f"a stored {within}")
        for name, value in part.items():
            if name in _PLAIN_TEXTS and type(value) is str:
                continue
            field = _folded(name[:100])
            if not value or field in self._open.opaque or _is_tool_data(kind, field, value):
                continue
            if field in _PREVIOUS:
                self.stored_ids.add(_id(value))
            elif field in self._open.stored or (
                _ID.search(name[-9:]) and field not in self._open.local_ids
            ):
                raise _closed(f"the field {quoted(name)}")
            else:
                self._add(value, field)

    def _add_text(self, text: str, field: str) -> None:
        if field in _MODELS:
            self.models.add(text.removeprefix("models/"))
        elif field == "container" and text != "auto":
            raise _closed("a stored container")
        elif field.endswith(("url", "uri")) and not _OPEN_ADDRESS.match(unquote(text[:300])):
            raise _closed(f"the address {quoted(text)}")

    def _add_tool(self, tool: Body, kind: str) -> None:
        """Gemini tells a tool's kind by the name of its field. Anthropic's own have only a name."""
        if kind:
            kinds = [_TOOL_VERSION.sub("", kind[:100]).removeprefix("openrouter:")]
        else:
            is_callers = "name" in tool
            kinds = [] if is_callers else [name for name in tool if tool[name] is not None]
        for each in kinds:
            if _folded(each[:100]) not in self._open.tools:
                raise _closed(f"the tool {quoted(each)}")
        if kind == "image_generation" and not tool.get("model"):
            self.models.add(_DEFAULT_IMAGE_MODEL)


def _id(value: Any) -> str:
    if type(value) is not str:
        raise InvalidInputError(f"an id is text, not {quoted(value)}")
    return value


def _is_reference(item: Body, kind: str) -> bool:
    """Whether an item of input that has an id stands for one that the provider has kept."""
    if kind == "reasoning":
        return not (item.get("encrypted_content") or item.get("content"))
    if kind == "item_reference" or not (kind or "role" in item):
        return True
    return get(item, *_ITEM_CONTENT) is None


def _is_tool_data(kind: str, field: str, value: Any) -> bool:
    """The arguments of a call to a tool, or the object that it returned."""
    if field == "input":
        return kind.endswith("tool_use")
    return field == "result" and kind == "function_result" and type(value) is dict


def _has_text(value: Any) -> bool:
    values = [value]
    for each in values:
        if type(each) is str and each:
            return True
        if type(each) in (list, dict):
            values.extend(each.values() if type(each) is dict else each)
    return False


def _closed(what: str) -> RefusedError:
    return forbidden(
        f"{what} is not open through this gateway, as it could reach what others have stored in "
        "the provider's account; send the content itself, or ask the gateway's operator"
    )
