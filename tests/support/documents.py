"""Long texts, files that hold them, and a stand-in for a model that reads them without fault."""

import json
import random
import re

from llamarail._tasks.transcript import Ending, Piece
from tests.support.scripted import Scripted

_WORDS = "river stone window quiet morning garden under between yellow carried slowly bridge"


def filler(length, seed=0):
    """Sentences with no name, number or date in them."""
    rng, text = random.Random(seed), ""
    while len(text) < length:
        text += "The " + " ".join(rng.choices(_WORDS.split(), k=rng.randint(4, 16))) + ". "
    return text


def scattered(sentences, gap=400, seed=0):
    rng = random.Random(seed)
    return "".join(f"{filler(rng.randint(0, gap), rng.random())}{it} " for it in sentences)


class Finder(Scripted):
    """`rules` give each key's value from a passage: a function, or a regex with one group.

    A regex gives all its matches to a list, and to a field the first or null.
    """

    chance = 0.9

    def __init__(self, **rules):
        super().__init__()
        self.rules = rules

    def _write(self, request, *, is_streamed):
        self.requests.append(request)
        answer = self._value(request.constraint.schema.root.shapes, "value", request)
        text = json.dumps(answer, ensure_ascii=False)
        assert request.writable.matches(text), f"the masks refuse {text}"
        yield Piece(text, probability=self.chance)
        yield Ending("stop", len(request.user_text), 1)

    def _value(self, shapes, key, request):
        (shape, *_), rule = shapes, self.rules.get(key)
        if rule is None:
            members = shape.properties.items()
            return {name: self._value(it.shapes, name, request) for name, it in members}
        found = rule(request.user_text) if callable(rule) else re.findall(rule, request.user_text)
        if hasattr(shape, "rest"):
            return found[: shape.max]
        return found if callable(rule) else next(iter(found), None)


def write_pdf(path, pages, **options):
    """A page is its lines, or None for a scan."""
    from PIL import Image
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(str(path), **options)
    for lines in pages:
        if lines is None:
            canvas.drawInlineImage(Image.new("L", (60, 80), 200), 0, 0, 595, 842)
        for number, line in enumerate(lines or ()):
            canvas.drawString(40, 800 - 14 * number, line)
        canvas.showPage()
    canvas.save()
    return path
