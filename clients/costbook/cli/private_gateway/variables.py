"""The variables that point a command at its gateway, and where each pointed before."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from costbook.gateway.proxy.upstream import Api, Upstream
from costbook.gateway.proxy.usual import USUAL
from costbook.sdk.metering.startup import costbook_base_urls as base_urls

# These have no default, so they are redirected only if they are set.
_OPTIONAL: dict[str, Api] = {"OPENAI_API_BASE": "openai", "GOOGLE_VERTEX_BASE_URL": "gemini"}
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")


def upstreams() -> list[Upstream]:
    """Each is named after its variable. Its address decides whose prices apply."""
    found = []
    for usual in USUAL.values():
        name, api = usual.url_variable, usual.upstream.api
        default = usual.upstream.url + ("/v1" if api == "openai" else "")
        found.append(Upstream(name, _address_in(name) or default, api))
    optional = (Upstream(name, _address_in(name), api) for name, api in _OPTIONAL.items())
    return [*found, *(each for each in optional if each.url)]


def pointing_at(gateway_url: str) -> dict[str, str]:
    variables = _past_the_proxy()
    for each in upstreams():
        # Some clients add the version unless the address ends in it.
        url = f"{gateway_url}/{each.name}" + ("/v1" if each.url.endswith("/v1") else "")
        variables |= base_urls.redirect(each.name, url, each.url, _earlier(each.name))
    return variables


def fault_in(upstream: Upstream) -> str | None:
    """Why the program's calls, which carry its key, must not be sent there."""
    name = upstream.name
    if not re.fullmatch(r"https?://[^/?#@]+(/[^?#]*)?", upstream.url):
        return f"{name} must be an http:// or https:// address, with no login or query"
    if not _earlier(name) and _dotenv_has_another_address(upstream):
        return (
            f"{name} is set in .env, where `costbook run` overrides it; "
            "export it, so that calls go to that address"
        )
    return None


def _earlier(name: str) -> str:
    """Under another `costbook run`, what it was before that one."""
    return base_urls.earlier_values(os.environ).get(name, os.environ.get(name, ""))


def _address_in(name: str) -> str:
    return _earlier(name).strip().rstrip("/").replace(" ", "%20")


def _dotenv_has_another_address(upstream: Upstream) -> bool:
    """Programs skip a line of that file if its variable is set, as it now is."""
    try:
        text = Path(".env").read_text(errors="replace") if Path(".env").is_file() else ""
    except OSError:
        return False
    hosts = re.findall(rf"(?m)^\s*(?:export +)?{upstream.name} *= *\S*?//([^/\s'\"]+)", text)
    return any(host != urlsplit(upstream.url).netloc for host in hosts)


def _past_the_proxy() -> dict[str, str]:
    """A proxy cannot reach this machine's loopback, and must not learn the gateway's path."""
    if not any(os.environ.get(name) or os.environ.get(name.upper()) for name in _PROXIES):
        return {}
    either = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    lists = {name: os.environ.get(name) or either for name in ("no_proxy", "NO_PROXY")}
    return {
        name: hosts if hosts == "*" else ",".join(filter(None, (hosts, base_urls.GATEWAY_HOST)))
        for name, hosts in lists.items()
    }
