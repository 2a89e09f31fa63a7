"""Finds the Costbook token where each provider's clients put their API key."""

from aiohttp import web

from costbook.core.errors import UnavailableError
from costbook.gateway.proxy.refusals import RefusedError
from costbook.service.token_cache import TokenCache, UnknownTokenError
from costbook.store.tokens import Token, digest_of
from costbook.wire.gateway_keys import TOKEN_PREFIX, key_in


async def token_of(request: web.BaseRequest, tokens: TokenCache) -> Token:
    try:
        return await tokens.require_live(digest_of(_secret_in(request)))
    except UnknownTokenError as error:
        raise RefusedError(401, error.code, str(error)) from None
    except UnavailableError:  # Its message may name servers.
        raise UnavailableError("keys cannot be checked just now; try again") from None


def _secret_in(request: web.BaseRequest) -> str:
    if secret := key_in(request.headers, request.query.get("key", "")):
        return secret
    raise UnknownTokenError(f"give a Costbook gateway key ({TOKEN_PREFIX}...) as the API key")
