"""Finds the Costbook token where each provider's clients put their API key."""

from aiohttp import web

from costbook.core.errors import UnavailableError
from costbook.gateway.proxy.refusals import RefusedError
from costbook.service.token_cache import TokenCache, UnknownTokenError
from costbook.store.tokens import PREFIX, Token, digest_of

_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


async def token_of(request: web.BaseRequest, tokens: TokenCache) -> Token:
    try:
        return await tokens.require_live(digest_of(_secret_in(request)))
    except UnknownTokenError as error:
        raise RefusedError(401, error.code, str(error)) from None
    except UnavailableError:  # Its message may name servers.
        raise UnavailableError("keys cannot be checked just now; try again") from None


def _secret_in(request: web.BaseRequest) -> str:
    """A client may also send a key of its own, in another header."""
    for header in _HEADERS:
        if secret := _as_secret(request.headers.get(header, "")):
            return secret
    if secret := _as_secret(request.query.get("key", "")):
        return secret
    raise UnknownTokenError(f"give a Costbook gateway key ({PREFIX}...) as the API key")


def _as_secret(text: str) -> str | None:
    secret = text.strip().rpartition(" ")[2]  # after "Bearer"
    return secret if secret.startswith(PREFIX) and secret.isascii() else None
