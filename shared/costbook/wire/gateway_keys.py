"""How a request carries a gateway key, and says that its sender is metering it too."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

TOKEN_PREFIX = "cb_"
HELD_HEADER = "x-costbook-held"
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


def key_in(headers: Mapping[str, Any], query_key: str = "") -> str | None:
    """Wherever a provider's client puts its API key. It may send its own in another header."""
    for text in (*map(headers.get, _KEY_HEADERS), query_key):
        if isinstance(text, str) and TOKEN_PREFIX in text:
            secret = text.strip().rpartition(" ")[2]  # after "Bearer"
            if secret.startswith(TOKEN_PREFIX) and secret.isascii():
                return secret
    return None


def held_header(tenant: str, hold_id: str) -> dict[str, str]:
    return {HELD_HEADER: f"{quote(tenant, safe='')}/{hold_id}"}


def hold_named_in(header: str) -> tuple[str, str]:
    """Its tenant and its id."""
    tenant, _, hold_id = header.partition("/")
    return unquote(tenant), hold_id
