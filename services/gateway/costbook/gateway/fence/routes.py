"""The routes and query parameters that a tenant may use. All others are closed."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from costbook.core.text import quoted
from costbook.gateway.proxy.refusals import forbidden
from costbook.gateway.proxy.upstream import Api, Target

_STORED = r"(?P<stored>[\w-]+)"
_GEMINI_METHODS = (
    "generateContent|streamGenerateContent|countTokens|embedContent|batchEmbedContents"
)
_OPEN: dict[Api, tuple[str, ...]] = {
    "openai": (
        r"POST /(chat/completions|completions|embeddings|moderations)",
        r"POST /responses(/compact|/input_tokens)?",
        r"POST /(images/(generations|edits|variations)|audio/(speech|transcriptions|translations))",
        rf"GET /responses/{_STORED}(/input_items)?",
        rf"POST /responses/{_STORED}/cancel",
        rf"DELETE /responses/{_STORED}",
    ),
    "anthropic": (r"POST /messages(/count_tokens)?",),
    "gemini": (
        rf"POST /(publishers/google/)?models/(?P<model>[\w.-]+):({_GEMINI_METHODS})",
        r"POST /interactions",
        rf"(GET|DELETE) /interactions/{_STORED}",
        rf"POST /interactions/{_STORED}/cancel",
    ),
}
_PATTERNS = {
    api: [re.compile(line) for line in (*lines, r"GET /models(/[^/:]+)?")]
    for api, lines in _OPEN.items()
}
_VERSION = re.compile(r"^/v1(alpha|beta1?)?(?=/)")
_PARAMETERS = frozenset(
    {"alt", "beta", "api-version", "client_version", "include", "include[]", "include_input"}
    | {"stream", "starting_after", "last_event_id", "include_obfuscation"}
    | {"limit", "order", "after", "after_id", "before_id", "pageSize", "pageToken"}
)


class OpenRoute(NamedTuple):
    path: str  # without the API's version
    model: str | None  # where the path names the one that is called
    stored_id: str | None  # where it names something that the provider has stored


def open_route(target: Target) -> OpenRoute:
    path = _VERSION.sub("", target.path)
    for pattern in _PATTERNS[target.upstream.api]:
        if found := pattern.fullmatch(f"{target.method} {path}"):
            named = found.groupdict()
            return OpenRoute(path, named.get("model"), named.get("stored"))
    raise forbidden(
        f"{target.method} {quoted(target.path)} is not open through this gateway, "
        "whose tenants share the provider's account"
    )


def query_to_send(query: Mapping[str, str]) -> str:
    """Without the caller's key. Others could choose a project, or keep usage out of the answer."""
    kept = [(name, value) for name, value in query.items() if name != "key"]
    for name, value in kept:
        if name not in _PARAMETERS or (name == "alt" and value not in ("sse", "json")):
            raise forbidden(f"the query parameter {quoted(name)} is not open through this gateway")
    return urlencode(kept, errors="replace")
