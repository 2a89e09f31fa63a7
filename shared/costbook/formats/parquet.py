"""Parquet from pages of CSV, and back, a row group at a time."""

import asyncio
import io
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import IO

import pyarrow as arrow  # type: ignore[import-untyped]
from pyarrow import csv, parquet

from costbook.formats.columns import ARCHIVE_COLUMNS

_GROUP_BYTES = 8 * 2**20
_ROWS_AT_ONCE = 5000
_TYPES = {
    "integer": arrow.int64(),
    "money": arrow.decimal128(38, 12),
    "flag": arrow.bool_(),
    "instant": arrow.timestamp("us", "UTC"),
    "date": arrow.date32(),
}


class _Sink(io.RawIOBase):
    """Keeps what is written only until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


async def from_csv(pages: AsyncIterator[bytes], columns: Sequence[str]) -> AsyncIterator[bytes]:
    """Each group is encoded in a thread while the next is fetched."""
    sink = _Sink()
    types = [_TYPES.get(ARCHIVE_COLUMNS[name], arrow.string()) for name in columns]
    schema = arrow.schema(zip(columns, types, strict=True))
    writer = parquet.ParquetWriter(sink, schema, compression="zstd")

    def encode(group: bytearray) -> bytes:
        if group:
            writer.write_table(_table(group, schema))
        return sink.take()

    group = bytearray()
    encoding = asyncio.create_task(asyncio.to_thread(sink.take))
    async for page in pages:
        group += page
        if len(group) >= _GROUP_BYTES:
            yield await encoding
            encoding, group = asyncio.create_task(asyncio.to_thread(encode, group)), bytearray()
    yield await encoding
    yield await asyncio.to_thread(encode, group)
    writer.close()
    yield sink.take()


def columns_in(file: IO[bytes]) -> list[str]:
    return list(parquet.read_schema(file).names)


def to_csv(file: IO[bytes]) -> Iterator[bytes]:
    """Without a header. Text is always quoted, and so told from a null."""
    for batch in parquet.ParquetFile(file).iter_batches(batch_size=_ROWS_AT_ONCE):
        page = io.BytesIO()
        csv.write_csv(batch, page, csv.WriteOptions(include_header=False))
        yield page.getvalue()


def _table(rows: bytearray, schema: arrow.Schema) -> arrow.Table:
    return csv.read_csv(
        arrow.BufferReader(rows),
        csv.ReadOptions(column_names=schema.names, use_threads=False),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
