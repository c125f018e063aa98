"""Pictures that the tests draw."""

import base64
import io

from PIL import Image, ImageDraw

COLOURS = ["red", "green", "blue", "yellow"]
QUESTION = "What colour is this picture?"


def picture(colour, size=(96, 96), kind="PNG", **options):
    stream = io.BytesIO()
    Image.new("RGB", size, colour).save(stream, kind, **options)
    return stream.getvalue()


def lettered(word):
    image = Image.new("RGB", (320, 160), "white")
    ImageDraw.Draw(image).text((160, 80), word, "black", anchor="mm", font_size=72)
    return image


def image_part(data):
    url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def asking(*parts):
    """A chat of one message. A part is a text, or a picture's bytes."""
    content = [
        {"type": "text", "text": it} if isinstance(it, str) else image_part(it) for it in parts
    ]
    return [{"role": "user", "content": content}]
