"""Writes the normal form of a schema with only the keywords that Ollama enforces."""

import json
import re
from collections.abc import Callable, Iterable
from itertools import combinations
from math import ceil, floor
from typing import Any

from llamarail._export.gbnf.portability import MAX_REPEAT
from llamarail._export.ollama.patterns import Unsendable, spelled_pattern
from llamarail._grammar import nodes
from llamarail._grammar.graphs import postorder
from llamarail._grammar.nodes import NOTHING, Expr, Machine, Seq
from llamarail._schema import algebra
from llamarail._schema.compiler import CompiledSchema
from llamarail._schema.free_keys import FreeKeys
from llamarail._schema.objects import known_names
from llamarail._schema.quotes import is_quoted, kind_of
from llamarail._schema.scalars import least, step_of
from llamarail._schema.shapes import (
    ANY_ARRAY,
    ANY_OBJECT,
    ANY_STRING,
    ANYTHING,
    Array,
    Boolean,
    Number,
    Object,
    Schema,
    Shape,
    String,
)
from llamarail._schema.strings import sure_values
from llamarail._schema.writer import Writer

Json = dict[str, Any]
# Lists what a source gives for a scalar's grammar: all that a quoted one may be, or else more ways.
TextsFor = Callable[[Expr], Iterable[str]]

# Ollama writes at most 16 digits where there is no bound, and reads bounds as 64-bit integers.
_UNBOUNDED_INTEGER = 10**16
_MAX_INTEGER = 2**63 - 1
_MAX_LISTED_MULTIPLES = 200
_MAX_COUNTED_STATES = 3_000
_MAX_TUPLE_LENGTHS = 8
# Each optional key ahead of a required one doubles the branches: with the key, and without.
_MAX_EARLY_OPTIONAL_KEYS = 2
# Ollama puts the letters of declared keys into classes unescaped, to tell free keys from them.
_PLAIN_KEY = re.compile(r"\w+", re.ASCII)
# Ollama names rules after the outermost keys, so these could take the name of another rule.
_CLASHING_KEY = re.compile(r"^$|Type\d")
_SHORTEST = re.compile(r"-?(?=.{1,15}$)(?!0\.0000)(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
_ANY_VALUE = ["object", "array", "string", "number", "boolean", "null"]


class OllamaSchema:
    """`document` is the result, and `grammar_size` a generous guess at the GBNF made from it."""

    def __init__(self, compiled: CompiledSchema, texts_for: TextsFor) -> None:
        self._texts_for = texts_for
        self.unenforced: dict[str, None] = {}
        self.grammar_size = 0
        self._writer = Writer("compact", compiled.extra_keys, strict=False)
        self._names: dict[Schema, str] = {}
        self._undefined = [compiled.root]
        bodies = {}
        for schema in self._undefined:
            self._current = schema
            bodies[schema] = self._body(schema)
        root = bodies[compiled.root]
        if compiled.root in self._names or any(
            map(_CLASHING_KEY.search, root.get("properties", ()))
        ):
            # Beside a bare `$ref`, Ollama would not resolve the references inside `$defs`.
            root = {"anyOf": [self._reference(compiled.root)]}
        definitions = {name: bodies[schema] for schema, name in self._names.items()}
        self.document: Json = {**root, "$defs": definitions} if definitions else root
        self.grammar_size += 3 * len(json.dumps(self.document))

    def _value(self, schema: Schema) -> Json:
        """Small values stand in place. The others wait in `$defs`, so nothing here recurses."""
        if schema is ANYTHING or all(map(_is_small, schema.shapes)):
            return self._body(schema)
        return self._reference(schema)

    def _reference(self, schema: Schema) -> Json:
        if schema not in self._names:
            self._names[schema] = f"Type{len(self._names) + 1}"
            self._undefined += [schema] * (schema is not self._undefined[0])
        return {"$ref": f"#/$defs/{self._names[schema]}"}

    def _body(self, schema: Schema) -> Json:
        if schema is ANYTHING:  # Ollama reads the empty schema as any object.
            return {"type": list(_ANY_VALUE)}
        shapes = [shape for shape in schema.shapes if self._is_possible(_only(shape))]
        options = [option for shape in shapes for option in self._with_source(shape, schema)]
        # The source has nothing for an optional key, which is then only checked afterwards.
        return _any_of(
            options or [it for each in shapes for it in self._shape(each, schema.pointer)]
        )

    def _with_source(self, shape: Shape, schema: Schema) -> list[Json]:
        if not kind_of(shape):
            return self._shape(shape, schema.pointer)
        texts = self._texts_for(self._writer.option(shape, schema))
        # Ollama writes a number in the shortest way, so no other spelling can be listed.
        values = [json.loads(it) for it in texts if it.startswith('"') or _SHORTEST.fullmatch(it)]
        listed: list[Json] = [{"enum": list(dict.fromkeys(values))}] if values else []
        return listed if is_quoted(shape) else [*self._shape(shape, schema.pointer), *listed]

    def _is_possible(self, schema: Schema) -> bool:
        return self._writer.value(schema) is not NOTHING

    def _note_unenforced(self, what: str, pointer: str) -> None:
        self.unenforced[f"{what} at {pointer}"] = None

    def _shape(self, shape: Shape, pointer: str) -> list[Json]:
        self.grammar_size += 100
        if isinstance(shape, String | Array | Object):
            self.unenforced.update(dict.fromkeys(map(str, shape.unenforced)))
        match shape:
            case Object():
                return self._object(shape, pointer)
            case Array():
                return self._array(shape, pointer)
            case String():
                return [self._string(shape, pointer)]
            case Number():
                return [self._number(shape, pointer)]
            case Boolean():
                return [
                    {"type": "boolean"} if len(shape.values) == 2 else {"const": shape.values[0]}
                ]
        return [{"type": "null"}]

    def _number(self, shape: Number, pointer: str) -> Json:
        if shape.values is not None:
            return {"enum": [int(v) if shape.integer or v == int(v) else v for v in shape.values]}
        step = step_of(shape)
        if not step or step.denominator != 1:
            if shape.low or shape.high:
                self._note_unenforced("the bounds of the number", pointer)
            if step or shape.not_multiple_of:
                self._note_unenforced("multipleOf", pointer)
            return {"type": "number"}
        bounds = {}
        if low := shape.low:
            bounds["minimum"] = floor(low.value) + 1 if low.exclusive else ceil(low.value)
        if high := shape.high:
            bounds["maximum"] = ceil(high.value) - 1 if high.exclusive else floor(high.value)
        if step != 1 or shape.not_multiple_of:
            if low and high and high.value - low.value < step * _MAX_LISTED_MULTIPLES:
                first = bounds["minimum"] + -bounds["minimum"] % int(step)
                multiples = range(first, bounds["maximum"] + 1, int(step))
                return {"enum": [n for n in multiples if all(n % d for d in shape.not_multiple_of)]}
            self._note_unenforced("multipleOf", pointer)
        lowered: Json = {"type": "integer"}
        for keyword, bound in bounds.items():
            sign = -1 if keyword == "minimum" else 1
            # The cap on digits stands in for a far bound, unless the other one lies past it too.
            nearest = min(sign * it for it in bounds.values()) if len(bounds) > 1 else 0
            if nearest < _UNBOUNDED_INTEGER <= sign * bound:
                continue
            if abs(bound) < _MAX_INTEGER:
                lowered[keyword] = bound
                self.grammar_size += 100 * len(str(bound))
            else:
                self._note_unenforced(keyword, pointer)
        return lowered

    def _string(self, shape: String, pointer: str) -> Json:
        if shape.is_quote:
            self._note_unenforced("x-quote", pointer)
            shape = shape._replace(is_quote=False, min=max(shape.min, 1))
        if shape.values is not None:
            return {"enum": list(filter(nodes.is_encodable, sure_values(shape)))}
        if shape.excluded:
            self._note_unenforced("the excluded strings", pointer)
            shape = shape._replace(excluded=())
        has_language = bool(shape.matching or shape.avoiding)
        if has_language or max(shape.min, shape.max or 0) > MAX_REPEAT:
            if pattern := self._pattern(shape):
                return {"type": "string", "pattern": pattern}
            is_bounded = shape.min or shape.max is not None
            if is_bounded and (pattern := self._pattern(shape._replace(min=0, max=None))):
                self._note_unenforced("the length of the string", pointer)
                return {"type": "string", "pattern": pattern}
            self._note_unenforced("the pattern or format", pointer)
        return {"type": "string", **self._counts(shape, "Length", pointer)}

    def _pattern(self, shape: String) -> str | None:
        written = self._writer.strings.after_quote(shape)
        inside = nodes.seq(*written.parts[:-1]) if isinstance(written, Seq) else nodes.EMPTY
        has_long_count = any(map(_is_long_count, nodes.descendants(inside)))
        try:
            return None if has_long_count else spelled_pattern(inside)
        except Unsendable:
            return None

    def _counts(self, shape: String | Array, unit: str, pointer: str) -> Json:
        counts = {}
        for keyword, count in ((f"min{unit}", shape.min or None), (f"max{unit}", shape.max)):
            if count is not None and count > MAX_REPEAT:
                self._note_unenforced(keyword, pointer)
            elif count is not None:
                counts[keyword] = count
        return counts

    def _array(self, shape: Array, pointer: str) -> list[Json]:
        if shape == ANY_ARRAY:
            return [{"type": "array"}]
        if shape.contains:
            self._note_unenforced("contains", pointer)
        if shape.unique and (shape.max is None or shape.max > 1):
            self._note_unenforced("uniqueItems", shape.unique)
        if not shape.prefix and self._is_possible(shape.rest):
            items = self._value(shape.rest)
            return [{"type": "array", "items": items, **self._counts(shape, "Items", pointer)}]
        # Ollama writes every one of `prefixItems` and no more, so each length is a branch.
        longest = least(shape.max, max(len(shape.prefix), min(shape.min, MAX_REPEAT))) or 0
        longest = next((i for i in range(longest) if not self._is_possible(shape.item(i))), longest)
        if shape.min > longest:
            self._note_unenforced("minItems", pointer)
        return [
            {"type": "array", "prefixItems": [self._value(shape.item(i)) for i in range(length)]}
            for length in range(min(shape.min, longest), longest + 1)[-_MAX_TUPLE_LENGTHS:]
        ]

    def _object(self, shape: Object, pointer: str) -> list[Json]:
        if shape == ANY_OBJECT:
            return [{"type": "object"}]
        avoiding = [other for other in shape.avoiding if not algebra.are_disjoint(shape, other)]
        if avoiding:
            self._note_unenforced("not, oneOf, if or dependencies on the object", pointer)
        is_open = self._writer.extra_keys or shape.declared is None
        names, known = known_names(shape._replace(avoiding=tuple(avoiding)), is_open)
        values = {name: algebra.value_at(shape, name) for name in filter(nodes.is_encodable, names)}
        free = self._free_values(
            FreeKeys(self._writer, shape, known, is_open), known, values, pointer
        )
        values = {name: value for name, value in values.items() if self._is_possible(value)}
        if shape.min > len(shape.required):
            self._note_unenforced("minProperties", pointer)
        if shape.max is not None and (free or shape.max < len(values)):
            self._note_unenforced("maxProperties", pointer)
        branches = []
        for keys, required in self._key_sets(values, set(shape.required)):
            self.grammar_size += sum(150 + (100 if free else 8) * len(key.encode()) for key in keys)
            branches.append(
                {
                    "type": "object",
                    "properties": {key: self._value(values[key]) for key in keys},
                    "required": [key for key in keys if key in required],
                    "additionalProperties": free,
                }
            )
        return branches

    def _free_values(
        self, free_keys: FreeKeys, known: dict[str, None], values: dict[str, Schema], pointer: str
    ) -> Json | bool:
        """`additionalProperties`. Free keys that can be listed are added to `values` instead."""
        regions = [region for region in free_keys.regions if self._is_possible(region.value)]
        unlisted = []
        for region in regions:
            keys = [key for key in region.keys if isinstance(key, String)]
            if any(key.values is None for key in keys):
                unlisted.append(region)
            else:
                listed = (name for key in keys for name in sure_values(key) if name not in known)
                values.update(dict.fromkeys(listed, region.value))
        is_exact = [region.keys for region in regions] == [(ANY_STRING,)]
        is_exact = is_exact and all(
            name in values and self._is_possible(values[name]) for name in known
        )
        if not unlisted or (values and not (is_exact and all(map(_PLAIN_KEY.fullmatch, values)))):
            return False
        if not is_exact:
            self._note_unenforced("the rules for keys (propertyNames, patternProperties)", pointer)
        return _any_of([self._value(region.value) for region in unlisted])

    def _key_sets(
        self, values: dict[str, Schema], required: set[str]
    ) -> list[tuple[list[str], set[str]]]:
        """The keys of each branch of an object, and those of them that it requires.

        Ollama puts required keys first. To keep the declared order, a branch either requires an
        optional key that comes ahead of a required one, or leaves it out.
        """
        last = max((index for index, key in enumerate(values) if key in required), default=0)
        early = [key for key in list(values)[:last] if key not in required]
        if not early:
            return [(list(values), required)]
        recursive = [key for key in values if self._current in postorder([values[key]], _inner)]
        if len(early) <= _MAX_EARLY_OPTIONAL_KEYS and not recursive:
            absences = [set(keys) for n in range(len(early) + 1) for keys in combinations(early, n)]
        else:
            absences = [{key for key in early if key in recursive and not _can_stop(values[key])}]
        return [
            ([key for key in values if key not in absent], {*required, *early})
            for absent in absences
        ]


def _only(shape: Shape) -> Schema:
    return Schema(lambda: (shape,))


def _any_of(options: list[Json]) -> Json:
    return options[0] if len(options) == 1 else {"anyOf": options}


def _is_small(shape: Shape) -> bool:
    if isinstance(shape, String):
        return not (shape.matching or shape.avoiding) and len(shape.values or ()) < 20
    return not isinstance(shape, Array | Object)


def _is_long_count(node: Expr) -> bool:
    """Whether folding the count into an automaton's states is plainly too much for a pattern."""
    return (
        isinstance(node, Machine) and len(node.edges) * (node.max or node.min) > _MAX_COUNTED_STATES
    )


def _inner(schema: Schema) -> list[Schema]:
    found: list[Schema] = []
    for shape in schema.shapes:
        if isinstance(shape, Array):
            found += [*shape.prefix, shape.rest]
        elif isinstance(shape, Object):
            found += [*shape.properties.values(), *(rule.value for rule in shape.rules)]
    return found


def _can_stop(schema: Schema) -> bool:
    """Whether it has a value with no other inside, so that requiring it cannot recurse for ever."""
    return any(
        not isinstance(shape, Array | Object) or (isinstance(shape, Array) and not shape.min)
        for shape in schema.shapes
    )
