"""Makes a change once, however often it is sent with the same key."""

from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Literal, NamedTuple, TypeVar

import msgspec

from costbook.core.errors import ConflictError, InvalidInputError
from costbook.core.text import quoted
from costbook.store.database import Database, one_transaction
from costbook.wire.codec import encode

T = TypeVar("T")

MAX_KEY_LENGTH = 255
KEPT_DAYS = 7
# An answer that is kept for good must name no tenant or user, as these can be erased.
Keeping = Literal["briefly", "for good", "without answer"]

_canonical = msgspec.json.Encoder(order="sorted").encode


class KeyReusedError(ConflictError):
    code = "key_reused"


class AlreadyMadeError(ConflictError):
    """The change is a repeat, and its first answer cannot be given again."""

    code = "already_made"


class Key(NamedTuple):
    """Each tenant and role has keys of its own. They outlast a token, so it may be replaced."""

    text: str
    tenant: str | None = None
    role: str = "admin"


def read_key(text: str) -> str:
    if not (0 < len(text) <= MAX_KEY_LENGTH and text.isascii() and text.isprintable()):
        raise InvalidInputError(f"must be 1 to {MAX_KEY_LENGTH} printable ASCII characters")
    return text


async def once(
    db: Database,
    key: Key,
    content: object,
    change: Callable[[], Awaitable[T]],
    keeping: Keeping = "briefly",
) -> T | msgspec.Raw:
    """What `change` gives or, for a repeat, the JSON of what it gave the first time.

    The key commits with the change, which must use `db`. So a change that fails leaves the key
    free, and a second copy waits to see how the first ends.
    """
    key_digest, content_digest = _digest(key), _digest((key, content))
    async with one_transaction(db):
        await db.execute(
            "set local idle_in_transaction_session_timeout = '30s'; set local lock_timeout = '30s'"
        )
        # The update changes nothing. It gives back the first row, and keeps `tidy` off it.
        cursor = await db.execute(
            "insert into costbook.idempotency_keys as kept (key, content, for_good, answer)"
            " values (%s, %s, %s, '') on conflict (key) do update set at = kept.at"
            " returning content, answer",
            (key_digest, content_digest, keeping == "for good"),
        )
        ((first_content, first_answer),) = await cursor.fetchall()
        if first_content != content_digest:
            raise KeyReusedError(f"{quoted(key.text)} was already used, for another change")
        if first_answer is None:
            raise AlreadyMadeError("this change was already made, and its answer is not kept")
        if first_answer:
            return msgspec.Raw(first_answer)
        answer = await change()
        await db.execute(
            "update costbook.idempotency_keys set answer = %s where key = %s",
            (None if keeping == "without answer" else encode(answer).decode(), key_digest),
        )
    return answer


async def tidy(db: Database) -> None:
    await db.execute(
        "delete from costbook.idempotency_keys"
        " where not for_good and at < now() - make_interval(days => %s)",
        (KEPT_DAYS,),
    )


def _digest(value: object) -> bytes:
    try:
        return sha256(_canonical(value)).digest()
    except RecursionError:
        raise InvalidInputError("the request is nested too deeply") from None
    except UnicodeEncodeError:
        raise InvalidInputError("the request's text is not valid Unicode") from None
