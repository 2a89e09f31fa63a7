"""The gateway's connections to the providers."""

import urllib.request
from collections.abc import Awaitable, Mapping
from functools import lru_cache

import aiohttp
from yarl import URL

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=900)  # A model may think for long.
_BUFFER_BYTES = 2**14  # for each answer, ahead of its client


class Sender:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # One caller's cookies are not another's.
            timeout=_TIMEOUT,
            read_bufsize=_BUFFER_BYTES,
        )

    def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> Awaitable[aiohttp.ClientResponse]:
        address = URL(url, encoded=True)  # exactly the URL that was judged
        return self._session.request(
            method,
            address,
            headers=headers,
            data=body or None,
            allow_redirects=False,
            proxy=_proxy_for(address.scheme, address.raw_host),
        )

    async def close(self) -> None:
        await self._session.close()


@lru_cache(maxsize=256)
def _proxy_for(scheme: str, host: str) -> str | None:
    """From HTTPS_PROXY and NO_PROXY. aiohttp's `trust_env` would use a thread for each request."""
    proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
