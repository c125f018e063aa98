"""Asks chardet which encoding a file is in.

Among the same candidates, charset-normalizer reads "Łódź\\nŻółw\\n" in UTF-8 as UTF-16. And
`json.detect_encoding` needs a file with no mark to start with ASCII.
"""

import codecs
import io
from typing import IO

from llamarail._packages import naming_missing_packages

# Unmarked UTF-16 is known by its share of ASCII. In a longer sample, rows of Chinese would
# outweigh the ASCII of a table's header or of the first JSON key.
_HEAD_BYTES = 256
_SAMPLE_BYTES = 100_000
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What Excel's plain CSV is in. GB18030 contains Windows' code page for Chinese.
_CODE_PAGES = ("cp874", "cp932", "gb18030", "cp949", "cp950", *(f"cp125{n}" for n in range(9)))
# Confidence is low for every short file, so what counts is a lead over any guess that reads the
# text otherwise.
_CLEAR_LEAD = 1.25
_LEAST_CONFIDENCE = 0.005


def encoding_of(stream: IO[bytes], named: str | None, *, code_pages: bool) -> str:
    """A file that shows itself to be Unicode is read so, whatever is `named`.

    Where chardet is unsure this is UTF-8, which then fails at the first line that it cannot read.
    """
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    is_marked, is_wide = head.startswith(_MARKS), b"\0" in head
    if named and is_wide and not is_marked:
        return named
    if is_marked or is_wide or not code_pages:
        # It needs ten bytes to tell UTF-16, which a short file lacks unless it is repeated.
        return _detect((head * 5)[:_HEAD_BYTES], _UNICODE) or named or "utf-8"
    found = _detect(_lines_beyond_ascii(stream), ("utf-8", *_CODE_PAGES))
    return found if found == "utf-8" else named or found or "utf-8"


def _detect(sample: bytes, candidates: tuple[str, ...]) -> str | None:
    with naming_missing_packages():
        import chardet

    best, *others = chardet.detect_all(
        sample,
        ignore_threshold=True,
        compat_names=False,
        include_encodings=candidates,
        no_match_encoding=None,
        empty_input_encoding=None,
    )
    if (found := best["encoding"]) not in _CODE_PAGES:
        return found
    text = sample.decode(found, "replace")
    is_contested = any(
        other["confidence"] * _CLEAR_LEAD >= best["confidence"]
        and sample.decode(other["encoding"] or found, "replace") != text
        for other in others
    )
    is_unsure = is_contested or best["confidence"] < _LEAST_CONFIDENCE
    return None if is_unsure or _is_damaged_utf_8(sample) else found


def _is_damaged_utf_8(sample: bytes) -> bool:
    """One bad byte rules UTF-8 out for chardet, and a code page would garble all the rest."""
    valid = sample.decode("utf-8", "ignore").encode()
    return 2 * sum(byte > 127 for byte in valid) >= sum(byte > 127 for byte in sample)


def _lines_beyond_ascii(stream: IO[bytes]) -> bytes:
    """The only lines that tell encodings apart. Among many plain ones, chardet misreads them."""
    stream.seek(0)
    reader = io.TextIOWrapper(stream, "latin-1")
    sample = bytearray()
    for line in reader:
        if not line.isascii():
            sample += b"\n" + line.rstrip("\n").encode("latin-1")
        if len(sample) > _SAMPLE_BYTES:
            break
    reader.detach()
    return bytes(sample + b"\n") if sample else b""
