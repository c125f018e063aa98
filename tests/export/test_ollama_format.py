"""The schema sent to Ollama, judged by `re`, by the constraint itself and by real Ollama."""

import json
import random
import re
import warnings

import httpx
import pytest

import llamarail as lr
from llamarail._export.ollama.format import respaced, unquoted
from llamarail._grammar import limits
from tests.support.samples import FAULTS, all_texts, example_grammar, fault_constraint, random_regex
from tests.support.warned import ours


@pytest.mark.parametrize("seed", range(100))
def test_a_pattern_matches_the_json_spelling_of_what_the_regex_matches(seed):
    source = random_regex(random.Random(seed)).replace("b", '"')
    try:
        constraint = lr.regex(source)
    except lr.ConstraintError as error:
        assert "no text satisfies" in str(error)
        return
    pattern = constraint.to_ollama_format()["pattern"]
    assert not re.search(r"\(\?|\[\^|\\[^xuU]|[.\"]|[*+?}]\?", pattern)
    for text in all_texts('a"é\n\x01', 3):
        raw = json.dumps(text, ensure_ascii=False)[1:-1]
        assert bool(re.fullmatch(pattern, raw)) == bool(re.fullmatch(source, text)), (source, text)


def test_a_grammar_is_sent_if_it_is_regular():
    pattern = lr.gbnf('root ::= "a" more\nmore ::= "b" root | "c"').to_ollama_format()["pattern"]
    for text in all_texts("abc", 6):
        assert bool(re.fullmatch(pattern, text)) == bool(re.fullmatch("(ab)*ac", text))
    with pytest.raises(lr.ConstraintError, match=r"sent to Ollama: rule '.*' is recursive"):
        lr.gbnf(example_grammar("arithmetic")).to_ollama_format()


def test_a_pattern_too_long_to_send_is_refused():
    options = [f"{random.Random(n).random()}" for n in range(20_000)]
    with pytest.raises(lr.ConstraintError, match="limit of 200,000 characters"):
        lr.choice(options).to_ollama_format()


@pytest.mark.parametrize(
    ("decode", "reply", "text"),
    [
        (unquoted, r'"a\"\\\n\u00e9\ud83e\udd80 "' + "\n\n ", 'a"\\\né🦀 '),
        (
            lambda reply: respaced(reply, " "),
            '{\n  "a, b" :[ 1,\t"\\u00e9\\/\\"" ,{ } ]\n} \n',
            '{"a, b": [1, "é/\\"", {}]}',
        ),
    ],
)
def test_each_prefix_of_a_reply_decodes_to_a_prefix_of_the_text(decode, reply, text):
    assert decode(reply) == text
    decoded = [decode(reply[:end]) for end in range(len(reply) + 1)]
    assert all(map(str.startswith, decoded[1:], decoded))


def ask(host, schema, tokens):
    options = {"num_predict": tokens, "seed": 1, "temperature": 0.8}
    request = {"model": "smollm2", "prompt": "Answer briefly.", "stream": False, "format": schema}
    reply = httpx.post(
        f"{host}/api/generate", json={**request, "options": options}, timeout=120, trust_env=False
    )
    assert reply.status_code == 200, (reply.text, str(schema)[:500])
    return reply.json()["response"]


@pytest.mark.slow
def test_ollama_survives_every_reported_fault_and_keeps_to_what_it_is_sent(ollama_host):
    finished = 0
    for case in FAULTS:
        constraint = fault_constraint(case)
        with warnings.catch_warnings(action="ignore"):
            lowered = constraint._compiled.ollama_format()
        text = lowered.decode(ask(ollama_host, lowered.schema, 18))
        mismatch = constraint._compiled.mismatch(text)
        finished += mismatch is None
        if mismatch and not lowered.unenforced:
            assert mismatch.position == len(text), (case["id"], text)  # It was only cut off.
    assert finished >= 15
    assert ask(ollama_host, {"const": 7}, 3).strip() == "7"


def record(required, **properties):
    return {"type": "object", "properties": properties, "required": required}


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"type": "number", "maximum": 1}, "the bounds of the number"),
        ({"type": "integer", "multipleOf": 7}, "multipleOf"),
        ({"type": "array", "items": {"type": "boolean"}, "uniqueItems": True}, "uniqueItems"),
        ({"type": "array", "contains": {"const": 1}}, "contains"),
        ({"type": "array", "maxItems": 2000}, "maxItems"),
        ({"type": "object", "minProperties": 1}, "minProperties"),
        ({"type": "object", "propertyNames": {"pattern": "^a"}}, "the rules for keys"),
        ({"type": "string", "pattern": "a", "maxLength": 4096}, "the length of the string"),
        ({"type": "string", "not": {"const": "a"}}, "the excluded strings"),
    ],
)
def test_what_is_not_enforced_is_named_once_with_its_place(value, words):
    constraint = lr.json_schema(record(["v"], v=value))
    with pytest.warns(lr.LlamarailWarning, match=f"{words}.* at #/properties/v$") as caught:
        constraint.to_ollama_format()
        constraint.to_ollama_format()
    assert len(ours(caught)) == 1


@pytest.mark.parametrize("low", [2 * 10**16, -3 * 10**16])
def test_a_range_past_ollamas_cap_on_digits_keeps_both_bounds(low):
    schema = {"type": "integer", "minimum": low, "maximum": low + 10**16}
    assert lr.json_schema(schema).to_ollama_format() == schema


def test_a_schema_too_large_for_ollama_is_refused():
    schema = record([], **{f"key{i}": {"type": "null"} for i in range(5000)})
    with pytest.raises(lr.ConstraintError, match="Ollama's limit of 1,048,576 bytes"):
        lr.json_schema(schema).to_ollama_format()


NULL = {"type": "null"}


@pytest.mark.parametrize(
    "schema",
    [
        record([], **{f"key{i}": {"type": "boolean"} for i in range(600)}),
        record(["", "Type1"], **{"": {"const": 1}, "Type1": {"type": "array", "maxItems": 0}}),
        record(["d"], a=NULL, b=NULL, again={"$ref": "#"}, d=NULL),
        {**record(["]^\\é"], **{"]^\\é": NULL}), "additionalProperties": NULL},
        {"type": "string", "minLength": 2100, "maxLength": 2500},
        {"type": "string", "format": "ipv6"},
        {"type": "integer", "minimum": 5, "maximum": 40, "multipleOf": 7},
        {"type": "integer", "minimum": 2 * 10**16, "maximum": 2 * 10**16 + 5},
    ],
    ids=["wide", "odd keys", "early keys", "escapes", "long", "format", "multiples", "17 digits"],
)
@pytest.mark.filterwarnings("error::llamarail.LlamarailWarning")
def test_ollama_enforces_awkward_schemas(ollama_host, schema):
    constraint = lr.json_schema(schema)
    text = constraint._compiled.ollama_format().decode(
        ask(ollama_host, constraint.to_ollama_format(), 30)
    )
    mismatch = constraint._compiled.mismatch(text)
    assert text and (mismatch is None or mismatch.position == len(text)), text


def test_a_quote_in_a_template_becomes_a_pattern():
    constraint = lr.template("It is {name}.", name=lr.Quote)._compiled.with_source("Ada Lee")
    pattern = constraint.ollama_format().schema["pattern"]
    for name in ("Ada", "Ada Lee", "Ad", "Bo"):
        for text in (f"It is {name}.", f'It is "{name}".'):
            assert bool(re.fullmatch(pattern, json.dumps(text)[1:-1])) == constraint.matches(text)
    assert constraint.matches('It is "Lee".') or constraint.matches("It is Lee.")


def test_work_is_bounded(monkeypatch):
    fields = {f"k{n}": {"type": "string", "pattern": f"^a{n}.*b{n}.*x$"} for n in range(100)}
    constraint = lr.json_schema({"type": "object", "properties": fields})
    monkeypatch.setattr(limits, "MAX_STEPS", 100_000)
    with pytest.raises(lr.ConstraintError, match="compile steps"):
        constraint.to_ollama_format()
