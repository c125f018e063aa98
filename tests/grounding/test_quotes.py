"""Quotes, judged against a plain enumeration of spans."""

import gc
import json
import pickle
import random
import re
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Annotated, NamedTuple

import pytest
from pydantic import BaseModel, Field, Json

import llamarail as lr
from llamarail._engine.automaton import START, Automaton
from llamarail._engine.closing import Closer
from llamarail._engine.lowering import lower
from llamarail._grounding.spans import Layout

QUOTE = {"type": "string", "x-quote": True}


class Party(BaseModel):
    name: lr.Quote
    others: list[Annotated[lr.Quote, Field(max_length=5)]]
    year: Annotated[lr.Quote, Field(pattern="^[0-9]+$")] | None


def spans(source):
    inside = {m.start() for m in re.finditer("(?<=[abé])[abé]|(?<=[12])[12]", source)}
    cuts = [i for i in range(len(source) + 1) if i not in inside]
    return {source[i:j] for i in cuts for j in cuts if i < j}


@pytest.mark.parametrize("seed", range(60))
def test_the_masks_allow_exactly_the_prefixes_of_fitting_spans(seed):
    rng = random.Random(seed)
    source = "".join(rng.choices('aabé12 "\\\n東', k=12))
    low, high = rng.choice([(0, 99), (0, 3), (3, 99), (4, 4), (2, 5)])
    pattern = rng.choice(["", "", "a", "^[ab ]+$", "[12]$"])
    schema = QUOTE | {"minLength": low} | ({"maxLength": high} if high < 99 else {})
    schema |= {"pattern": pattern} if pattern else {}
    expected = {
        json.dumps(span, ensure_ascii=False).encode()
        for span in spans(source)
        if low <= len(span) <= high and re.search(pattern.replace("$", r"\Z"), span)
    }
    if not expected:
        with pytest.raises(lr.ConstraintError, match="no span"):
            lr.json_schema(schema, source=source)
        return

    constraint = lr.json_schema(schema, source=source)
    for each in (constraint, lr.gbnf(constraint.to_gbnf())):
        automaton = Automaton(lower(each._compiled.grammar))
        found, queue = set(), [(START, b"")]
        for state, text in queue:
            moves = automaton.moves(state)
            assert moves or automaton.accepts(state)
            found |= {text} if automaton.accepts(state) else set()
            queue += [(target, text + bytes([byte])) for byte, target in moves.items()]
        assert found == expected


@pytest.mark.parametrize(("low", "high"), [(0, 25), (12, 30), (15, None)])
def test_masks_that_counts_share_are_exact(low, high):
    rng = random.Random(low)
    source = " ".join("".join(rng.choices("ab", k=rng.choice([1, 2, 9]))) for _ in range(20))
    pieces = [
        *(it.encode() for it in ("a", "b", " ", '"', "ab", " a", "a ", " b", 'a"', 'b"')),
        b"",
    ]
    vocabulary = lr.Vocabulary(pieces, [len(pieces) - 1])
    texts = [f'"{it}"'.encode() for it in spans(source) if low <= len(it) <= (high or 999)]
    prefixes = {text[:end] for text in texts for end in range(len(text) + 1)}
    schema = QUOTE | {"minLength": low} | ({"maxLength": high} if high else {})
    constraint = lr.json_schema(schema, source=source)
    for _ in range(100):
        matcher, text = constraint.matcher(vocabulary), b""
        while text.count(b'"') < 2:
            allowed = [n for n, piece in enumerate(pieces[:-1]) if text + piece in prefixes]
            assert matcher.allowed_tokens() == allowed
            token = rng.choice(allowed)
            assert matcher.accept_token(token)
            text += pieces[token]


def test_a_model_holds_quotes_at_their_first_whole_occurrence():
    constraint = pickle.loads(pickle.dumps(lr.typed(Party, source="Anna, Ann, Bo in 1999")))
    text = '{"name": "Ann", "others": ["Bo"], "year": null}'
    party = pickle.loads(pickle.dumps(constraint.parse(text)))
    assert (party.name.start, party.name.end, party.others[0].start) == (6, 9, 11)
    assert json.loads(party.model_dump_json()) == json.loads(text)
    assert not constraint.matches(text.replace("Bo", "Al"))
    assert not constraint.matches(text.replace("Bo", "Anna, Ann"))
    assert not constraint.matches(text.replace("null", '"2000"'))


def test_a_quote_with_a_pattern_keeps_its_offsets():
    constraint = lr.typed(Party, source="Bo in 1999")
    assert constraint.parse('{"name": "Bo", "others": [], "year": "1999"}').year.start == 6


Year = Annotated[lr.Quote, Field(pattern="^[0-9]+$")]


class Dated(NamedTuple):
    year: Year


@pytest.mark.parametrize(
    ("container", "text"),
    [
        *((kind, '["1999"]') for kind in (set[Year], tuple[Year, ...], deque[Year], Dated)),
        *(
            (kind, '{"1999": 1}')
            for kind in (Counter[Year], OrderedDict[Year, int], defaultdict[Year, int])
        ),
    ],
)
def test_a_quote_with_a_pattern_keeps_its_offsets_in_a_container(container, text):
    value = lr.typed(container, source="Bo in 1999").parse(text)
    assert type(value) is getattr(container, "__origin__", container)
    assert [quote.start for quote in value] == [6]


def test_schemas_and_tools_give_quotes():
    def greet(name: lr.Quote): ...

    schema = {"type": "object", "properties": {"a": {"type": "array", "items": QUOTE}}}
    assert lr.json_schema(schema, source="x y").parse('{"a": ["y"]}')["a"][0].start == 2
    call = (
        lr.tools([greet])
        ._compiled.bind("x y")
        .parse('{"name": "greet", "arguments": {"name": "y"}}')
    )
    assert call.arguments["name"].start == 2


def test_binding_a_pattern_leaves_no_source_for_the_cycle_collector():
    source = "Bo in 1066"
    gc.disable()
    try:
        lr.json_schema(QUOTE | {"pattern": "^[0-9]+$"}, source=source)
        assert not [it for it in gc.get_objects() if type(it) is Layout and it.source == source]
    finally:
        gc.enable()


def test_an_unbound_quote_asks_for_a_source():
    constraint = lr.typed(Party)
    assert "name" in constraint._compiled.describe()
    for use in (lambda: constraint.matches(""), constraint.to_gbnf, constraint.to_ollama_format):
        with pytest.raises(lr.ConstraintError, match="source="):
            use()


def test_an_empty_source_leaves_the_other_branch():
    assert lr.typed(lr.Quote | None, source="").parse("null") is None


def test_ollama_warns():
    with pytest.warns(lr.LlamarailWarning, match="x-quote"):
        lr.typed(Party, source="Bo 1").to_ollama_format()


def test_tools_refuses_a_v1_model():
    from pydantic import v1

    with pytest.raises(lr.ConstraintError, match=r"pydantic\.v1"):
        lr.tools([v1.create_model("Old", a=(int, ...))])


def test_declared_keywords_may_be_in_a_dialect():
    extra = Field(json_schema_extra={"type": "STRING", "max_length": "2"})
    constraint = lr.typed(Annotated[str, extra])
    assert constraint.matches('"ab"')
    assert not constraint.matches('"abc"')


@pytest.mark.parametrize("limits", [{}, {"minLength": 6, "maxLength": 9}])
def test_a_started_word_is_forced_and_can_be_closed(limits):
    vocabulary = lr.Vocabulary([*(bytes([byte]) for byte in range(256)), b""], [256])
    matcher = lr.json_schema(QUOTE | limits, source="Zebras eat hay").matcher(vocabulary)
    assert all(map(matcher.accept_token, b'"Z'))
    assert matcher.forced_bytes().startswith(b"ebras")
    assert Closer(matcher).tokens_needed() == len('ebras"')


def test_a_quote_inside_embedded_json_is_refused():
    with pytest.raises(lr.ConstraintError, match="a quote cannot be enforced"):
        lr.typed(Json[lr.Quote])


def test_a_source_that_nothing_quotes_is_named_in_a_warning():
    with pytest.warns(lr.LlamarailWarning, match="source= has no effect"):
        lr.typed(str, source="a")
