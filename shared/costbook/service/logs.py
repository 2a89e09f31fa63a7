"""One JSON object a line, on standard error."""

import json
import logging
import re
from datetime import UTC, datetime

_PASSWORD = re.compile(r"(://[^:/@\s]*:)[^@\s]+(?=@)|(password=)\S+")


class _Formatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "at": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "message": _PASSWORD.sub(r"\1\2***", super().format(record)),
        }
        return json.dumps(line)


def configure(service: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(service))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("costbook").setLevel(logging.INFO)
