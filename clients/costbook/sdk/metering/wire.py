"""Picks out the paid requests among those that the HTTP hooks see."""

import os
from dataclasses import replace

from costbook.core.exchange.routes import Route, route_of
from costbook.sdk import hooks
from costbook.sdk.hooks.tap import FINDERS, Headers, Tap
from costbook.sdk.metering.options import NAMED_PROVIDER, current_host, find_meter
from costbook.sdk.metering.request import MeteredRequest
from costbook.sdk.metering.startup import costbook_base_urls as base_urls

_URL_VARIABLES = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")


def install() -> None:
    hooks.install()
    FINDERS.insert(0, _metered_request)


def route_for(method: str, url: str, headers: Headers) -> Route | None:
    provider_urls = [each for name in _URL_VARIABLES if (each := os.environ.get(name))]
    return route_of(method, url, headers, provider_urls)


def _metered_request(method: str, url: str, headers: Headers) -> Tap | None:
    # Under `costbook run`, a program may have been given the gateway's address, as an argument.
    upstream_url = base_urls.behind_gateway(url)
    if (route := route_for(method, upstream_url or url, headers)) is None:
        return None
    if route.provider is None and (named := NAMED_PROVIDER.get()):
        route = replace(route, provider=named)
    host = current_host()
    if (meter := find_meter(host)) is None:
        return None
    request = MeteredRequest(route, meter, host, headers)
    if upstream_url:
        request.added_headers = {base_urls.METERED_HEADER: "true"}
    return request
