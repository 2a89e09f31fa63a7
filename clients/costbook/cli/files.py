"""The files that commands read and write."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from costbook.core.errors import InvalidInputError

MAX_FILE_BYTES = 64 * 2**20


def read_file(path: Path) -> bytes:
    with reading(path) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInputError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return data


@contextlib.contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """A file of any size, or standard input for "-"."""
    try:
        file = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    with file:
        yield file


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A private file that appears only when it is whole, or standard output for "-"."""
    try:
        if str(path) == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as file:
                yield file
        else:
            target = path.resolve()
            with tempfile.TemporaryDirectory(prefix=".costbook-", dir=target.parent) as folder:
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                    yield draft
                    draft.flush()
                    os.fsync(draft.fileno())
                os.replace(draft.name, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
