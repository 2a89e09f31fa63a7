"""What Mistral has beside OpenAI's formats: OCR, and the text of a conversation's stream."""

from typing import Any

from costbook.core.usage.reading import Reading, get, listed, word
from costbook.core.usage.unknown import names

_KNOWN = names("pages_processed doc_size_bytes")


def read_ocr(reading: Reading, body: Any) -> None:
    reading.name(word(body, "model"), "")
    images = (image for page in listed(body, "pages") for image in listed(page, "images"))
    is_annotated = get(body, "document_annotation") or any(
        get(i, "image_annotation") for i in images
    )
    reading.stated["usage"] = get(body, "usage_info"), _KNOWN
    pages = reading.count(get(body, "usage_info"), "pages_processed")
    reading.counts = {"annotated_pages" if is_annotated else "pages": pages}
    reading.final = True


def read_delta(reading: Reading, event: Any) -> None:
    reading.name(word(event, "model"), "")
    reading.saw(get(event, "content"))
