"""Reads and checks a picture, so that llama.cpp only gets sound ones, the right way up."""

import base64
import io
import os
import warnings
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llamarail._packages import naming_missing_packages

if TYPE_CHECKING:
    import PIL.Image

MAX_PIXELS = 80_000_000
MAX_BYTES = 2**27
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif"),
)

# Pillow knows others too, and for some it would start another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
# The bytes that end a file of each format that llama.cpp reads itself.
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
# How Pillow rights a picture, for each of EXIF's orientations.
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# The tag of a TIFF that is 0 where a level of 0 is white.
_PHOTOMETRIC = 262
# A projector aborts on a picture that shrinks to nothing on one side, so a thin one gets a margin.
_SHORTEST_SIDE, _WIDEST_RATIO = 32, 32


class Image(str):
    """An upright JPEG or PNG in RGB. It is its own `data:` URL, so a chat with it is still JSON."""

    # The hash of the file as it was given, so that a batch's stamps do not depend on Pillow.
    digest: bytes

    @property
    def base64(self) -> str:
        return self.partition(",")[2]

    def pixels(self) -> "PIL.Image.Image":
        return _opened(base64.b64decode(self.base64))

    def within(self, side: int) -> "Image":
        """The same picture, made smaller if a side is longer than this."""
        if max((pixels := self.pixels()).size) <= side:
            return self
        pixels.thumbnail((side, side))
        return image_of(pixels, is_photo=True)

    def __repr__(self) -> str:
        return f"<image {self.digest.hex()[:16]}>"


def read_images(given: Any) -> list[Image]:
    """The `images` option: one or several, each a path, a file's bytes or a `data:` URL."""
    if given is None:
        return []
    is_one = isinstance(given, str | bytes | bytearray | memoryview | io.IOBase)
    if is_one or not isinstance(given, Iterable):
        given = [given]
    return [
        read_image(
            it if not isinstance(it, str) or _is_url(it) else Path(it).expanduser(), f"images[{at}]"
        )
        for at, it in enumerate(given)
    ]


def read_image(given: Any, place: str) -> Image:
    """A `str` is never a path here, and no URL is fetched, so a client's JSON is safe to pass."""
    if isinstance(given, Image):
        return given
    name = os.fspath(given) if isinstance(given, os.PathLike) else place
    try:
        return _checked(_bytes_of(given))
    except (OSError, ValueError) as error:
        raise ValueError(f"{name:.500}: {getattr(error, 'strerror', None) or error}") from error


def image_of(pixels: "PIL.Image.Image", *, is_photo: bool) -> Image:
    """A photo is saved as JPEG, which is far smaller and quicker."""
    stream = io.BytesIO()
    options: Any = {"quality": 95, "subsampling": 0} if is_photo else {"compress_level": 1}
    _padded(_in_rgb(pixels)).save(stream, kind := "jpeg" if is_photo else "png", **options)
    return _as_url(stream.getvalue(), kind)


def _is_url(text: str) -> bool:
    return text.startswith(("data:", "http://", "https://"))


def _bytes_of(given: Any) -> bytes:
    if isinstance(given, os.PathLike):
        with open(given, "rb") as file:
            return file.read(MAX_BYTES + 1)
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if not isinstance(given, str):
        raise TypeError(f"an image is a path or a file's bytes, not {type(given).__name__}")
    try:
        payload = given.partition(";base64,")[2] if given.startswith("data:") else given
        return base64.b64decode("".join(payload.split()), validate=True)
    except ValueError:
        raise ValueError(
            "it must be a data: URL in base64, as no address is fetched and no path opened"
        ) from None


def _checked(data: bytes) -> Image:
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MiB")
    pixels = _opened(data)
    if pixels.format == "TIFF" and getattr(pixels, "is_animated", False):
        raise ValueError("it has several pages; save each as a picture, or all as a PDF")
    if pixels.mode in ("I", "F"):
        raise ValueError("its 32-bit levels have no fixed black and white; save it with 8 or 16")
    kind, cut_short = pixels.format or "", ValueError("the image is cut short or damaged")
    # A broken download ends in zeros, which Pillow would read as grey.
    ends_in_zeros = kind == "JPEG" and data.endswith(bytes(64))
    if ends_in_zeros and not data.rstrip(b"\0").endswith(_ENDINGS[kind]):
        raise cut_short
    try:
        pixels.load()
    except Exception as error:  # Each decoder has errors of its own.
        raise cut_short from error
    upright = _upright(pixels)
    is_plain = pixels.mode == "RGB" and not pixels.has_transparency_data
    is_tidy = kind in _ENDINGS and data.endswith(_ENDINGS[kind])
    if is_plain and is_tidy and _padded(upright) is pixels:
        return _as_url(data, kind.lower())
    image = image_of(upright, is_photo=kind in ("JPEG", "MPO", "WEBP", "AVIF"))
    image.digest = sha256(data).digest()
    return image


def _upright(pixels: "PIL.Image.Image") -> "PIL.Image.Image":
    """Pillow's `exif_transpose` also writes the other tags back, and fails on an odd one."""
    from PIL.ExifTags import Base
    from PIL.Image import Transpose

    try:
        turn = Transpose[_TURNS[pixels.getexif()[Base.Orientation]]]
    except Exception:  # It needs no turn, or its EXIF cannot be read.
        return pixels
    return pixels.transpose(turn)


def _opened(data: bytes) -> "PIL.Image.Image":
    """Only its header is read."""
    with naming_missing_packages():
        import PIL.Image

    if data[4:12] in (b"ftypheic", b"ftypheix"):
        raise ValueError("HEIC cannot be read; export the photo as JPEG")
    too_large = ValueError(f"the image is over the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"):
            pixels = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except Exception as error:
        raise ValueError(
            f"it is no image in any of {', '.join(_FORMATS)}, or is cut short"
        ) from error
    if pixels.width * pixels.height > MAX_PIXELS:
        raise too_large
    if max(pixels.size) ** 2 // _WIDEST_RATIO > MAX_PIXELS:
        raise ValueError("the image is too long and thin; cut it into parts")
    return pixels


def _in_rgb(pixels: "PIL.Image.Image") -> "PIL.Image.Image":
    """What is transparent becomes white, or dark text on it would vanish."""
    import PIL.Image

    if pixels.mode.startswith("I;16"):  # Converting would clip it to white.
        is_negative = getattr(pixels, "tag_v2", {}).get(_PHOTOMETRIC) == 0
        scale, black = (-1 / 257, 255) if is_negative else (1 / 257, 0)
        pixels = pixels.convert("I").point(lambda level: level * scale + black)
    if not pixels.has_transparency_data:
        return pixels.convert("RGB")
    paper = PIL.Image.new("RGBA", pixels.size, "white")
    return PIL.Image.alpha_composite(paper, pixels.convert("RGBA")).convert("RGB")


def _padded(pixels: "PIL.Image.Image") -> "PIL.Image.Image":
    import PIL.Image

    if min(pixels.size) >= (least := max(_SHORTEST_SIDE, max(pixels.size) // _WIDEST_RATIO)):
        return pixels
    size = max(pixels.width, least), max(pixels.height, least)
    if max(pixels.size) < least:
        return pixels.resize(size)
    paper = PIL.Image.new("RGB", size, "white")
    paper.paste(pixels)
    return paper


def _as_url(data: bytes, kind: str) -> Image:
    image = Image(f"data:image/{kind};base64,{base64.b64encode(data).decode()}")
    image.digest = sha256(data).digest()
    return image
