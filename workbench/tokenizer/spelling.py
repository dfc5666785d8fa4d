"""Converts between bytes and pieces, for byte-level and SentencePiece-style BPE."""

import re

WORD_MARKER = "▁"
FALLBACK_PIECE = re.compile(r"<0x[0-9A-F]{2}>")
# The other 13 never occur in UTF-8, so a vocabulary loses no text by lacking them.
UTF8_BYTES = [byte for byte in range(0xF5) if byte not in (0xC0, 0xC1)]

# Byte-level BPE writes a printable Latin-1 byte as itself, and numbers the rest from U+0100.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_TO_LETTER = {byte: 0x100 + index for index, byte in enumerate(_UNPRINTABLE)}
_LETTER_TO_BYTE = [*range(0x100), *_UNPRINTABLE]


def byte_level_piece(data: bytes) -> str:
    """Returns the byte-level spelling of these bytes: `b" a"` is `Ġa`."""
    return data.decode("latin-1").translate(_BYTE_TO_LETTER)


def byte_level_bytes(piece: str) -> bytes:
    """Returns the bytes of a byte-level piece: `Ġa` is `b" a"`."""
    try:
        return piece.translate(_LETTER_TO_BYTE).encode("latin-1")
    except UnicodeEncodeError:  # Not in the byte alphabet: the decoder passes it on as text.
        return piece.encode()


def fallback_piece(byte: int) -> str:
    """Returns SentencePiece's byte-fallback piece for a byte, such as `<0x0A>`."""
    return f"<0x{byte:02X}>"


def sentencepiece_bytes(piece: str) -> bytes:
    """Returns the bytes of a piece: `▁a` is `b" a"`, and `<0x61>` is `b"a"`."""
    if FALLBACK_PIECE.fullmatch(piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace(WORD_MARKER, " ").encode()
