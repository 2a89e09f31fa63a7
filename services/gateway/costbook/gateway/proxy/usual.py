"""The three usual providers, with the variables that their own clients read."""

from collections.abc import Collection
from typing import NamedTuple

from costbook.gateway.proxy.upstream import Upstream


class Usual(NamedTuple):
    upstream: Upstream
    url_variable: str
    key_variables: tuple[str, ...]


USUAL = {
    "openai": Usual(
        Upstream("openai", "https://api.openai.com", "openai", "openai"),
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
    ),
    "anthropic": Usual(
        Upstream("anthropic", "https://api.anthropic.com", "anthropic", "anthropic"),
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
    ),
    "gemini": Usual(
        Upstream("gemini", "https://generativelanguage.googleapis.com", "gemini", "google"),
        "GOOGLE_GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
}


def described(upstreams: Collection[str]) -> str:
    """Which there are, and what the usual ones that are missing need."""
    names = ", ".join(f"/{name}" for name in upstreams) or "there is none"
    text = f"a path starts with one of this gateway's upstreams: {names}"
    if missing := [f"{USUAL[n].key_variables[0]} for /{n}" for n in USUAL if n not in upstreams]:
        text += f". For more, start it with the provider's own key: {', '.join(missing)}"
    return text
