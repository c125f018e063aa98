"""A hostile constraint works, or is refused with the limit that it passes."""

import random

import pytest

import llamarail as lr
from tests.support.walks import byte_vocabulary, random_walk

INT = {"type": "integer"}


def nested(depth, wrap):
    schema = INT
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def doubling(wrap):
    refs = [{"$ref": f"#/$defs/{level}"} for level in range(41)]
    levels = {str(level): wrap(refs[level + 1]) for level in range(40)}
    return {**refs[0], "$defs": {**levels, "40": INT}}


def holding(name, value):
    return {"type": "object", "properties": {name: value}, "required": [name]}


def branch(tail):
    return {
        "type": "object",
        "properties": {"x": {"$ref": "#"}, tail: INT},
        "required": ["x", tail],
    }


WORKS = {
    "exponential DFA": lambda: lr.regex("(a|b)*a(a|b){40}"),
    "nested counts": lambda: lr.regex("((a{1,100}){1,100}){1,100}"),
    "huge count": lambda: lr.regex("a{0,99999999999}"),
    "doubling properties": lambda: lr.json_schema(
        doubling(lambda ref: {"type": "object", "properties": {"a": ref, "b": ref}})
    ),
    "doubling allOf": lambda: lr.json_schema(doubling(lambda ref: {"allOf": [ref, ref]})),
    "doubling anyOf": lambda: lr.json_schema(doubling(lambda ref: {"anyOf": [ref, ref]})),
    "large enum": lambda: lr.json_schema({"enum": [f"member {n}" for n in range(100_000)]}),
    "huge maxItems": lambda: lr.json_schema({"type": "array", "maxItems": 2**31}),
    "deep schema": lambda: lr.json_schema(nested(200, lambda inner: holding("a", inner))),
}
REFUSED = {
    "stacked lookaheads": lambda: lr.regex(
        "".join(f"(?=.*{c})" for c in "abcdefghijklmnopqrst") + ".*"
    ),
    "nested groups": lambda: lr.regex("(" * 10_000 + "a" + ")" * 10_000),
    "nested schemas": lambda: lr.json_schema(nested(10_000, lambda inner: {"items": inner})),
    "nested combinators": lambda: lr.json_schema(nested(1000, lambda inner: {"allOf": [inner]})),
    "products of anyOf": lambda: lr.json_schema(
        {"allOf": [{"anyOf": [holding(f"a{n}", INT), holding(f"b{n}", INT)]} for n in range(40)]}
    ),
    "huge minItems": lambda: lr.json_schema({"type": "array", "minItems": 2**40}),
    "huge modulus": lambda: lr.json_schema({**INT, "multipleOf": 999_999_937}),
    "many classes": lambda: lr.regex("[ab]" * 400_000),
    "wide folded classes": lambda: lr.regex(
        "(?i)" + "".join(f"[a-{chr(0xFFFF - n)}]" for n in range(2000))
    ),
    "long pointers": lambda: lr.json_schema(
        holding("k" * 400_000, {"properties": {str(n): {"const": n} for n in range(3000)}})
    ),
    "long source": lambda: lr.regex("a" * 9_000_000),
}


@pytest.mark.parametrize("name", WORKS)
def test_works(name):
    constraint = WORKS[name]()
    assert constraint.matches(random_walk(constraint, byte_vocabulary(), random.Random(0), 60))


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_by_name(name):
    with pytest.raises(lr.ConstraintError, match=r"the limit of [\d,]+ \w+"):
        REFUSED[name]()


@pytest.mark.parametrize(
    "schema", [{"$ref": "#"}, {"allOf": [{"$ref": "#"}]}, {"not": {"$ref": "#"}}]
)
def test_a_reference_loop_with_no_content(schema):
    with pytest.raises(lr.ConstraintError, match="leads back to itself"):
        lr.json_schema(schema)


def test_look_alike_branches_200_levels_deep():
    constraint = lr.json_schema({"anyOf": [branch("a"), branch("b"), {"type": "null"}]})
    text = '{"x": ' * 200 + "null" + ', "a": 1}, "b": 1}' * 100
    matcher = constraint.matcher(byte_vocabulary())
    assert all(
        token in matcher.allowed_tokens() and matcher.accept_token(token) for token in text.encode()
    )
    assert matcher.is_accepting and not constraint.matches(text[:-1])


def test_nested_counts_follow_a_long_text():
    assert lr.regex("((a{1,100}){1,100}){1,100}").matches("a" * 50_000)


def test_a_text_that_needs_too_much_work_is_refused_by_name():
    with pytest.raises(lr.ConstraintError, match="steps for one mask"):
        lr.regex("((a{1,100}b?){1,100}c?){1,100}").matches("a" * 500)
