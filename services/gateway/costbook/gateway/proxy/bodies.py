"""Reads requests' bodies, and bounds the memory that one of them, or one tenant's, can take."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from costbook.core.errors import InvalidInputError
from costbook.gateway.proxy.refusals import RefusedError

MAX_BODY_BYTES = 64 * 2**20
MAX_TENANT_BYTES = 512 * 2**20
_REQUEST_BYTES = 2**16  # counted for each open request besides its body, to bound their number
_BODY_SECONDS = 120

# Counts more bytes for one request. Raises if its tenant has too many.
Count = Callable[[int], None]


class Bodies:
    def __init__(
        self, max_bytes: int = MAX_BODY_BYTES, max_tenant_bytes: int = MAX_TENANT_BYTES
    ) -> None:
        self._max_bytes, self._max_tenant_bytes = max_bytes, max_tenant_bytes
        self._tenant_bytes: Counter[str] = Counter()

    @contextlib.contextmanager
    def counting(self, tenant: str) -> Iterator[Count]:
        """For as long as a request is open. A tenant's only request always has room."""
        own = 0

        def count(size: int) -> None:
            nonlocal own
            own += size
            self._tenant_bytes[tenant] += size
            if self._tenant_bytes[tenant] > max(self._max_tenant_bytes, own):
                raise RefusedError(429, "overloaded", "this tenant has too many requests open")

        try:
            count(_REQUEST_BYTES)
            yield count
        finally:
            self._tenant_bytes[tenant] -= own

    async def read(self, request: web.BaseRequest, count: Count) -> bytes:
        """Unpacked, if it came compressed, which is also how it is judged and sent on."""
        size, chunks = 0, []
        self._check_size(request.content_length or 0)
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0  # It is not yet the answer.
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    self._check_size(size := size + len(chunk))
                    count(len(chunk))
                    chunks.append(chunk)
        except TimeoutError:
            raise RefusedError(408, "timeout", "the body did not arrive in time") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise InvalidInputError("the body is cut short, or not packed as it says") from None
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise RefusedError(413, "too_large", f"a body has at most {self._max_bytes:,} bytes")
