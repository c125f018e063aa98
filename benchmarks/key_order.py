"""Tells whether a valid instance was refused only for the order of its keys."""

import json
from typing import Any

import llamarail as lr
from llamarail._engine.automaton import START, Automaton
from llamarail._engine.lowering import lower


def reordered(constraint: lr.Constraint[Any], value: Any) -> str:
    """The value as JSON, with its keys in the order that the constraint seems to want."""
    automaton = Automaton(lower(constraint._definition.grammar))
    written: dict[tuple[int, int], str] = {}

    def after(state: int, text: str) -> int:
        data = text.encode(errors="replace")
        target, read = automaton.advance(state, data)
        return target if read == len(data) else 0

    def write(state: int, value: Any) -> str:
        if (state, id(value)) not in written:
            written[state, id(value)] = write_anew(state, value)
        return written[state, id(value)]

    def write_anew(state: int, value: Any) -> str:
        if isinstance(value, list):
            text = "["
            for index, item in enumerate(value):
                text += ", " * bool(index)
                text += write(after(state, text), item)
            return text + "]"
        if not state or not isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False)
        keys = {name: json.dumps(name, ensure_ascii=False) + ": " for name in value}
        members, state = [], after(state, "{")
        while keys:
            # Of the keys that can come next, take the one that shuts out the fewest others.
            possible = [name for name, key in keys.items() if after(state, key)] or [*keys][:1]
            options = []
            for name in possible:
                member = keys[name] + write(after(state, keys[name]), value[name])
                then = after(state, member + ", ")
                still_open = sum(
                    bool(after(then, keys[other])) for other in possible if other != name
                )
                options.append((still_open + bool(then), name, member, then))
            _, name, member, state = max(options, key=lambda option: option[0])
            members.append(member)
            del keys[name]
        return "{" + ", ".join(members) + "}"

    return write(START, value)
