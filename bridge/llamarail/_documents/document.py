"""`Document`: the text of a file, with its page numbers."""

import io
import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from threading import Lock
from typing import Any, Self
from zipfile import ZipFile

from llamarail._chat.messages import Prompt, with_images
from llamarail._documents.passages import passages
from llamarail._encodings import encoding_of
from llamarail._files import FileError, reporting
from llamarail._images import SUFFIXES, Image, image_of, read_image
from llamarail._packages import naming_missing_packages
from llamarail._quote import Span

# What a file may weigh, and a Word file once it is unpacked.
MAX_BYTES = 2**29
SCAN = "\ufffc"

# The longer side of a scan as a model is shown it. For A4 that is 175 dots an inch.
_SCAN_PIXELS = 2048
_BETWEEN_PAGES = "\n\n"
# Word before 2007, and any later Word file with a password.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_OTHER_FORMATS = (".doc", ".rtf", ".odt", ".pages", ".epub", ".pptx", ".xlsx", ".msg", ".zip")
# A scan may have this much real text: a stamp, and in its margins a court's or a signer's header.
_STAMP, _HEADER = 100, 500
_MARGIN = 0.1
# The share of a page that a scan covers at least: beside such text, and alone. A logo covers less.
_COVER_WITH_TEXT, _COVER_ALONE = 0.5, 0.05
# What some of Word's elements stand for. The empty ones are layout, or text that is there twice.
_WORD_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_WORD_CHARACTERS |= dict.fromkeys(("pPr", "del", "moveFrom", "Fallback"), "")
# PDFium must not be entered by two threads at once.
_pdfium = Lock()


class Document:
    """A file's text, which `extract` takes. Spans count in `text`."""

    def __init__(self, pages: "Pages") -> None:
        self._pages = pages

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a text, Markdown, PDF or Word file. The last two need the `documents` extra."""
        if (pages := Pages.read(path)).scans:
            raise FileError(
                f"{pages.why_unread}; run OCR, or give its path to a vision model's extract"
            )
        return cls(pages)

    @property
    def text(self) -> str:
        return self._pages.text

    def page_of(self, offset: int) -> int:
        """The page, from 1, that holds an offset. Only a PDF has more than one."""
        return self._pages.page_of(offset)

    def __repr__(self) -> str:
        return f"<Document {self._pages.name!r} of {len(self.text):,} characters>"


@dataclass(frozen=True, repr=False)
class Pages:
    """A document as the library reads it. Unlike a `Document`, it may have scans."""

    text: str
    name: str = "the text"
    # Where each page but the first starts.
    breaks: Sequence[int] = ()
    # The pages that are pictures, each of which is `SCAN` in the text, and the file that has them.
    scans: Sequence[int] = ()
    file: bytes = b""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        name = os.fspath(path)
        with reporting(name), open(name, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        try:
            read = _pages_of(data, Path(name).suffix.lower())
        except FileError as error:
            raise FileError(f"{name}: {error}") from error.__cause__
        scans = tuple(number for number, page in enumerate(read, 1) if page is None)
        pages = [SCAN if page is None else page for page in read]
        if not any(map(str.strip, pages)):
            raise FileError(f"{name}: there is no text in it")
        breaks = accumulate(len(page) + len(_BETWEEN_PAGES) for page in pages[:-1])
        return cls(_BETWEEN_PAGES.join(pages), name, tuple(breaks), scans, data if scans else b"")

    def page_of(self, offset: int) -> int:
        if not 0 <= offset <= len(self.text):
            raise IndexError(f"{self.name} has no offset {offset}")
        return bisect_right(self.breaks, offset) + 1

    def passages(self, size: int, within: Span | None = None) -> Iterator[Span]:
        """A scan is a passage by itself."""
        start, stop = within or (0, len(self.text))
        for offset in self.scans_in((start, stop)).values():
            yield from passages(self.text, size, (start, offset))
            yield offset, (start := offset + len(SCAN))
        yield from passages(self.text, size, (start, stop))

    def scans_in(self, span: Span) -> dict[int, int]:
        """The offset of each, by its page."""
        offsets = {page: self.breaks[page - 2] if page > 1 else 0 for page in self.scans}
        return {page: at for page, at in offsets.items() if span[0] <= at < span[1]}

    def picture(self, page: int) -> Image:
        if not self._is_picture:
            with _pdfium:
                return _rendered(self.file, page)
        try:
            return read_image(self.file, self.name)
        except ValueError as error:
            raise FileError(str(error)) from error

    def as_prompt(self) -> Prompt:
        """All of it in one message."""
        pictures = list(map(self.picture, self.scans))
        return with_images(without_scans(self.text), pictures) if pictures else self.text

    @property
    def why_unread(self) -> str:
        numbers = ", ".join(map(str, self.scans[:20])) + " and more" * (len(self.scans) > 20)
        if self._is_picture:
            which = "it is a picture"
        elif len(self.scans) > len(self.breaks):
            which = "every page is a scan"
        elif len(self.scans) > 1:
            which = f"pages {numbers} are scans"
        else:
            which = f"page {numbers} is a scan"
        return f"{self.name}: {which}, with no text to read"

    @property
    def _is_picture(self) -> bool:
        return self.name.lower().endswith(SUFFIXES)


def without_scans(text: str) -> str:
    return text.replace(SCAN, "").strip()


def as_pages(given: Document | os.PathLike[str] | str) -> Pages:
    if isinstance(given, os.PathLike):
        return Pages.read(given)
    if not isinstance(given, Document | str):
        raise TypeError(f"a document is a str, a Path or a Document, not {type(given).__name__}")
    if isinstance(given, Document):
        return given._pages
    if re.fullmatch(r".{1,1000}\.\w{2,4}", given) and os.path.isfile(given):
        raise TypeError(
            f"a str is the text itself, and {given!r} names a file: pass Path({given!r})"
        )
    return Pages(given)


def is_document(pair: Any) -> bool:
    """Whether a labelled row or an example has a `Path` or a `Document` as its prompt."""
    return isinstance(pair, list | tuple) and any(
        isinstance(it, Document | os.PathLike) for it in pair[:1]
    )


def with_text(pair: Any) -> Any:
    """The pair with its document as a prompt."""
    return (as_pages(pair[0]).as_prompt(), *pair[1:]) if is_document(pair) else pair


def _pages_of(data: bytes, suffix: str) -> Sequence[str | None]:
    """None stands for a scan. The caller adds the file's name to an error."""
    if len(data) > MAX_BYTES:
        raise FileError(f"it is over the limit of {MAX_BYTES >> 20} MiB")
    if suffix in SUFFIXES:
        return [None]
    if data.startswith(b"%PDF-") or suffix == ".pdf":
        with _pdfium:
            return _pdf_pages(data)
    if data.startswith(_COMPOUND_FILE) and suffix == ".docx":
        raise FileError("it is encrypted, or in Word's old format; save it as a plain .docx")
    if suffix in _OTHER_FORMATS or data.startswith(b"{\\rtf"):
        raise FileError("this format cannot be read; save it as .docx, PDF or plain text")
    return [_word_text(data) if suffix == ".docx" else _plain_text(data)]


def _plain_text(data: bytes) -> str:
    encoding = encoding_of(io.BytesIO(data), None, code_pages=True)
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise FileError("it is neither PDF, Word nor text in a known encoding; save it as UTF-8")
    return text


def _pdf_pages(data: bytes) -> list[str | None]:
    with naming_missing_packages():
        import pypdfium2 as pdfium

    pages = []
    try:
        with pdfium.PdfDocument(data) as pdf:
            for page in pdf:
                text = _page_text(page)
                pages.append(None if _is_scan(page, text) else text)
                page.close()
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise FileError("it is encrypted; save a copy with no password") from error
        raise FileError("it is damaged, or is no PDF") from error
    return pages


def _page_text(page: Any) -> str:
    text: str = page.get_textpage().get_text_bounded(errors="replace")
    # PDFium has its own character for a hyphen at a line's end, and then no line break.
    return re.sub("[\x02\ufffe]", "-\n", text).replace("\r\n", "\n").replace("\0", "").strip()


def _is_scan(page: Any, text: str) -> bool:
    import pypdfium2 as pdfium

    left, bottom, right, top = page.get_bbox()
    across, down = _MARGIN * (right - left), _MARGIN * (top - bottom)
    inner = left + across, bottom + down, right - across, top - down
    most = _HEADER if down > across else _STAMP  # A slide has its title in the margin.
    if len(text) > most or len(page.get_textpage().get_text_bounded(*inner).strip()) > _STAMP:
        return False
    bounds = (it.get_bounds() for it in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    cover = _COVER_WITH_TEXT if text else _COVER_ALONE
    return bool(area >= cover * page.get_width() * page.get_height())


def _rendered(data: bytes, number: int) -> Image:
    import pypdfium2 as pdfium

    with pdfium.PdfDocument(data) as pdf:
        page = pdf[number - 1]
        bitmap = page.render(scale=_SCAN_PIXELS / max(page.get_size()))
        with closing(bitmap):
            return image_of(bitmap.to_pil(), is_photo=True)


def _word_text(data: bytes) -> str:
    """The headers, the body, the notes and the footers, with tracked changes accepted."""
    with naming_missing_packages():
        import docx
        from docx.oxml import parse_xml

    try:
        if sum(it.file_size for it in ZipFile(io.BytesIO(data)).infolist()) > MAX_BYTES:
            raise FileError(f"it unpacks to over the limit of {MAX_BYTES >> 20} MiB")
        package = docx.Document(io.BytesIO(data)).part.package
        parts = list(package.iter_parts())
        roots = [
            parse_xml(part.blob)
            for kind in ("header", "document.main", "footnotes", "endnotes", "footer")
            for part in parts
            if part.content_type.endswith(f"wordprocessingml.{kind}+xml")
        ]
    except FileError:
        raise
    except Exception as error:  # The zip and XML parsers have many errors of their own.
        raise FileError("it is damaged, or is no Word file") from error
    texts = [_text_of(root).strip() for root in roots]
    body = (text for root, text in zip(roots, texts, strict=True) if root.tag.endswith("}document"))
    if package.image_parts and not any(body):
        raise FileError("its pages are pictures; run OCR, or save it as a PDF for a vision model")
    distinct = dict.fromkeys(filter(None, texts))  # Sections repeat a header.
    return re.sub(r"\n{3,}", "\n\n", "\n\n".join(distinct))


def _text_of(element: Any) -> str:
    """python-docx's own `text` leaves out tracked insertions, content controls and text boxes."""
    tag = str(element.tag).rpartition("}")[2]
    if tag == "t":
        return element.text or ""
    if tag in _WORD_CHARACTERS:
        return _WORD_CHARACTERS[tag]
    inner = list(filter(None, map(_text_of, element)))
    if tag == "tr":
        return " | ".join(" ".join(cell.split()) for cell in inner) + "\n"
    return "".join(inner) + {"p": "\n\n", "tbl": "\n", "tc": " "}.get(tag, "")
