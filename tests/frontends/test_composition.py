"""`template`, `repeat` and `|`."""

import pickle
import random
import re
import warnings
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel

import llamarail as lr
from tests.support.samples import all_texts
from tests.support.walks import byte_vocabulary, random_walk

PATTERNS = ["a*", "[ab]+", "a|ab", "[ab,]*", "b?", "a,?b", "(ab)*"]
LITERALS = ["", "", ",", "a", "b,"]
TEXTS = list(all_texts("ab,", 5))


class Party(BaseModel):
    name: str
    role: Literal["buyer", "seller"]


def splits(text, patterns, literals):
    """Every way to share a text among patterns that each have a literal after them, best first."""
    if not patterns:
        yield from [[]] * (text == "")
        return
    ends = range(len(text) + 1)
    for end in ends if literals[0] else reversed(ends):
        if re.fullmatch(patterns[0], text[:end]) and text.startswith(literals[0], end):
            rest = text[end + len(literals[0]) :]
            yield from ([text[:end], *it] for it in splits(rest, patterns[1:], literals[1:]))


def random_composition(rng, depth=2):
    """A constraint, and a regex for the same texts."""
    if not depth:
        return lr.regex(pattern := rng.choice(PATTERNS)), f"(?:{pattern})"
    (first, one), (second, other) = (random_composition(rng, rng.randrange(depth)) for _ in "12")
    literal, low = rng.choice(LITERALS), rng.randint(1, 2)
    return rng.choice(
        [
            (first | second, f"(?:{one}|{other})"),
            (lr.template(f"{{x}}{literal}{{y}}", x=first, y=second), f"(?:{one}{literal}{other})"),
            (lr.repeat(first, separator=literal), f"(?:{one}(?:{literal}{one})*|)"),
            (
                lr.repeat(first, separator=literal, min=low, max=3),
                f"(?:{one}(?:{literal}{one}){{{low - 1},2}})",
            ),
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_masks_gbnf_and_a_pickled_copy_agree_with_re(judge, seed):
    rng = random.Random(seed)
    constraint, pattern = random_composition(rng)
    copy = pickle.loads(pickle.dumps(constraint))
    with warnings.catch_warnings(action="ignore", category=lr.LlamarailWarning):
        exported = constraint.to_gbnf()
    with judge.load(exported) as native:
        for text in rng.sample(TEXTS, 60):
            is_valid = bool(re.fullmatch(pattern, text))
            assert constraint.matches(text) == native.accepts(text) == is_valid, (pattern, text)
            assert not is_valid or copy.parse(text) == constraint.parse(text)
    assert re.fullmatch(pattern, random_walk(constraint, byte_vocabulary(), rng, 8))


@pytest.mark.parametrize("seed", range(40))
def test_the_documented_split_wins(seed):
    rng = random.Random(seed)
    patterns, literals = rng.choices(PATTERNS, k=3), rng.choices(LITERALS, k=3)
    parts = dict(zip("xyz", map(lr.regex, patterns), strict=True))
    form = lr.template("é{{x}}{}{{y}}{}{{z}}{}".format(*literals), **parts)
    for text in TEXTS:
        if best := next(splits(text, patterns, literals), None):
            assert list(form.parse(f"é{text}").values()) == best, (patterns, literals, text)


@pytest.mark.parametrize(
    ("options", "text", "items"),
    [
        ({"separator": ","}, "a,b,a", ["a", "b", "a"]),
        ({"separator": ",", "max": 2}, "a,b,a", ["a", "b,a"]),
        ({"separator": ","}, "", []),
        ({"separator": ",", "min": 1}, "", [""]),
        ({"separator": ","}, ",", ["", ""]),
        ({}, "abab", ["abab"]),
        ({"min": 2}, "abab", ["abab", ""]),
    ],
)
def test_items_end_at_the_first_separator_or_else_as_late_as_they_can(options, text, items):
    assert lr.repeat(lr.regex("[ab,]*"), **options).parse(text) == items


def test_values_are_typed_at_every_depth():
    row = lr.template("{day}: {who}", day=date, who=Party | lr.choice(["nobody"]))
    form = lr.template(
        "Why: {why}\n{rows}", why=lr.regex(".+"), rows=lr.repeat(row, separator="\n")
    )
    text = 'Why: so\n"2024-02-29": {"name": "A: \\n", "role": "buyer"}\n"2025-01-01": nobody'
    rows = [
        {"day": date(2024, 2, 29), "who": Party(name="A: \n", role="buyer")},
        {"day": date(2025, 1, 1), "who": "nobody"},
    ]
    assert pickle.loads(pickle.dumps(form)).parse(text) == {"why": "so", "rows": rows}


def test_a_long_list_is_read():
    numbers = list(range(3000))
    assert lr.repeat(int, separator=",").parse(",".join(map(str, numbers))) == numbers


def odd(number):
    assert number % 2, "it is even"
    return number


def test_the_first_side_that_takes_the_text_gives_the_value():
    digits = lr.regex("[0-9]+")
    assert ((int | digits).parse("7"), (digits | int).parse("7")) == (7, "7")
    assert (lr.typed(Annotated[int, AfterValidator(odd)]) | digits).parse("8") == "8"


def test_a_refusal_names_its_part():
    form = lr.template("={all}", all=lr.repeat(Annotated[int, AfterValidator(odd)], separator=" "))
    with pytest.raises(lr.OutputError, match=r"(?s)in all: in item 1: .*it is even") as caught:
        form.parse("=1 2")
    assert caught.value.text == "=1 2"


def test_literal_text_stays_text(judge):
    literal = '.* [a] \\d "q" <|im_end|> <[2]> \t'
    form = lr.template(literal + "{{{n}}}", n=bool)
    assert form.parse(literal + "{true}") == {"n": True}
    assert judge.accepts(form.to_gbnf(), literal + "{true}")
    matcher = form.matcher(lr.Vocabulary.from_llama(judge.llm))
    assert all(map(matcher.accept_token, judge.tokenize(literal)))


def test_a_model_writes_a_line_of_reasoning_and_then_json(llm):
    class Payer(BaseModel):
        name: lr.Quote

    form = lr.template("Why: {why}\nAnswer: {answer}", why=lr.regex(".{1,30}"), answer=Payer)
    model, shown = (
        lr.LlamaCpp(llm),
        [("Bo pays.", {"why": "It says so.", "answer": {"name": "Bo"}})],
    )
    prompt = model.render("Ada pays.", form, examples=shown)
    assert "Why: {why}\nAnswer: {answer}" in prompt
    assert 'Why: It says so.\nAnswer: {"name": "Bo"}' in prompt
    name = model.generate("Ada pays.", form, examples=shown)["answer"].name
    assert name and "Ada pays."[name.start : name.end] == name


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: lr.template("{a}"), lr.ConstraintError, "no part of that name"),
        (lambda: lr.template("", a=int), lr.ConstraintError, "'a' has no {a}"),
        (lambda: lr.template("{a}{a}", a=int), lr.ConstraintError, "twice"),
        (lambda: lr.template('{"a": {a}}', a=int), lr.ConstraintError, "{{ or }} for a brace"),
        (lambda: lr.template("{a", a=int), lr.ConstraintError, "{{ or }} for a brace"),
        (lambda: lr.template("{a}", a="[0-9]"), TypeError, "the part 'a': expected a constraint"),
        (lambda: lr.template(b"{a}", a=int), TypeError, "must be a str"),
        (lambda: lr.repeat(int, min=3, max=2), ValueError, "min=3 is above max=2"),
        (lambda: lr.repeat(int, max=-1), ValueError, "max must be"),
        (lambda: lr.repeat(int, separator="\ud800"), lr.ConstraintError, "surrogate"),
        (lambda: lr.regex("a") | "b", TypeError, "a side of |"),
    ],
)
def test_mistakes_are_named(build, error, words):
    with pytest.raises(error, match=re.escape(words)):
        build()
