"""The gateway's own errors, in the shape that each provider's clients expect."""

from typing import Any, NamedTuple

from aiohttp import web

from costbook.core.errors import CostbookError, InvalidInputError, UnavailableError
from costbook.core.pricing.price import UnpricedModelError
from costbook.core.text import storable
from costbook.gateway.proxy.upstream import Api, Target
from costbook.sdk.errors import BudgetPausedError, LimitExceededError, WaitTimeoutError
from costbook.wire.codec import encode


class RefusedError(CostbookError):
    """A request that ends for a reason that only the gateway has."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class _Names(NamedTuple):
    openai: str
    anthropic: str
    gemini: str


# What each provider calls an error of this status.
_NAMES = {
    400: _Names("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    401: _Names("authentication_error", "authentication_error", "UNAUTHENTICATED"),
    402: _Names("insufficient_quota", "billing_error", "FAILED_PRECONDITION"),
    403: _Names("permission_error", "permission_error", "PERMISSION_DENIED"),
    404: _Names("invalid_request_error", "not_found_error", "NOT_FOUND"),
    408: _Names("timeout_error", "timeout_error", "DEADLINE_EXCEEDED"),
    413: _Names("invalid_request_error", "request_too_large", "INVALID_ARGUMENT"),
    426: _Names("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    429: _Names("rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED"),
    500: _Names("server_error", "api_error", "UNAVAILABLE"),
}
# Codex sends a request again after any refusal but a 400.
_RETRIED_BY_CODEX = (401, 402, 403, 404, 413)


def forbidden(message: str) -> RefusedError:
    return RefusedError(403, "forbidden", message)


def status_of(error: CostbookError) -> int:
    """Clients retry 408, 429 and 5xx, so a budget's refusal is none of those."""
    match error:
        case RefusedError():
            return error.status
        case WaitTimeoutError():
            return 402 if error.decision.code == "wait.period" else 429
        case LimitExceededError() | BudgetPausedError() | UnpricedModelError():
            return 402
        case InvalidInputError():
            return 400
        case UnavailableError():
            return 503
    return 500


def error_response(
    api: Api, error: CostbookError, message: str, user_agent: str = ""
) -> web.Response:
    status = status_of(error)
    if status in _RETRIED_BY_CODEX and user_agent.lower().startswith("codex"):
        status = 400
    headers = {"x-costbook-error": error.code}
    if status in (408, 429) or status >= 500:
        headers["retry-after"] = "1"
    else:
        headers["x-should-retry"] = "false"
    body = encode(_body(api, error, message))
    return web.Response(status=status, headers=headers, body=body, content_type="application/json")


def error_event(target: Target, error: CostbookError, message: str) -> bytes:
    """The last event of a stream that is ended early."""
    api = target.upstream.api
    body = _body(api, error, message)
    if "/responses" in target.path:
        # The format has these at the top, but OpenAI's clients raise only on an `error` object.
        body = {"type": "error", "sequence_number": 0, **_flat(body["error"]), **body}
    elif "/interactions" in target.path:
        body = {"event_type": "error", "error": body["error"] | {"code": error.code}}
    elif api == "gemini":
        return encode(body) + b"\n"  # Google sends it bare, between events.
    elif api == "openai":
        return b"data: %b\n\n" % encode(body)
    return b"event: error\ndata: %b\n\n" % encode(body)


def _flat(error: dict[str, Any]) -> dict[str, Any]:
    return {name: error.get(name) for name in ("code", "message", "param")}


def _body(api: Api, error: CostbookError, message: str) -> dict[str, Any]:
    status, message = status_of(error), f"Costbook: {storable(message)}"
    names = _NAMES.get(status, _NAMES[500])
    if api == "anthropic":
        return {"type": "error", "error": {"type": names.anthropic, "message": message}}
    if api == "gemini":
        return {"error": {"code": status, "message": message, "status": names.gemini}}
    return {"error": {"message": message, "type": names.openai, "param": None, "code": error.code}}
