"""The cursor, judged by `json`."""

import json
import random

import pytest

from llamarail._decode.cursor import Cursor

SCALARS = [0, -1.5e-7, 12, True, None, "", 'a"\\', "é,]}", "\n"]


def random_value(rng, depth):
    kind = rng.randrange(3) if depth else 0
    if kind == 0:
        return rng.choice(SCALARS)
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if kind == 1 else dict(zip(["a/b", '~"', "", "é"], items, strict=False))


def scalars_of(value, pointer=""):
    if not isinstance(value, list | dict):
        return [(pointer, value)]
    members = enumerate(value) if isinstance(value, list) else value.items()
    steps = ((str(key).replace("~", "~0").replace("/", "~1"), it) for key, it in members)
    return [pair for step, it in steps for pair in scalars_of(it, f"{pointer}/{step}")]


@pytest.mark.parametrize("seed", range(40))
def test_it_finds_each_scalar_however_the_text_is_cut(seed):
    rng = random.Random(seed)
    value = [random_value(rng, 4)]
    text = json.dumps(value, indent=rng.choice([None, 1]), ensure_ascii=seed % 2).encode()
    cursor, at = Cursor(), 0
    while at < len(text):
        assert cursor.end is None
        cursor.read(text[at : (at := at + rng.randint(1, 5))])
    found = [(it.pointer, json.loads(text[it.start : it.end])) for it in cursor.scalars]
    assert (found, cursor.end) == (scalars_of(value), len(text))


@pytest.mark.parametrize(
    ("text", "in_string", "is_escaped", "in_number"),
    [
        (b'{"a": 1', False, False, True),
        (b'{"a": "1', True, False, False),
        (b'["a\\', True, True, False),
        (b'["a\\\\', True, False, False),
        (b'["a\\"', True, False, False),
        (b"36}],", False, False, False),
    ],
)
def test_it_knows_what_the_text_stands_in(text, in_string, is_escaped, in_number):
    cursor = Cursor(text)
    assert (cursor.in_string, cursor.is_escaped) == (in_string, is_escaped)
    assert cursor.in_number == in_number
