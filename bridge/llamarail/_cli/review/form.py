"""What the review page must know of a constraint, so that it saves only labels that fit."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from llamarail._compiled import Compiled
from llamarail._errors import ConstraintError
from llamarail._grammar.limits import bounded_work
from llamarail._schema.algebra import value_at
from llamarail._schema.languages import Language
from llamarail._schema.quotes import ANY_KIND, is_quoted, kind_of
from llamarail._schema.shapes import (
    Array,
    Boolean,
    Form,
    Number,
    Object,
    String,
    without_null,
)

Field = dict[str, Any]

# Below this depth, which a recursive type reaches, a value is edited as JSON.
_DEEPEST = 5
_MOST_STATES = 2000


def form_of(constraint: Compiled[Any]) -> Field:
    """A tree of fields. Each has a `type`: label, text, number, list, object or json."""
    definition = constraint
    if definition.schema:
        return _field(definition.schema.root.shapes, 0)
    if definition.options:
        return _field((String(values=definition.options),), 0)
    is_plain = not (constraint.needs_source or constraint.tokens)
    return _text(String(matching=(Language("pattern", definition.grammar),) * is_plain))


def kinds_in(field: Field) -> Iterator[str]:
    """The kinds of value, such as dates, that a selected text may have to be read as."""
    yield from filter(None, [field.get("kind")])
    members = chain(field.get("members", ()), *field.get("branches", {}).values())
    for inner in (field.get("item"), *(it for _, it in members)):
        yield from kinds_in(inner) if inner else ()


def _field(shapes: Form, depth: int) -> Field:
    filled = without_null(shapes)
    return _filled(filled, depth) | {"nullable": len(filled) < len(shapes)}


def _filled(shapes: Form, depth: int) -> Field:
    listed = [it.values for it in shapes if isinstance(it, Boolean | Number | String) and it.values]
    if len(listed) == len(shapes):
        labels = (json.dumps(label, ensure_ascii=False) for each in listed for label in each)
        return {"type": "label", "labels": list(dict.fromkeys(labels))}
    objects = [it for it in shapes if isinstance(it, Object) and it.declared]
    if len(objects) == len(shapes) and depth < _DEEPEST:
        return _object([_members(it, depth) for it in objects])
    match sorted(shapes, key=lambda shape: isinstance(shape, String)):
        case [Array(prefix=()) as array] if depth < _DEEPEST:
            item = _field(array.rest.shapes, depth + 1)
            bounds = {"min": array.min, "max": array.max, "unique": bool(array.unique)}
            return {"type": "list", "item": item, **bounds}
        case [String() as text]:
            return _text(text)
        # A `Decimal` is a number or a string.
        case [Number() as number, *others] if all(kind_of(it) == "number" for it in others):
            return _number(number, is_exact=len(others) == 0)
    return {"type": "json"}


def _members(shape: Object, depth: int) -> dict[str, Field]:
    return {
        key: _field(value_at(shape, key).shapes, depth + 1)
        | {"optional": key not in shape.required}
        for key in shape.names
    }


def _object(branches: list[dict[str, Field]]) -> Field:
    """A union needs a `tag`: a key whose label tells which branch's members to show."""
    if len(branches) == 1:
        return {"type": "object", "members": list(branches[0].items())}
    for tag, field in branches[0].items():
        each = [it.get(tag, {}).get("labels", ()) for it in branches]
        if all(each) and len(labels := [*chain(*each)]) == len(set(labels)):
            choice = {tag: field | {"labels": labels, "optional": False}}
            shown = [list((it | choice).items()) for it in branches]
            by_label = {
                label: members for own, members in zip(each, shown, strict=True) for label in own
            }
            return {
                "type": "object",
                "members": list(choice.items()),
                "tag": tag,
                "branches": by_label,
            }
    return {"type": "json"}


def _text(shape: String) -> Field:
    field = {"type": "text", "quoted": is_quoted(shape), "min": shape.min, "max": shape.max}
    kind = kind_of(shape)
    return field | {
        "kind": "" if kind == ANY_KIND else kind,
        "formats": [it for language in shape.matching for it in _automaton(language)],
    }


def _number(shape: Number, *, is_exact: bool) -> Field:
    low, high = (it and [float(it.value), it.exclusive] for it in (shape.low, shape.high))
    bounds = {"low": low, "high": high, "integer": shape.integer} if is_exact else {}
    return {"type": "number", "kind": "number", "quoted": shape.is_quote} | bounds


def _automaton(language: Language) -> Iterator[Field]:
    """Its DFA, if that is small, since a browser's regexes differ from Python's."""
    with suppress(ConstraintError), bounded_work():
        if len((dfa := language.dfa).rows) <= _MOST_STATES:
            tables = {"classes": dfa.classes, "rows": dfa.rows, "finals": list(dfa.finals)}
            yield {"name": language.name} | tables
