"""`regex` means `re.fullmatch`."""

import random
import re
from itertools import product

import interegular
import pytest

import llamarail as lr
from tests.support.generators import random_pattern, random_text
from tests.support.walks import byte_vocabulary, random_walk


def check_random_pattern(rng):
    pattern = random_pattern(rng)
    flags = rng.choice([0, 0, 0, re.I, re.S, re.M, re.A, re.I | re.A])
    texts = [random_text(rng) for _ in range(40)]
    try:
        judge = re.compile(pattern, flags)
    except re.error:
        with pytest.raises(lr.ConstraintError):
            lr.regex(pattern, flags)
        return
    try:
        constraint = lr.regex(pattern, flags)
    except lr.ConstraintError as error:
        assert "no text satisfies" in str(error), pattern
        matches = lambda text: False  # noqa: E731
    else:
        matches = constraint.matches
        texts += [random_walk(constraint, byte_vocabulary(), rng, 8) for _ in range(3)]
        assert all(map(judge.fullmatch, texts[-3:])), (pattern, flags, texts[-3:])
    for text in texts:
        expected = bool(judge.fullmatch(text))
        is_narrowed = expected and r"\d" in pattern and "٣" in text
        assert matches(text) == expected or is_narrowed, (pattern, flags, text)


@pytest.mark.parametrize("seed", range(8))
def test_random_patterns(seed):
    rng = random.Random(seed)
    for _ in range(60):
        check_random_pattern(rng)


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?=.*a)(?=.*1)(?!.*bb).{2,4}",
        r"((?!ab).)*",
        r"(?!(?!a)b)\w+",
        r"a(?=b)\w*|\ba\b.*",
        r"(?m)(^a$\n?)+",
        r"a$\n?",
        r"(a?b?){2,3}",
        r"(a*)*b{}?",
        "(?x) a +  # comment\n b(?#more) {2}",
        r"(?P<name>a)\N{DIGIT ONE}\141",
        r"a|b|ab|ba|aa|bb|1|11|",
    ],
)
def test_every_short_text(pattern):
    constraint = lr.regex(pattern)
    for size in range(6):
        for text in map("".join, product("ab1\n", repeat=size)):
            assert constraint.matches(text) == bool(re.fullmatch(pattern, text)), text


def check_random_atomic_pattern(rng):
    def part(depth):
        roll = rng.random() if depth else 0
        if roll < 0.2:
            return rng.choice(["a", "b", "a", "b", ".", "ab", "[ab]", "(?!b)a", r"a\b", r"\d"])
        if roll < 0.45:
            return part(depth - 1) + part(depth - 1)
        if roll < 0.6:
            return f"(?:{part(depth - 1)}|{part(depth - 1)}{rng.choice(['', '', '|'])})"
        if roll < 0.75:
            return f"(?>{part(depth - 1)})"
        counts = rng.choice(["*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}"])
        # Before 3.11.5, `re` gets a possessive group wrong, but not the same as an atomic one.
        body, greed = part(depth - 1), rng.choice(["", "?", "+"])
        if greed == "+" and len(body) > 1:
            return f"(?>(?:{body}){counts})"
        return f"(?:{body}){counts}{greed}"

    pattern = f"(?>{part(3)}){part(2)}"
    texts = ["".join(it) for size in range(6) for it in product("ab1", repeat=size)]
    try:
        found = list(filter(lr.regex(pattern).matches, texts))
    except lr.ConstraintError as error:
        if "no text satisfies" not in str(error):
            assert re.search("be empty|too large|limit", str(error)), pattern
            return
        found = []
    assert found == list(filter(re.compile(pattern).fullmatch, texts)), pattern


@pytest.mark.parametrize("seed", range(4))
def test_atomic_groups_and_possessive_repeats(seed):
    rng = random.Random(seed)
    for _ in range(30):
        check_random_atomic_pattern(rng)


def test_only_a_positive_digit_class_is_narrowed():
    assert not lr.regex(r"\d").matches("٣")
    for pattern in (r"\D", r"[^\d]", r"(?!\d)."):
        assert not lr.regex(pattern).matches("٣")
    assert lr.regex(r"\w").matches("٣")


def test_case_folding_follows_python():
    assert lr.regex("k", re.I).matches("\u212a")
    assert not lr.regex("k", re.I | re.A).matches("\u212a")
    assert lr.regex(re.compile("straße", re.I)).matches("STRAẞE")


@pytest.mark.parametrize(
    ("pattern", "cause", "position"),
    [
        (r"(a+)\1", "backreferences .* over 1,000 values", 4),
        (r"(?P<x>\w)(?P=x)", "backreferences .* over 1,000 values", 9),
        (r"([ab])+\1", "backreferences .* is repeated", 7),
        (r"(?:(a)?b\1)*", "backreferences .* may be skipped", 8),
        (r"(a\b)\1", "backreferences .* holds an anchor", 5),
        (r"(?=(a|ab))\1", "backreferences .* from outside", 10),
        (r"(a)(?<=\1)", "backreferences .* in a lookbehind", 3),
        (r"(a\1)", "backreferences need a group", 2),
        (r"(a)\2", "backreferences need a group", 3),
        ("a(?:|b)*+", "cannot repeat what would rather be empty", 8),
        (r"(a)(?>\1)", "backreferences .* in an atomic group", 3),
        ("(a)?(?(1)b)", "conditionals", 4),
        ("(?<=ab?)c", "lookbehind must have a fixed length", 0),
        ("a(b", "missing closing", 1),
        ("ab)", "unbalanced", 2),
        ("x[z-a]", "bad character range", 2),
        ("a**", "nothing to repeat", 2),
        ("a{3,2}", "least repeat", 1),
        (r"\p{L}", "no escape", 0),
        ("a(?i)b", "global flags", 1),
    ],
)
def test_refusals_give_the_position(pattern, cause, position):
    with pytest.raises(lr.ConstraintError, match=f"{cause}.*at position {position} "):
        lr.regex(pattern)


def test_choice_takes_its_options_literally():
    constraint = lr.choice(["a.b", "", "é|"])
    assert [constraint.matches(text) for text in ("a.b", "", "é|", "axb", "é")] == [1, 1, 1, 0, 0]
    with pytest.raises(lr.ConstraintError, match="no text"):
        lr.choice([])
    with pytest.raises(TypeError):
        lr.choice("abc")


def test_from_fsm_agrees_with_interegular():
    fsm = interegular.parse_pattern("[^a]b*").to_fsm() - interegular.parse_pattern(".bb").to_fsm()
    constraint = lr.from_fsm(fsm)
    for size in range(5):
        for text in map("".join, product("abé", repeat=size)):
            assert constraint.matches(text) == fsm.accepts(text)
