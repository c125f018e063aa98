"""Lists the plain objects that together make up one that avoids others.

Keys in any order need an object that is only values and required keys. To avoid
`{"required": ["a"], "properties": {"b": {"const": 1}}}` is to be one of two such objects: one with
no `a`, or one that requires a `b` other than 1.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from llamarail._grammar.limits import spend
from llamarail._schema.algebra import both, is_empty, opposite, value_at
from llamarail._schema.shapes import ANYTHING, NEVER, Object, Schema

# Past this, the remaining ways to avoid an object are written in the declared order only.
MAX_CASES = 16


class Case(NamedTuple):
    values: dict[str, Schema]
    required: frozenset[str]


def plain_cases(shape: Object, names: list[str]) -> list[Case]:
    """`names` are the known keys that may be written."""
    cases = [Case({name: value_at(shape, name) for name in names}, frozenset(shape.required))]
    for avoided in shape.avoiding:
        cases = list(islice((way for case in cases for way in _breaking(case, avoided)), MAX_CASES))
    return cases


def _breaking(case: Case, avoided: Object) -> Iterable[Case]:
    spend(5 + len(case.values))
    is_broken = any(case.values.get(name, NEVER) is NEVER for name in avoided.required) or any(
        is_empty(both(value, value_at(avoided, name)))
        for name, value in case.values.items()
        if name in case.required
    )
    return [case] if is_broken else _ways_to_break(case, avoided)


def _ways_to_break(case: Case, avoided: Object) -> Iterator[Case]:
    for name in avoided.required:
        if name not in case.required:
            yield Case(case.values | {name: NEVER}, case.required)
    for name, value in case.values.items():
        tolerated = value_at(avoided, name)
        if tolerated is not ANYTHING and not is_empty(refused := both(value, opposite(tolerated))):
            yield Case(case.values | {name: refused}, case.required | {name})
