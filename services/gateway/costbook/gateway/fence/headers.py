"""The headers that cross the gateway. Others may choose or name the operator's account."""

from collections.abc import Mapping

from multidict import CIMultiDict

from costbook.gateway.proxy.upstream import Upstream

_SENT = frozenset(
    {"accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta"}
    | {"api-revision", "originator", "x-openai-internal-codex-responses-lite"}
)
_SHOWN = frozenset(
    {"content-type", "cache-control", "request-id", "x-request-id", "openai-processing-ms"}
    | {"retry-after", "retry-after-ms", "x-should-retry"}
)
_KEY_HEADERS = {
    "openai": ("authorization", "Bearer "),
    "anthropic": ("x-api-key", ""),
    "gemini": ("x-goog-api-key", ""),
}


def headers_to_send(headers: Mapping[str, str], upstream: Upstream) -> CIMultiDict[str]:
    sent = _only(_SENT, headers)
    if upstream.key:
        name, scheme = _KEY_HEADERS[upstream.api]
        sent[name] = scheme + upstream.key
    return sent


def headers_to_show(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return _only(_SHOWN, headers)


def _only(names: frozenset[str], headers: Mapping[str, str]) -> CIMultiDict[str]:
    """A value with other than ASCII is left out, as it may not be possible to write again."""
    return CIMultiDict(
        [(name, text) for name, text in headers.items() if name.lower() in names and text.isascii()]
    )
