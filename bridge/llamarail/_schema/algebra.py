"""Intersection, negation and difference of schemas. Every combinator is built from these.

Operand                        Intersection   Negation or difference
`Schema`, evaluated lazily     `both`         `opposite`
`Form`, a union of shapes      `intersect`    `subtract`
`Shape`, of one JSON type      `meet`         `_minus`
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import MAX_COUNT, LimitError, spend
from llamarail._schema import scalars
from llamarail._schema.scalars import least
from llamarail._schema.shapes import (
    ANYTHING,
    EVERY_SHAPE,
    NEVER,
    Array,
    Boolean,
    Contains,
    CycleError,
    Form,
    Null,
    Number,
    Object,
    Schema,
    Shape,
    String,
    Unenforced,
)

MAX_SHAPES = 2000
# How many levels of nesting are searched for a proof that a shape is empty.
_PROOF_DEPTH = 3
_UNLIMITED = {type(shape): shape for shape in EVERY_SHAPE}


def both(a: Schema, b: Schema) -> Schema:
    """The intersection. The same terms give the same object, so recursive schemas stay finite."""
    if a is ANYTHING or b is NEVER or a is b:
        return b
    if b is ANYTHING or a is NEVER:
        return a
    terms = tuple(dict.fromkeys((a.terms or (a,)) + (b.terms or (b,))))
    spend(2 + len(terms))
    if a.negation is b or any(term.negation in terms for term in terms):
        return NEVER
    first = terms[0]
    if first.conjunctions is None:
        first.conjunctions = {}
    if terms not in first.conjunctions:
        conjunction = Schema(lambda: _intersect_terms(terms), first.name, first.pointer)
        conjunction.terms = terms
        first.conjunctions[terms] = conjunction
    return first.conjunctions[terms]


def _intersect_terms(terms: tuple[Schema, ...]) -> Form:
    form = EVERY_SHAPE
    for term in terms:
        form = (
            subtract(form, term.negation.shapes)
            if term.is_complement and term.negation
            else intersect(form, term.shapes)
        )
    return form


def opposite(schema: Schema) -> Schema:
    if schema.negation is None:
        schema.negation = Schema(
            lambda: subtract(EVERY_SHAPE, schema.shapes), f"not-{schema.name}", schema.pointer
        )
        schema.negation.negation, schema.negation.is_complement = schema, True
    return schema.negation


def intersect(left: Form, right: Form) -> Form:
    if left is EVERY_SHAPE or right is EVERY_SHAPE:
        return right if left is EVERY_SHAPE else left
    if len(left) == len(right) == 1:
        shape = meet(left[0], right[0]) if type(left[0]) is type(right[0]) else None
        return () if shape is None else (shape,)
    spend(len(left) * len(right) // 4)
    met = (meet(a, b) for a in left for b in right if type(a) is type(b))
    return union(shape for shape in met if shape is not None and not _is_empty_shape(shape))


def subtract(left: Form, right: Form) -> Form:
    for removed in right:
        left = union(piece for shape in left for piece in _minus(shape, removed))
    return left


def union(shapes: Iterable[Shape]) -> Form:
    """The shapes, each once, with those that only list values merged into one of each kind."""
    found: dict[object, Shape] = {}
    listed: dict[object, list[Any]] = {}
    for shape in shapes:
        key: object = id(shape)
        if type(shape) is Number and shape.values:
            key = (Number, shape.integer, shape.is_quote)
            listed.setdefault(key, []).extend(shape.values)
        elif type(shape) is String and shape.values and shape == String(values=shape.values):
            key = String
            listed.setdefault(key, []).extend(shape.values)
        found[key] = shape
        if len(found) > MAX_SHAPES:
            raise LimitError.past(MAX_SHAPES, "alternatives for one value")
    for key, values in listed.items():
        spend(len(values) // 2)
        found[key] = cast(Any, found[key])._replace(values=tuple(dict.fromkeys(values)))
    spend(1 + len(found) // 2)
    return tuple(found.values())


def undeclared(form: Form) -> Form:
    """The same values, with no properties marked to be written. It suits the condition of `if`."""
    return tuple(
        shape._replace(declared=None) if type(shape) is Object else shape for shape in form
    )


def meet(a: Shape, b: Shape) -> Shape | None:
    """The intersection of two shapes of one type, or None if it is plainly empty."""
    unlimited = _UNLIMITED[type(a)]
    if a is unlimited or b is unlimited or a is b:
        return b if a is unlimited else a
    spend(5)
    return _MEET[type(a)](a, b)


def value_at(shape: Object, name: str) -> Schema:
    """What the value under a key must be."""
    if name in shape.properties:
        return shape.properties[name]
    value = ANYTHING
    for rule in shape.rules:
        if rule.value is not ANYTHING and _holds_key(rule.keys, name):
            value = both(value, rule.value)
    return value


def shapes_at(form: Iterable[Shape], name: str) -> Form:
    """What the value under a key may be, in any of the objects of a union."""
    objects = (shape for shape in form if isinstance(shape, Object))
    return tuple(shape for it in objects for shape in value_at(it, name).shapes)


def _holds_key(keys: Schema, name: str) -> bool:
    if keys is ANYTHING:
        return True
    verdicts = {scalars.holds_string(shape, name) for shape in keys.shapes if type(shape) is String}
    if True not in verdicts and None in verdicts:
        raise ConstraintError(
            f"cannot tell whether the key {name!r} satisfies the keywords at {keys.pointer}; "
            "describe the keys with a supported pattern"
        )
    return True in verdicts


def is_empty(schema: Schema, depth: int = _PROOF_DEPTH) -> bool:
    """Whether a schema provably holds no value."""
    if schema is NEVER or schema is ANYTHING or depth == 0:
        return schema is NEVER
    spend(1)
    try:
        return all(_is_empty_shape(shape, depth - 1) for shape in schema.shapes)
    except CycleError:
        return False


def are_disjoint(a: Shape, b: Shape) -> bool:
    """Whether two shapes of one type provably share no value."""
    if type(a) is Object and type(b) is Object:
        names = dict.fromkeys([*a.required, *b.required])
        spend(2 + len(names))
        values = [both(value_at(a, name), value_at(b, name)) for name in names]
        return NEVER in values or any(map(is_empty, values))
    met = meet(a, b)
    return met is None or _is_empty_shape(met)


def _is_empty_shape(shape: Shape, depth: int = _PROOF_DEPTH) -> bool:
    if type(shape) is Object:
        return any(is_empty(value_at(shape, name), depth) for name in shape.required)
    if type(shape) is Array:
        needed = range(min(shape.min, len(shape.prefix) + 1))
        return any(is_empty(shape.item(index), depth) for index in needed) or any(
            all(is_empty(both(item, wanted.schema), depth) for item in (*shape.prefix, shape.rest))
            for wanted in shape.contains
            if wanted.min
        )
    return False


def _minus(shape: Shape, removed: Shape) -> Iterator[Shape]:
    """Shapes whose union holds the values of `shape` that are not in `removed`."""
    if type(shape) is not type(removed) or are_disjoint(shape, removed):
        yield shape
    elif shape is not removed or getattr(shape, "unenforced", False):
        for outside in _NEGATE[type(removed)](removed):
            if (piece := meet(shape, outside)) is not None and not _is_empty_shape(piece):
                yield piece


def _meet_booleans(a: Boolean, b: Boolean) -> Boolean | None:
    shared = tuple(value for value in a.values if value in b.values)
    return Boolean(shared) if shared else None


def _negate_boolean(shape: Boolean) -> Iterator[Boolean]:
    return (Boolean((value,)) for value in (True, False) if value not in shape.values)


def _meet_arrays(a: Array, b: Array) -> Array | None:
    low, high = max(a.min, b.min), least(a.max, b.max)
    if high is not None and low > high:
        return None
    prefix = tuple(both(a.item(i), b.item(i)) for i in range(max(len(a.prefix), len(b.prefix))))
    contains = tuple(dict.fromkeys(a.contains + b.contains))
    rest, unique = both(a.rest, b.rest), a.unique or b.unique
    unenforced = a.unenforced + b.unenforced
    return Array(prefix, rest, low, high, contains, unique, unenforced, a.is_set or b.is_set)


def _negate_array(shape: Array) -> Iterator[Array]:
    if shape.min:
        yield Array(max=shape.min - 1)
    if shape.max is not None and shape.max < MAX_COUNT:
        yield Array(min=shape.max + 1)
    for index, item in enumerate(shape.prefix):
        if item is not ANYTHING:
            spend(index)
            yield Array((*[ANYTHING] * index, opposite(item)), min=index + 1)
    if shape.rest is NEVER:
        yield Array(min=len(shape.prefix) + 1)
    elif shape.rest is not ANYTHING:
        yield Array(contains=(Contains(opposite(shape.rest), start=len(shape.prefix)),))
    for wanted in shape.contains:
        if wanted.min == 1:
            yield Array((ANYTHING,) * wanted.start, opposite(wanted.schema))
        elif wanted.min:
            yield Array(contains=(wanted._replace(min=0, max=wanted.min - 1),))
        if wanted.max is not None:
            yield Array(contains=(wanted._replace(min=wanted.max + 1, max=None),))
    if shape.unique:
        yield Array(
            min=2, unenforced=(Unenforced("uniqueItems", shape.unique, "it cannot be negated"),)
        )
    if shape.unenforced:
        yield Array(unenforced=shape.unenforced)


def _meet_objects(a: Object, b: Object) -> Object | None:
    required = dict.fromkeys([*a.required, *b.required])
    low, high = max(a.min, b.min), least(a.max, b.max)
    if high is not None and max(low, len(required)) > high:
        return None
    spend(len(a.properties) + len(b.properties) + (len(a.avoiding) + len(b.avoiding)) // 8)
    properties = {
        name: both(value_at(a, name), value_at(b, name))
        for name in {**a.properties, **b.properties}
    }
    if any(properties.get(name) is NEVER for name in required):
        return None
    declared = (
        a.declared if b.declared is None else dict.fromkeys([*(a.declared or ()), *b.declared])
    )
    rules = tuple(dict.fromkeys(a.rules + b.rules))
    return Object(
        properties,
        declared,
        required,
        rules,
        low,
        high,
        a.avoiding + b.avoiding,
        a.unenforced + b.unenforced,
    )


def _negate_object(shape: Object) -> Iterator[Object]:
    """All the ways to break the members are one `avoiding` shape.

    As shapes of their own, they would multiply across the branches of `oneOf`.
    """
    if shape.min:
        yield Object(max=shape.min - 1)
    if shape.max is not None:
        yield Object(min=shape.max + 1)
    if shape.properties or shape.required or shape.rules:
        rules = tuple(rule._replace(is_requested=False) for rule in shape.rules)
        yield Object(avoiding=(Object(shape.properties, required=shape.required, rules=rules),))
    yield from shape.avoiding
    if shape.unenforced:
        yield Object(unenforced=shape.unenforced)


_MEET: dict[type, Callable[[Any, Any], Shape | None]] = {
    Null: lambda a, b: a,
    Boolean: _meet_booleans,
    Number: scalars.meet_numbers,
    String: scalars.meet_strings,
    Array: _meet_arrays,
    Object: _meet_objects,
}
_NEGATE: dict[type, Callable[[Any], Iterable[Shape]]] = {
    Null: lambda shape: (),
    Boolean: _negate_boolean,
    Number: scalars.negate_number,
    String: scalars.negate_string,
    Array: _negate_array,
    Object: _negate_object,
}
