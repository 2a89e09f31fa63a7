"""Reads a response's JSON. Amounts stay exact, and what cannot be read is None."""

import json
from decimal import Decimal
from typing import Any

import msgspec

_UNREADABLE = (ValueError, ArithmeticError, RecursionError)
_VECTORS = frozenset({"data", "embedding", "embeddings", "embeddingsByType", "predictions"})


class _Embedding(msgspec.Struct):
    statistics: Any = None


class _Prediction(msgspec.Struct):
    embeddings: _Embedding | None = None
    mimeType: str = ""


class _Datum(msgspec.Struct):
    """An image has one of these, and an embedding neither."""

    b64_json: msgspec.Raw = msgspec.Raw()
    url: msgspec.Raw = msgspec.Raw()


_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def value_of(data: bytes | bytearray) -> Any:
    try:
        return _decode(data)
    except _UNREADABLE:
        pass
    try:
        # This also takes NaN and half of a surrogate pair, which a model's output may have.
        return json.loads(data.decode("utf-8-sig", "replace"), parse_float=Decimal)
    except _UNREADABLE:
        return None


def without_vectors(body: bytes) -> Any:
    """Reading every number of an embedding exactly would take longer than the call."""
    try:
        fields = _decode_fields(body)
        value = {name: _decode(raw) for name, raw in fields.items() if name not in _VECTORS}
    except _UNREADABLE:
        return value_of(body)
    for name, kind in (("predictions", _Prediction), ("data", _Datum)):
        if name in fields:
            value[name] = _outlines(fields[name], kind)
    return value


def result_of(line: bytes) -> Any:
    """A line of a batch's results, which may have vectors but has no amounts."""
    try:
        return msgspec.json.decode(line)
    except _UNREADABLE:
        return value_of(line)


def _outlines(raw: msgspec.Raw, kind: type) -> list[Any]:
    """Enough of each result to count images, and Vertex's tokens beside each vector."""
    try:
        return list(msgspec.json.decode(raw, type=list[kind]))  # type: ignore[valid-type]
    except _UNREADABLE:
        return []
