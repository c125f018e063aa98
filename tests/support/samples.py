"""Seeded random regexes, grammars and schemas, and the reported faults."""

import json
from itertools import product
from pathlib import Path

import llamarail as lr

PROJECT = Path(__file__).parents[2]
FAULTS = [
    json.loads(line)
    for line in (PROJECT / "tests/data/reported-faults.jsonl").read_text("utf-8").splitlines()
]


def fault_constraint(case):
    return getattr(lr, case["kind"])(case["constraint"])


def example_grammar(name):
    return (PROJECT / "examples/grammars" / f"{name}.gbnf").read_text("utf-8")


def all_texts(alphabet, longest):
    return ["".join(text) for n in range(longest + 1) for text in product(alphabet, repeat=n)]


def _random_expression(rng, depth, atoms, join):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(atoms)
    parts = [_random_expression(rng, depth - 1, atoms, join) for _ in range(rng.randint(2, 3))]
    count = rng.choice(["*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}"])
    return rng.choice([join(parts), f"({'|'.join(parts)})", f"({parts[0]}){count}"])


def random_regex(rng):
    """A regex over the letters a, b and é."""
    atoms = ["a", "b", "é", "ab", "[ab]", "[^a]", ".", "()", "(?!ab)"]
    return _random_expression(rng, 3, atoms, "".join)


def random_grammar(rng):
    """Three rules over a and b, which may be ambiguous, nullable and left-recursive."""
    atoms = ['"a"', '"b"', '"ab"', "[ab]", '""', "root", "x", "y"]

    def body():
        options = [_random_expression(rng, 2, atoms, " ".join) for _ in range(rng.randint(1, 2))]
        return " | ".join(options)

    return "".join(f"{name} ::= {body()}\n" for name in ("root", "x", "y"))


def random_schema(rng, depth=3):
    """A schema whose unions share keys, and which may refer to its own root."""
    leaves = [
        {"type": "integer", "minimum": -3, "maximum": 120},
        {"type": "number"},
        {"type": "boolean"},
        {"type": "string", "maxLength": rng.randint(0, 4)},
        {"type": "string", "pattern": rng.choice(["ab", "^[a-c]+(-[a-c]+)*$"]), "maxLength": 6},
        {"enum": ["a", "ab", 1, 12, None]},
        {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
    ]
    kind = rng.choice(["object", "object", "array", "union"])
    if depth == 0 or rng.random() < 0.1:
        return rng.choice(leaves)
    if kind == "array":
        items = random_schema(rng, depth - 1)
        return {"type": "array", "items": items, "minItems": rng.randint(0, 2), "maxItems": 3}
    if kind == "union":
        return {"anyOf": [random_schema(rng, depth - 1) for _ in range(3)]}
    keys = rng.sample(["a", "ab", "abc", "b", 'q"', "é"], rng.randint(1, 4))
    return {
        "type": "object",
        "properties": {key: random_schema(rng, depth - 1) for key in keys},
        "required": [key for key in keys if rng.random() < 0.5],
        "additionalProperties": rng.choice([False, False, {"type": "boolean"}]),
    }
