"""The providers that the operator has named, and which of them a request's path asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from costbook.core.exchange.routes import Route, route_of

Api = Literal["openai", "anthropic", "gemini"]

# With no dot segment, empty segment or escape, every server reads a path as we do.
_PLAIN_PATH = re.compile(r"(/[\w-][\w.:@-]*)+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Upstream:
    name: str  # the first segment of the gateway's paths for it
    url: str  # with no slash at its end
    api: Api
    provider: str | None = None  # whose prices apply; None leaves it to the address and the model
    key: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True)
class Target:
    """Where a request asks to go. `path` is what follows the upstream's name."""

    upstream: Upstream
    method: str
    path: str

    @property
    def is_plain(self) -> bool:
        return _PLAIN_PATH.fullmatch(self.path) is not None

    def url(self, query: str) -> str:
        base, path = self.upstream.url, self.path
        if path == "/messages":  # Vercel's `ai` takes ANTHROPIC_BASE_URL to have the version.
            path = "/v1/messages"
        if path.startswith("/v1/"):  # Sellers give their address with the version, or without.
            base = base.removesuffix("/v1")
        return f"{base}{path}?{query}" if query else base + path

    def route(self, url: str, headers: Mapping[str, str]) -> Route | None:
        """None for a request that costs nothing."""
        route = route_of(self.method, url, headers, [self.upstream.url.removesuffix("/v1")])
        if route is None or self.upstream.provider is None:
            return route
        return replace(route, provider=self.upstream.provider, sdk=None)


def target_of(upstreams: Mapping[str, Upstream], method: str, raw_path: str) -> Target | None:
    """`raw_path` is as the request line has it, so an absolute URL names no upstream."""
    before, _, rest = raw_path.partition("?")[0].partition("/")
    name, slash, path = rest.partition("/")
    if before or name not in upstreams:
        return None
    # Some of Google's clients escape the colon before a method's name.
    path = slash + path.replace("%3A", ":")
    if path.startswith("/v1/v1/"):  # The client added the version to a base URL that had it.
        path = path.removeprefix("/v1")
    return Target(upstreams[name], method, path)
