"""Length lookaheads, password rules, lookbehinds and backreferences, judged by `re`."""

import random
import re
from itertools import product

import pytest

import llamarail as lr
from llamarail._grammar import lengths
from tests.support.generators import random_assertive_pattern
from tests.support.walks import byte_vocabulary, random_walk

SHORT_TEXTS = ["".join(text) for size in range(6) for text in product("ab\n", repeat=size)]
LABEL = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
HOSTNAMES = [
    rf"^(?=.{{1,253}}\.?$){LABEL}(?:\.{LABEL})*\.?$",
    rf"^(?=.{{1,253}}$)({LABEL}\.)+[a-z]{{2,63}}$",
    r"(?=^.{4,253}$)(^((?!-)[a-zA-Z0-9-]{1,63}(?<!-)\.)+[a-zA-Z]{2,63}$)",
    rf"^(?!.{{256}})(?:{LABEL}\.)+[a-z]{{2,63}}$",
    rf"^$|^(?!.{{254,}}$){LABEL}(?:\.{LABEL})*$",
]
PASSWORDS = [
    r"^\S*(?=\S{8,})(?=\S*[0-9])(?=\S*[A-Z])(?=\S*[a-z])(?=\S*[!?#])\S*$",
    r"^.*(?=.{12,})(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])(?=.*[!#]).*$",
    r"^(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])(?=.*[^\w\s])(?!.*\s).{8,128}$",
    r"^(?=(.*[a-z]){3})(?=(.*[A-Z]){2})(?=(.*[0-9]){2})(?=.*[!#]).{10,64}$",
    r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9])(?=.*\W).{8,64}",
    r"^(?!.*([0-9])\1\1)(?=.*[a-z])(?=.*[A-Z]).{8,32}$",
]


def check_both_ways(pattern, texts):
    """As `regex` and as a schema's search. The texts must read alike in both dialects."""
    whole, search = lr.regex(pattern), lr.json_schema({"type": "string", "pattern": pattern})
    verdicts = {bool(re.fullmatch(pattern, text)) for text in texts}
    assert verdicts == {True, False}
    for text in texts:
        assert whole.matches(text) == bool(re.fullmatch(pattern, text)), text
        assert search.matches(f'"{text}"') == bool(re.search(pattern, text)), text
    rng = random.Random(0)
    for size in (5, 300):
        assert re.fullmatch(pattern, random_walk(whole, byte_vocabulary(), rng, size))


@pytest.mark.parametrize("pattern", HOSTNAMES)
def test_a_length_lookahead_is_exact_at_its_bounds(pattern):
    long = [("a" * 49 + ".") * 4 + "b" * size + end for size in range(51, 58) for end in ("", ".")]
    labels = [f"{'a' * size}.org" for size in (1, 63, 64)]
    check_both_ways(pattern, ["", "a", "a.b", "a.bc", "-a.org", "a-.org", *labels, *long])


@pytest.mark.parametrize("pattern", PASSWORDS)
def test_password_rules(pattern):
    rng = random.Random(0)
    sizes = [*range(6, 14), 32, 33, 64, 65, 128, 129] * 8
    texts = ["".join(rng.choices("aabbAB11!", k=size)) for size in sizes]
    check_both_ways(pattern, [*texts, *(f"{text[:4]} {text[4:]}" for text in texts[:40])])


@pytest.mark.parametrize(
    ("pattern", "texts"),
    [
        (r"^[a-z.]+(?<!\.bak)$", ["notes.txt", "notes.bak", "bak", ".bak", "a.bak.b"]),
        (r"^.*(?<!\bnot )good$", ["good", "not good", "knot good", "is not good"]),
        (r"^[a-z:]*(?<=^id:|to:)[0-9]$", ["id:1", "xid:1", "a:to:1", "o:1"]),
        (r"^\d\d([-/])\d\d\1\d{4}$", ["01/02/2030", "01-02-2030", "01/02-2030"]),
        (r"^(?!(\d)\1{9})\d{10}$", ["1111111111", "1111111112", "0000000000"]),
        (r"^(['`]?)\w+\1$", ["a", "'a'", "`a`", "'a", "'a`"]),
        (r"^<(b|i|em)>[^<]*</\1>$", ["<b>x</b>", "<em></em>", "<b>x</i>"]),
        (r"^((a|b)[xy])-\2\1$", ["ax-aax", "by-bby", "ax-bax", "ax-aay"]),
    ],
)
def test_lookbehinds_and_backreferences(pattern, texts):
    check_both_ways(pattern, texts)


def test_a_backreference_ignores_case_as_python_does():
    pattern = r"(?P<letter>[ské])(?i:(?P=letter))"
    constraint = lr.regex(pattern)
    for text in map("".join, product("sSſkK\u212aéÉ", repeat=2)):
        assert constraint.matches(text) == bool(re.fullmatch(pattern, text)), text


def test_where_ecma_262_differs_from_python():
    def matching(pattern, texts):
        constraint = lr.json_schema({"type": "string", "pattern": pattern})
        return [text for text in texts if constraint.matches(f'"{text}"')]

    # A group that was skipped matches the empty text, and a lookbehind may have any length.
    assert matching(r"^(?<q>')?a\k<q>$", ["a", "'a'", "'a", "a'"]) == ["a", "'a'"]
    assert not lr.regex(r"(')?a\1").matches("a")
    assert matching(r"(?<=^|, *)x", ["x", "a,  x", "a x", "ax"]) == ["x", "a,  x"]


def check_random_pattern(rng):
    pattern = random_assertive_pattern(rng)
    try:
        judge = re.compile(pattern)
    except re.error:
        return
    try:
        matches = lr.regex(pattern).matches
    except lr.ConstraintError as error:
        if "backreferences are not supported" in str(error):
            return
        assert "no text satisfies" in str(error), pattern
        matches = lambda text: False  # noqa: E731
    for text in SHORT_TEXTS:
        assert matches(text) == bool(judge.fullmatch(text)), (pattern, text)


@pytest.mark.parametrize("longest_unrolled", [1, 16])
def test_random_patterns(monkeypatch, longest_unrolled):
    monkeypatch.setattr(lengths, "LONGEST_UNROLLED", longest_unrolled)
    rng = random.Random(longest_unrolled)
    for _ in range(300):
        check_random_pattern(rng)
