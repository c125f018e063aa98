"""Divides a type into the parts that are read separately.

In `{"tenant": "Ada", "terms": {"rent": 900, "fees": [5, 8]}}` the fields `tenant` and `terms.rent`
each come from their best passages, and the list `terms.fees` from all of them. An object inside
another is opened only if it holds a list, so an address stays whole.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, Literal

from llamarail._compiled import Compiled
from llamarail._frontends.schema import json_constraint, read_value
from llamarail._schema.algebra import value_at
from llamarail._schema.compiler import compile_shapes
from llamarail._schema.instances import may_be, pointer_to
from llamarail._schema.outline import restricted
from llamarail._schema.quotes import kind_of
from llamarail._schema.shapes import (
    EVERY_SHAPE,
    NEVER,
    Array,
    Boolean,
    Form,
    Null,
    Number,
    Object,
    Schema,
    Shape,
    String,
    without_null,
)
from llamarail._schema.writer import Writer

Keys = tuple[str, ...]
# Whether an answer may be empty, must not be, or may be and has at most `FEW_ITEMS` in a list.
Demand = Literal["any", "something", "few"]

FEW_ITEMS = 12
# A recursive type has lists without end.
_DEEPEST = 4
_SHAPES = {str: String, int: Number, float: Number, bool: Boolean, type(None): Null}


@dataclass(frozen=True)
class Part:
    keys: Keys
    shapes: Form = field(compare=False)
    # Whether its key may be left out.
    is_optional: bool = field(default=False, compare=False)
    # Set for an object that is opened.
    members: tuple["Part", ...] = field(default=(), compare=False)
    # Tells apart the parts that the branches of a union have at the same keys.
    branches: tuple[int, ...] = ()

    @cached_property
    def pointer(self) -> str:
        return pointer_to(self.keys)

    @cached_property
    def filled(self) -> Form:
        """Its shapes but null."""
        return without_null(self.shapes)

    @property
    def may_be_null(self) -> bool:
        return len(self.filled) < len(self.shapes)

    @cached_property
    def collection(self) -> Array | Object | None:
        """Set for a list or a map."""
        match self.filled:
            case [Array() | Object() as shape] if _is_collection(shape):
                return shape
        return None

    @property
    def lists_quotes(self) -> bool:
        return isinstance(self.collection, Array) and all(
            isinstance(it, String) and it.is_quote and not kind_of(it)
            for it in self.collection.rest.shapes
        )

    @property
    def first_demand(self) -> Demand:
        """Unbounded, Granite 350M repeated a name without end in 40 of 100 passages. Short items
        cost little to write again, so they are first asked for under a bound."""
        if not isinstance(self.collection, Array):
            return "any"
        return "any" if {Array, Object} & set(map(type, self.collection.rest.shapes)) else "few"

    @property
    def hides_a_list(self) -> bool:
        """Whether it is a tuple with a list in it."""
        items = (item for it in self.filled if isinstance(it, Array) for item in it.prefix)
        return any(_holds_collection(item.shapes, len(self.keys)) for item in items)

    @property
    def hides_a_map(self) -> bool:
        """Whether it, or a member, is an opened object that asks for keys beside its own."""
        rules = (rule for it in self.filled if isinstance(it, Object) for rule in it.rules)
        values = (it.value.shapes for it in rules if it.is_requested)
        asks = any(shapes and not _may_be_anything(shapes) for shapes in values)
        return bool(self.members) and (asks or any(it.hides_a_map for it in self.members))

    @property
    def is_undecided(self) -> bool:
        """Whether it is a union with a list in it, to be gathered once its branch is known."""
        return len(self.filled) > 1 and _holds_collection(self.filled, len(self.keys))

    def entry(self, key: str) -> "Part":
        """The value under a key of a map."""
        assert isinstance(self.collection, Object)
        return Part((*self.keys, key), value_at(self.collection, key).shapes)

    def leaves(self) -> Iterator["Part"]:
        if not self.members:
            yield self
        for member in self.members:
            yield from member.leaves()

    def branch_of(self, data: Any) -> int | None:
        """Which of a union's `filled` shapes a list or an object has."""
        fitting = (at for at, shape in enumerate(self.filled) if _may_have(data, shape))
        return next(fitting, None) if isinstance(data, list | dict) else None


def divided(constraint: Compiled[Any], branches: Mapping[Keys, int] = {}) -> Part:
    """`branches` has the one that was chosen of each union. What is not JSON is one field."""
    if not (constraint.schema and constraint.document) or constraint.composition:
        return Part((), ())
    return _divided(Part((), constraint.schema.root.shapes), branches, ())


def _divided(part: Part, branches: Mapping[Keys, int], outer: Form) -> Part:
    if (number := branches.get(part.keys)) is not None:
        part = replace(part, shapes=(part.filled[number],), branches=(*part.branches, number))
    match part.filled:
        case [Object() as shape] if shape.declared and shape not in outer:
            # Such limits tie the keys together.
            is_tied = shape.avoiding or shape.min > len(shape.required) or shape.max is not None
            if _holds_collection(part.filled, len(part.keys)) or not (part.keys or is_tied):
                members = (
                    Part((*part.keys, key), shapes, key not in shape.required, (), part.branches)
                    for key, shapes in _members_of(shape)
                )
                inner = (_divided(it, branches, (*outer, shape)) for it in members)
                return replace(part, members=tuple(inner))
    return part


def _may_have(data: Any, shape: Shape) -> bool:
    match data, shape:
        case list(), Array():
            items = ((item, shape.item(at).shapes) for at, item in enumerate(data))
            return all(any(_may_have(item, it) for it in shapes) for item, shapes in items)
        case dict(), Object():
            return may_be(shape, data)
    return type(shape) is _SHAPES.get(type(data))


def _members_of(shape: Object) -> Iterator[tuple[str, Form]]:
    for key in shape.names:
        if shapes := value_at(shape, key).shapes:
            yield key, shapes


def _is_collection(shape: Shape) -> bool:
    if isinstance(shape, Object):
        return not (shape.declared or shape.required) and any(it.is_requested for it in shape.rules)
    return isinstance(shape, Array) and not shape.prefix and shape.rest is not NEVER


def _may_be_anything(shapes: Form) -> bool:
    return len({type(shape) for shape in shapes}) == len(EVERY_SHAPE)


def _holds_collection(shapes: Form, depth: int) -> bool:
    # A value that may be anything has a list among its shapes, but nobody asked for one.
    if depth > _DEEPEST or _may_be_anything(shapes):
        return False
    return any(map(_is_collection, shapes)) or any(
        _holds_collection(member, depth + 1)
        for shape in shapes
        if isinstance(shape, Object)
        for _, member in _members_of(shape)
    )


def data_at(data: Any, keys: Keys) -> Any:
    """None if a key is absent."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def answer_with(values: Mapping[Part, Any]) -> Any:
    """The answer that has only these parts, each under its own keys."""
    holder: dict[str, Any] = {}
    for part, value in values.items():
        *outer, last = ("", *part.keys)
        parent = holder
        for key in outer:
            parent = parent.setdefault(key, {})
        parent[last] = value
    return holder[""]


def asking_for(parts: Sequence[Part], demand: Demand, whole: Compiled[Any]) -> Compiled[Any]:
    """The constraint of an answer with only these parts, each under its own keys."""
    schema, document = whole.schema, whole.document
    if not (schema and document and parts[0].shapes):
        return whole
    writer = Writer(schema.whitespace, schema.extra_keys, strict=False)
    # Relaxed keywords and validators wait for the whole value.
    compiled = replace(compile_shapes(_schema_of(parts, demand, 0), writer), relaxed=())
    nullable = [it.keys for it in parts if demand != "something" and not it.collection]
    shown = cache(lambda: restricted(document(), [it.keys for it in parts], nullable))
    rebuild = partial(asking_for, parts, demand, whole)
    asked = json_constraint(compiled, shown, lambda it: read_value(shown(), compiled, it), rebuild)
    return replace(asked, locale=whole.locale)


def _schema_of(parts: Sequence[Part], demand: Demand, depth: int) -> Schema:
    if len(parts[0].keys) == depth:
        return Schema(partial(_shapes_of, parts[0], demand))
    keys = dict.fromkeys(part.keys[depth] for part in parts)
    members = {
        key: _schema_of([it for it in parts if it.keys[depth] == key], demand, depth + 1)
        for key in keys
    }
    return Schema(lambda: (Object(members, keys, keys, max=len(keys)),))


def _shapes_of(part: Part, demand: Demand) -> Form:
    """A list's bounds are for the whole document, so one passage may have any number of items."""
    if (shape := part.collection) is None:
        return part.filled if demand == "something" else (*part.filled, Null())
    if demand == "something":
        return (shape._replace(min=max(shape.min, 1)),)
    most = FEW_ITEMS if demand == "few" else None
    if isinstance(shape, Object):
        return (shape._replace(min=0, max=most),)
    # Barred from repeating "Terry", a model writes "Terry said". So repeats are dropped afterwards.
    return (Array(rest=shape.rest, max=most),)
