"""A ceiling on a text's tokens, for any tokenizer, without loading one."""

from typing import Any

# Hundredths of a token for each byte of UTF-8, by its kind. A character beyond ASCII is charged
# at its first byte: at its length where tokenizers fall back to bytes, less for common scripts.
_RATES: tuple[tuple[int, Any], ...] = (
    (100, range(0x80)),
    (45, b"abcdefghijklmnopqrstuvwxyz"),
    (25, b" "),
    (0, range(0x80, 0xC0)),
    (200, range(0xC0, 0xE0)),
    (100, (0xD0, 0xD1)),  # Cyrillic
    (150, (0xCE, 0xCF, 0xD7, 0xD8, 0xD9)),  # Greek, Hebrew, Arabic
    (330, range(0xE0, 0xF0)),
    (200, range(0xE3, 0xEE)),  # Chinese, Japanese, Korean
    (400, range(0xF0, 0x100)),
)
_RATE_OF = {byte: rate // 5 for rate, kinds in _RATES for byte in kinds}
_TABLE = bytes(_RATE_OF[byte] for byte in range(256))
_STEPS = sorted(set(_TABLE) - {0})
_ASCII_STEPS = sorted(set(_TABLE[:0x80]))
_SPACE_STEP = _RATE_OF[ord(" ")]  # No other byte has it.
_SHORT_BYTES = 200


def text_tokens(text: str) -> int:
    data = text.encode(errors="replace")
    rates = data.translate(_TABLE)
    if len(rates) < _SHORT_BYTES:
        return sum(rates) // 20 + 1
    steps = _ASCII_STEPS if text.isascii() else _STEPS
    counts = {step: rates.count(step) for step in steps}
    by_characters = sum(step * count for step, count in counts.items()) // 20 + 1
    # A word is at least a token, however short it is, and so is the end of a line.
    by_words = counts[_SPACE_STEP] + 2 * data.count(b"\n") + 1
    if by_words > by_characters:  # Looking for runs of spaces takes longest, and seldom matters.
        by_words -= 2 * data.count(b"  ")
    return max(by_characters, by_words)
