"""The cursor, judged by `json`."""

import json
import random

import pytest

from llamarail._decode.cursor import Cursor

SCALARS = [0, -1.5e-7, 12, 1e300, True, False, None, "", 'a"\\', "é,]}", "\n", "{[: 7", "🦊"]
KEYS = ["a/b", '~"', "", "é", "0", "\\", "~1", "x: [", "🦊"]
LAYOUTS = [{}, {"indent": 1}, {"indent": "\t"}, {"separators": (",", ":")}]
LAYOUTS += [{"separators": (" ,\r\n", " : ")}]


def random_value(rng, depth):
    kind = rng.randrange(3) if depth else 0
    if kind == 0:
        return rng.choice(SCALARS)
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if kind == 1 else dict(zip(rng.sample(KEYS, len(items)), items, strict=True))


def random_documents():
    for seed in range(300):
        rng = random.Random(seed)
        value = rng.choice([[random_value(rng, 4)], {rng.choice(KEYS): random_value(rng, 4)}])
        yield rng, value, json.dumps(value, ensure_ascii=seed % 2, **rng.choice(LAYOUTS)).encode()


def parts_of(value, pointer=""):
    """Each part with its pointer, in the order in which they end."""
    if isinstance(value, list | dict):
        for key, member in enumerate(value) if isinstance(value, list) else value.items():
            step = str(key).replace("~", "~0").replace("/", "~1")
            yield from parts_of(member, f"{pointer}/{step}")
    yield pointer, value


def state_of(cursor):
    flags = cursor.in_string, cursor.is_escaped, cursor.in_number
    return cursor.text, flags, cursor.scalars, cursor.spans, cursor.end


def test_it_finds_each_value_however_the_text_is_cut():
    for rng, value, text in random_documents():
        cursor, at = Cursor(), 0
        while at < len(text):
            assert cursor.end is None
            cursor.read(text[at : (at := at + rng.randint(0, 6))])
        parts = list(parts_of(value))
        found = [(it.pointer, json.loads(text[it.start : it.end])) for it in cursor.scalars]
        assert found == [(at, it) for at, it in parts if not isinstance(it, list | dict)], text
        slices = {pointer: text[start:end] for pointer, (start, end) in cursor.spans.items()}
        assert [(pointer, json.loads(it)) for pointer, it in slices.items()] == parts, text
        assert all(it == it.strip() for it in slices.values()), text
        assert (cursor.text, cursor.end) == (text, len(text))


def test_a_prefix_has_the_values_that_have_ended_and_is_in_a_string_where_json_says():
    for rng, _, text in random_documents():
        prefix = text[: rng.randrange(1, len(text))].decode(errors="ignore")
        cursor = Cursor(prefix.encode())
        assert cursor.spans.items() <= Cursor(text).spans.items(), prefix
        with pytest.raises(json.JSONDecodeError) as caught:
            json.loads(prefix)
        is_in_string = caught.value.msg.startswith(("Unterminated string", "Invalid \\u"))
        assert cursor.in_string == is_in_string, prefix


def test_text_that_is_not_json_reads_alike_whole_and_byte_by_byte():
    for seed in range(500):
        text = bytes(random.Random(seed).choices(b'[]{}"",:\\ a1\xff', k=25))
        cursor = Cursor()
        for byte in text:
            cursor.read(bytes([byte]))
        assert state_of(cursor) == state_of(Cursor(text)), text


@pytest.mark.parametrize(
    ("text", "spans", "end"),
    [
        (b"12", {}, None),
        (b"12 ", {"": (0, 2)}, None),
        (b' "a"', {"": (1, 4)}, 4),
        (b'{"a": 1, "a": 22}', {"/a": (14, 16), "": (0, 17)}, 17),
        (b"[[], 1", {"/0": (1, 3)}, None),
        (b"{}]}", {"": (0, 2)}, 2),
    ],
)
def test_where_values_end(text, spans, end):
    assert (Cursor(text).spans, Cursor(text).end) == (spans, end)


def test_the_end_is_that_of_the_first_value():
    assert Cursor(b'{"a": "}"} and then [1] "b"').end == len('{"a": "}"}')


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
