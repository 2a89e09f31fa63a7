"""Looks tokens up, and remembers the live ones for a moment."""

import time
from functools import partial

from costbook.core.errors import CostbookError
from costbook.service.batcher import Batcher
from costbook.store import tokens
from costbook.store.database import Session
from costbook.store.tokens import Token

# How long a token is remembered, and so how long a revocation can take.
CACHE_SECONDS = 1.0


class UnknownTokenError(CostbookError):
    code = "unauthorized"


class TokenCache:
    """Look-ups are batched on one connection, so that wrong tokens cannot use up the others."""

    def __init__(self) -> None:
        self._session = Session(timeout_seconds=5, doubt_seconds=1)
        self._batcher = Batcher("tokens", self._find, batch_size=1000, most_waiting=20_000)
        self._live: dict[bytes, Token] = {}
        self._expires_at = 0.0

    async def require_live(self, digest: bytes) -> Token:
        now = time.monotonic()
        if now > self._expires_at:
            self._live, self._expires_at = {}, now + CACHE_SECONDS
        live = self._live  # a slow look-up must not add its old answer to a newer cache
        if digest not in live:
            found, _ = await self._batcher.submit([digest])
            if digest not in found:
                raise UnknownTokenError("the token is unknown, revoked or expired")
            live[digest] = found[digest]
        return live[digest]

    async def _find(self, digests: list[bytes]) -> dict[bytes, Token]:
        return await self._session.run(partial(tokens.find_live, digests=digests))
