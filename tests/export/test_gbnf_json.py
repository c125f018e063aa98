"""Schemas, exported and judged by real llama.cpp."""

import json
import random
import warnings
from itertools import product

import httpx
import pytest
from pydantic import HttpUrl, TypeAdapter

import llamarail as lr
from benchmarks.gbnf import agreement
from llamarail._export.gbnf import lowering
from llamarail._grammar import limits
from tests.support.corpus import read_cases
from tests.support.judge import first_error
from tests.support.samples import FAULTS, fault_constraint, random_schema
from tests.support.walks import random_walk
from tests.support.zoo import ZOO

pytestmark = pytest.mark.filterwarnings(
    "error::llamarail.LlamarailWarning", "ignore:.*(can never be written|ignored|which only)"
)


def record(required=True, **properties):
    return {"type": "object", "properties": properties, "required": [*properties] * required}


WIDE = record(required=False, **{f"key{i}": {"type": "integer"} for i in range(1000)})


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case["id"])
def test_reported_faults_hold(judge, case):
    exported = fault_constraint(case).to_gbnf()
    again = lr.gbnf(exported)
    with judge.load(exported) as cursor:
        for text in case["accept"] + case["reject"]:
            assert cursor.accepts(text) == again.matches(text) == (text in case["accept"]), text


def test_maskbench_sample_gets_the_verdicts_of_the_masks(judge, shared):
    result = agreement(read_cases(shared / "corpus/maskbench.jsonl.gz", 60), judge)
    assert result["export rate"] >= 0.99
    assert result["instances"] > 120
    assert result["not loaded"] == result["verdicts that differ"] == []


@pytest.fixture(scope="module")
def single_bytes(judge):
    """The bytes that the judge has tokens for. Its tokenizer drops the others."""
    pieces = sorted({p for p in lr.Vocabulary.from_llama(judge.llm).pieces if len(p) == 1})
    return lr.Vocabulary([*pieces, b""], [len(pieces)])


@pytest.mark.parametrize("seed", range(80))
def test_random_schemas_agree_on_walks_and_on_near_misses(judge, single_bytes, seed):
    rng = random.Random(seed)
    whitespace = rng.choice(["spaced", "compact", "flexible"])
    constraint = lr.json_schema(random_schema(rng), whitespace=whitespace)
    with warnings.catch_warnings(action="ignore"):
        exported = constraint.to_gbnf()
    again = lr.gbnf(exported)
    with judge.load(exported) as cursor:
        for _ in range(6):
            walk = random_walk(constraint, single_bytes, rng, max_tokens=120)
            assert cursor.accepts(walk) and again.matches(walk), walk
            for _ in range(6):
                start, end = sorted(rng.choices(range(len(walk) + 1), k=2))
                text = walk[:start] + rng.choice(["", "a", "1", walk[start:end] * 2]) + walk[end:]
                assert cursor.accepts(text) == again.matches(text) == constraint.matches(text), text


@pytest.mark.parametrize("name", ZOO)
def test_pydantic_types_export_what_the_masks_write(judge, single_bytes, name):
    constraint, rng = lr.typed(ZOO[name]), random.Random(name)
    with judge.load(constraint.to_gbnf()) as cursor:
        for _ in range(3):
            walk = random_walk(constraint, single_bytes, rng, max_tokens=200)
            assert cursor.accepts(walk), walk


def test_a_plain_model_reads_as_one_line():
    schema = {"title": "LineItem", **record(sku={"type": "string"}, in_stock={"type": "boolean"})}
    lines = lr.json_schema(schema).to_gbnf().splitlines()
    assert lines[0] == "root ::= line-item"
    assert lines[1].startswith(r'line-item ::= "{\"sku\": " ') and lines[1].endswith('"}"')
    assert r'", \"in_stock\": "' in lines[1]


TREE = {"$ref": "#"}
NULL = {"type": "null"}


@pytest.mark.parametrize("whitespace", ["spaced", "flexible"])
@pytest.mark.parametrize(
    ("left", "right", "wrap"),
    [
        (TREE, TREE, lambda value: value),
        ({"anyOf": [TREE, {"type": "integer"}]}, {"anyOf": [TREE, {"const": "x"}]}, lambda v: v),
        (
            {"type": "array", "items": TREE},
            {"type": "array", "items": TREE, "maxItems": 3},
            lambda v: [v],
        ),
        (record(inner=TREE), record(inner=TREE, more=NULL), lambda value: {"inner": value}),
    ],
    ids=["same", "unions", "arrays", "objects"],
)
def test_look_alike_recursion_is_followed_30_deep(judge, left, right, wrap, whitespace):
    """Unfactored, this needs 2**30 stacks."""
    schema = {"anyOf": [record(child=left, a=NULL), record(child=right, b=NULL), NULL]}
    exported = lr.json_schema(schema, whitespace=whitespace).to_gbnf()
    value = None
    for _ in range(30):
        value = {"child": wrap(value), "a": None}
    assert judge.accepts(exported, json.dumps(value))
    assert not judge.accepts(exported, json.dumps(value).replace('"a"', '"c"', 1))


def test_a_recursive_list_with_a_long_count_is_followed_30_deep(judge):
    exported = lr.json_schema({"type": "array", "items": TREE, "maxItems": 2500}).to_gbnf()
    with judge.load(exported) as cursor:
        assert cursor.accepts("[[], " * 30 + "[]" + "]" * 30)
        assert cursor.accepts(json.dumps([[]] * 2500))
        assert not cursor.accepts(json.dumps([[]] * 2501))


def test_a_thousand_optional_keys_load(judge):
    with judge.load(lr.json_schema(WIDE).to_gbnf()) as cursor:
        assert cursor.accepts('{"key0": 1, "key128": 2, "key999": 3}')
        assert cursor.accepts('{"key999": 3}')
        assert not cursor.accepts('{"key999": 3, "key5": 1}')


@pytest.mark.parametrize(
    ("keywords", "start", "limit"),
    [
        ({"format": "uri"}, "https://example.org/%20?q=", 1024),
        ({"pattern": r"^\S+@\S+\.\S+$"}, "a@b.", 255),
        ({"pattern": "ab+c"}, "xabbc", 4096),
        ({"pattern": "^id-[a-z]+$"}, "id-", 70_000),
    ],
)
def test_a_pattern_keeps_its_length_bound(judge, keywords, start, limit):
    exported = lr.json_schema({"type": "string", "maxLength": limit, **keywords}).to_gbnf()
    with judge.load(exported) as cursor:
        assert cursor.accepts(json.dumps(start.ljust(limit, "z")))
        assert not cursor.accepts(json.dumps(start.ljust(limit + 1, "z")))


def test_a_bound_that_gbnf_cannot_hold_is_refused_by_name():
    note = {"type": "string", "pattern": "^a+b+c+$", "maxLength": 1_000_000}
    with pytest.raises(lr.ConstraintError, match="length bounds of 'note'"):
        lr.json_schema(record(note=note)).to_gbnf()


def test_fields_that_differ_only_in_their_bounds_share_their_rules(judge):
    def mail(low, high):
        return {"type": "string", "pattern": "^a+@b+c$", "minLength": low, "maxLength": high}

    alone = lr.json_schema(mail(0, 300)).to_gbnf()
    both = lr.json_schema(record(x=mail(0, 300), y=mail(6, 290))).to_gbnf()
    assert len(both) < 1.2 * len(alone)
    with judge.load(both) as cursor:
        for x, y in product([4, 300, 301], [5, 6, 290, 291]):
            text = json.dumps({"x": "@bc".rjust(x, "a"), "y": "a@".ljust(y - 1, "b") + "c"})
            assert cursor.accepts(text) == (x <= 300 and 6 <= y <= 290), (x, y)


def test_the_limit_on_alternatives_holds_for_all_fields_together(monkeypatch):
    monkeypatch.setattr(lowering, "MAX_ALTERNATIVES", 1000)
    x, y = ({"type": "string", "pattern": f"^{c}+b+c$", "maxLength": 200} for c in "xy")
    assert lr.json_schema(record(y=y)).to_gbnf()
    with pytest.raises(lr.ConstraintError, match="length bounds of 'y'"):
        lr.json_schema(record(x=x, y=y)).to_gbnf()


def test_exports_load_in_llama_server(llama_server):
    """That build ignores a bad grammar silently, so each one must first force a marker."""
    long_counts = lr.regex("((a{1,100}b){1,100}c{2000,9000})?")
    for constraint in [*map(fault_constraint, FAULTS), lr.json_schema(WIDE), long_counts]:
        grammar = constraint.to_gbnf().replace("root ::= ", 'root ::= "Zq" rest-\nrest- ::= ', 1)
        request = {"prompt": "Hello", "grammar": grammar, "n_predict": 2, "temperature": 0}
        reply = httpx.post(f"{llama_server}/completion", json=request, timeout=60, trust_env=False)
        assert reply.json()["content"].startswith("Zq"), grammar[:500]


def test_a_uri_with_a_long_limit_is_small_and_keeps_within_it(judge, single_bytes):
    schema = TypeAdapter(HttpUrl).json_schema() | {"maxLength": 2000}
    constraint = lr.json_schema(schema)
    exported = constraint.to_gbnf()
    assert len(exported) < 100_000
    longest = f"{'s' * 16}://{'%20' * 40}@{'h' * 253}:65535/{'p' * 1300}#{'%20' * 99}"
    ordinary = ["https://a.org", "http://u:p@[::1]:80/a%20b?c=d#e", "mailto:a@b.c", "file:///a"]
    refused = [longest.replace("p#", "pp#"), longest + "f", "a.org", "http://a/%2", "a://b:c"]
    walks = [random_walk(constraint, single_bytes, random.Random(n), 200) for n in range(10)]
    with judge.load(exported) as cursor:
        for text in [*walks, *map(json.dumps, [longest, *ordinary])]:
            assert first_error(schema, text) is None, text
            assert constraint.matches(text) and cursor.accepts(text), text
        for text in map(json.dumps, refused):
            assert not constraint.matches(text) and not cursor.accepts(text), text


def test_bounds_that_would_use_up_the_budget_are_refused_before_they_are_written(monkeypatch):
    word = {"type": "string", "pattern": r"\S", "maxLength": 1000}
    constraint = lr.json_schema({"properties": {"note": word}})
    monkeypatch.setattr(limits, "MAX_STEPS", 25_000)
    with pytest.raises(lr.ConstraintError, match="length bounds of 'note'"):
        constraint.to_gbnf()
