"""Gives quotes back their offsets. Pydantic's check of a pattern returns a plain `str`."""

from collections import deque
from functools import reduce
from typing import Any

from llamarail._pydantic.sites import Core, choices_of
from llamarail._quote import Quote, current_supply, locate


def restore_quotes(value: Any, root: Core) -> Any:
    """A validated value, with a `Quote` for each span where its core schema has one."""
    if (supply := current_supply.get()) is None:
        return value
    misplaced = supply.restart()
    # A union's value is visited once for each branch. Holding the quotes keeps their ids apart.
    restored: dict[int, Any] = {}

    def restore(value: Any) -> Any:
        if type(value) not in (str, Quote) or id(value) in restored:
            return value
        quote = supply.take(value)
        if quote is not None and (type(value) is str or value in misplaced):
            value = quote
        return restored.setdefault(id(value), value)

    definitions = {each["ref"]: each for each in root.get("definitions", ())}

    def visit(value: Any, schema: Core) -> Any:
        match schema:
            case {"function": {"function": function}} if function is locate:
                return restore(value)
            case {"schema_ref": reference}:
                return visit(value, definitions.get(reference, {}))
            case {"steps": [first, *_]} | {"json_schema": first} | {"lax_schema": first}:
                return visit(value, first)
            case {"choices": _}:
                return reduce(visit, choices_of(schema), value)
            case {"type": "model" | "dataclass"} if not isinstance(value, schema["cls"]):
                pass
            case {"root_model": True}:
                vars(value)["root"] = visit(value.root, schema["schema"])
            case {"type": "model-fields" | "typed-dict", "fields": fields}:
                members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
                for name in fields.keys() & members.keys():
                    members[name] = visit(members[name], fields[name])
            case {"type": "dataclass-args", "fields": fields}:
                for field in fields:
                    if hasattr(value, name := field["name"]) and not field.get("init_only"):
                        object.__setattr__(value, name, visit(getattr(value, name), field))
            case {"items_schema": list(items)} if type(value) is tuple and items:
                last = len(items) - 1
                return tuple(visit(item, items[min(i, last)]) for i, item in enumerate(value))
            case {"items_schema": dict(items)} if type(value) in (list, set, frozenset):
                return type(value)(visit(item, items) for item in value)
            case {"items_schema": dict(items)} if type(value) is deque:
                return deque((visit(item, items) for item in value), value.maxlen)
            # Before version 2.14, Pydantic builds a named tuple by a call.
            case {"type": "named-tuple", "cls": cls, "fields": fields} | {
                "function": cls,
                "arguments_schema": {"arguments_schema": fields},
            } if type(value) is cls and isinstance(value, tuple):
                return cls._make(map(visit, value, fields))
            case {"keys_schema": keys, "values_schema": values} if isinstance(value, dict):
                pairs = [(visit(key, keys), visit(item, values)) for key, item in value.items()]
                value.clear()  # In place, to keep a subclass's state, such as a default factory.
                for key, item in pairs:
                    value[key] = item
            case {"schema": inner}:
                return visit(value, inner)
        return value

    return visit(value, root)
