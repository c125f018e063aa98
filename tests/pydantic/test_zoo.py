"""Every type of the zoo, with Pydantic as the judge."""

import json
import os
import pickle
import random
from functools import cache

import pytest
from pydantic import TypeAdapter

import llamarail as lr
from tests.support.walks import byte_vocabulary, random_walk
from tests.support.zoo import VALUES, ZOO, Invoice

WALKS = int(os.environ.get("LLAMARAIL_WALKS", "12"))


@cache
def constraint(name, **options):
    return lr.typed(ZOO[name], **options)


def check_walks(name, **options):
    judge, rng = TypeAdapter(ZOO[name]), random.Random(name)
    for _ in range(WALKS):
        length = rng.choice([15, 60, 200])
        judge.validate_json(
            random_walk(constraint(name, **options), byte_vocabulary(), rng, length)
        )


@pytest.mark.parametrize("name", ZOO)
def test_pydantic_accepts_every_walk(name):
    assert constraint(name).relaxed == ()
    check_walks(name)


@pytest.mark.parametrize(
    "name", ["invoice", "aliases", "alias_paths", "extra_forbidden", "tagged_union", "dataclass"]
)
def test_pydantic_accepts_extra_keys_and_any_spacing(name):
    check_walks(name, extra_keys=True, whitespace="flexible")


@pytest.mark.parametrize("name", [name for name in ZOO if VALUES[name]])
def test_ordinary_values_can_be_written(name):
    adapter = TypeAdapter(ZOO[name])
    for value in VALUES[name]:
        dumped = adapter.dump_json(value, by_alias=True, round_trip=True)
        text = json.dumps(json.loads(dumped), ensure_ascii=False)
        assert constraint(name).parse(text) == adapter.validate_json(dumped)


@pytest.mark.parametrize("name", ZOO)
def test_the_exported_grammar_accepts_the_walks(name):
    exported, rng = lr.gbnf(constraint(name).to_gbnf()), random.Random(name)
    for _ in range(3):
        assert exported.matches(random_walk(constraint(name), byte_vocabulary(), rng))


def test_rules_are_named_after_models_and_fields():
    names = {line.split(" ::= ")[0] for line in constraint("invoice").to_gbnf().splitlines()}
    assert {"invoice", "line", "issued", "unit-price"} <= names


def test_the_description_is_pydantics_own_schema():
    _, schema = constraint("invoice")._compiled.describe().split("\n")
    assert (
        json.loads(schema)["properties"].keys() == Invoice.model_json_schema()["properties"].keys()
    )
    assert "What was sold" in schema


def test_a_pickle_keeps_the_type_and_the_options():
    (invoice,) = VALUES["invoice"]
    copy = pickle.loads(pickle.dumps(lr.typed(Invoice, whitespace="compact")))
    assert copy.parse(invoice.model_dump_json()) == invoice
