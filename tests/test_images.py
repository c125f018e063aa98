import base64
import io
import json

import pytest
from PIL import Image, ImageOps

import llamarail as lr
from llamarail._chat.messages import read_messages
from llamarail._images import read_images
from llamarail._learning.rows import words_of
from tests.support.pictures import asking, image_part, picture
from tests.support.scripted import Scripted


def saved(pixels, kind="PNG", **options):
    pixels.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def pixels_of(given):
    (image,) = read_images(given)
    return image.pixels()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_a_photo_is_turned_as_its_exif_says(kind):
    sideways, exif = Image.new("RGB", (80, 40), "blue"), Image.Exif()
    sideways.paste("red", (0, 0, 40, 40))
    exif[0x0112] = 6  # Its left side is the top.
    upright = pixels_of(saved(sideways, kind, exif=exif))
    assert upright.size == (40, 80) and upright.getpixel((20, 5))[0] > 200
    assert not upright.getexif()


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "grey"),
    [("RGBA", (0, 0, 0, 0), "PNG", 255), ("I;16", 2**15, "PNG", 127), ("1", 0, "TIFF", 0)],
)
def test_any_mode_shows_as_on_paper(mode, colour, kind, grey):
    assert pixels_of(saved(Image.new(mode, (40, 40), colour), kind)).getpixel((0, 0)) == (grey,) * 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_righted_as_pillow_does(orientation):
    pixels, exif = Image.effect_noise((40, 50), 60).convert("RGB"), Image.Exif()
    exif[0x0112] = orientation
    data = saved(pixels, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert pixels_of(data).tobytes() == expected.tobytes()


def test_a_sound_picture_in_an_untidy_file_is_written_afresh():
    assert pixels_of(saved(Image.new("RGB", (40, 50)), exif=b"Exif\0\0junk")).size == (40, 50)
    (image,) = read_images(bytearray(picture("red")[:-12]))
    assert base64.b64decode(image.base64).endswith(b"IEND\xaeB`\x82")


def test_a_tiff_may_count_from_white():
    data = saved(Image.new("I;16", (40, 40), 0), "TIFF", tiffinfo={262: 0})
    assert pixels_of(data).getpixel((0, 0)) == (255,) * 3


def test_a_turned_photo_is_the_same_row_once_saved():
    exif = Image.Exif()
    exif[0x0112] = 6
    chat = read_messages(asking(saved(Image.new("RGB", (80, 40)), "JPEG", exif=exif)))
    assert words_of(chat) == words_of(json.loads(json.dumps(chat)))


def test_a_path_bytes_and_a_url_are_one_image(tmp_path):
    (path := tmp_path / "a.png").write_bytes(data := picture("red"))
    assert len(set(read_images([path, str(path), data, image_part(data)["image_url"]["url"]]))) == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"RIFF\x24\0\0\0WAVEfmt ", "no image"),
        (b"", "no image"),
        (picture("red", (500, 500))[:-200], "cut short"),
        (picture("red", (500, 500), "JPEG")[:-200], "cut short"),
        (picture("red", (500, 500), "JPEG")[:-900] + bytes(900), "cut short"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"),
        (saved(Image.new("F", (40, 40), 0.5), "TIFF"), "32-bit"),
        (saved(Image.new("1", (100, 52_000))), "long and thin"),
        (saved(Image.new("1", (9000, 9000))), "limit of 80,000,000 pixels"),
        (saved(Image.new("1", (20_000, 20_000))), "limit of 80,000,000 pixels"),
        (
            picture("red", kind="TIFF", save_all=True, append_images=[Image.new("1", (9, 9))]),
            "pages",
        ),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_by_name(tmp_path, data, cause):
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(ValueError, match=f"a.png: .*{cause}"):
        Scripted().generate("?", bool, images=[tmp_path / "a.png"])


def test_text_in_a_message_is_never_a_path_or_an_address(tmp_path):
    (path := tmp_path / "a.png").write_bytes(picture("red"))
    for given in str(path), path.as_uri(), "http://127.0.0.1:9/a.png":
        part = {"type": "image_url", "image_url": {"url": given}}
        for message in {"images": [given]}, {"content": [part]}:
            with pytest.raises(ValueError, match="no address is fetched and no path opened"):
                read_messages([{"role": "user", **message}])


def test_there_is_a_limit_on_their_number():
    with pytest.raises(ValueError, match="at most 64 images"):
        read_messages(asking(*[picture("red")] * 65))
    with pytest.raises(ValueError, match="at most 64 images"):
        Scripted().generate("?", bool, images=[picture("red")] * 65)


def test_an_empty_text_beside_a_picture_is_no_document():
    with pytest.raises(ValueError, match="is empty"):
        Scripted().extract("", bool, images=picture("red"))


def test_a_quote_needs_text_that_is_named_as_its_source():
    for prompt in "", "Read this.":
        with pytest.raises(lr.ConstraintError, match="a picture has none"):
            Scripted().generate(prompt, lr.Quote, images=picture("red"))
    model = Scripted('"Ada"')
    assert model.generate(asking("Who?", picture("red")), lr.Quote, source="By Ada").start == 3


def test_one_picture_for_a_batch_is_read_once(tmp_path):
    (path := tmp_path / "red.png").write_bytes(picture("red"))
    rows = Scripted("a", "a").batch(["?", "??"], lr.regex("a"), images=path, describe=False)
    assert next(rows).value == "a"
    path.unlink()
    assert next(rows).value == "a"
