"""Reading and writing GBNF do no more work than they charge for, so the budget bounds them."""

import warnings
from contextlib import suppress

import pytest

import llamarail as lr
from llamarail._grammar import charset
from llamarail._grammar.limits import LimitError, at_most, bounded_work, spend, steps_left
from tests.support.work import count_calls

STEPS = 60_000
# Calls to built-ins count too, and most take a tenth of a microsecond.
CALLS_PER_STEP = 10


def chain(body, count, last='"c"'):
    rules = "".join(f"r{n} ::= {body.format(f'r{n + 1}')}\n" for n in range(count))
    return f"root ::= r0\n{rules}r{count} ::= {last}"


def row(part, count, separator=" "):
    return separator.join(part.format(n, chr(0x10000 + 2 * n)) for n in range(count))


GRAMMARS = {
    "chain": lambda n: chain('"a" {0} | "b"', n),
    "chain of optionals": lambda n: chain("{0}? {0}?", n),
    "left recursion": lambda n: chain('{0} "a" | "b"', n, 'r0 "c"'),
    "look-alike recursion": lambda n: chain('"a" {0} root | "a" root {0} | "b"', n),
    "callers after callees": lambda n: (
        f'root ::= {row("r{0}", n)}\nr0 ::= "a"\n'
        + "".join(f'r{i + 1} ::= r{i} "a"\n' for i in range(n))
    ),
    "dots": lambda n: "root ::= " + "." * 9 * n,
    "empty options": lambda n: 'root ::= "a"' + "|" * 9 * n + '"b"',
    "escapes": lambda n: 'root ::= "' + r"\n" * 9 * n + '"',
    "stars": lambda n: "root ::= " + row('"{1}"*', n),
    "loop of optionals": lambda n: "root ::= (" + row('"{0}"?', n) + ")*",
    "overlapping classes": lambda n: "root ::= " + row('[{1}-\U0010ffff] "{0}"', n, "|"),
    "a large class, often": lambda n: (
        "root ::= " + row('c? "{0}"?', n) + f"\nc ::= [{row('{1}', n)}]"
    ),
    "many words, often": lambda n: (
        "root ::= " + row('(w | "1{0}")', n) + "\nw ::= " + row('"{0}x"', n, "|")
    ),
    "long counts": lambda n: "root ::= " + row('"a{0}"{{{0},2000000000}}', n),
}


def keys(count):
    return {"type": "object", "properties": {f"{n}{n}": {"type": "null"} for n in range(count)}}


OTHERS = {
    "patterns that need DFAs": lambda n: lr.regex(row("[ab]*a[ab]{{5}}{1}", n, "|")),
    "choices": lambda n: lr.choice(row("{0}-{0}", 9 * n).split()),
    "optional keys": lambda n: lr.json_schema(keys(n)),
    "extra keys": lambda n: lr.json_schema(keys(n), extra_keys=True),
    "a pattern's length": lambda n: lr.json_schema({"pattern": r"\S", "maxLength": 9 * n}),
    "contains": lambda n: lr.json_schema({"contains": {"const": 1}, "maxItems": 9 * n}),
}


def assert_bounded(action):
    def attempt():
        with suppress(lr.ConstraintError), warnings.catch_warnings(), at_most(STEPS):
            warnings.simplefilter("ignore", lr.LlamarailWarning)
            action()

    assert count_calls(attempt) < CALLS_PER_STEP * STEPS


@pytest.mark.parametrize("size", [300, 10_000])
@pytest.mark.parametrize("name", GRAMMARS)
def test_reading(name, size):
    text = GRAMMARS[name](size)
    assert_bounded(lambda: lr.gbnf(text))


@pytest.mark.parametrize("size", [100, 600])
@pytest.mark.parametrize("name", [*GRAMMARS, *OTHERS])
def test_writing(name, size):
    constraint = OTHERS[name](size) if name in OTHERS else lr.gbnf(GRAMMARS[name](size))
    assert_bounded(constraint.to_gbnf)


def test_a_part_of_the_budget_can_run_out_alone():
    with bounded_work():
        before = steps_left()
        with pytest.raises(LimitError), at_most(100):
            spend(10**9)
        with at_most(100):
            spend(7)
        assert steps_left() == before - 107


def test_linear_work_is_counted_only_on_request():
    for counts_all in (False, True):
        with bounded_work(counts_all=counts_all):
            before = steps_left()
            charset.of("acegikmoqsuwy")
            assert (steps_left() < before) == counts_all
