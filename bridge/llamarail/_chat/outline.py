"""A JSON Schema as a plain list of keys.

Raw JSON Schema is long, and small models copy from it: a title becomes a name, and a maximum an
age. The masks enforce the rest anyway, so the list says only what helps to choose a value.
"""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Json = dict[str, Any]

# A range this narrow is a scale, such as 1 to 5, which the model needs to know.
_WIDEST_SCALE = 100
_LONGEST_PATTERN = 80
_DEEPEST = 8
# Each is tried in turn until the list fits: how many values of an enum to show, and how deep to go.
_CUTS = ((None, _DEEPEST), (256, _DEEPEST), (64, _DEEPEST), (16, _DEEPEST), (16, 3), (4, 2), (4, 1))


class Outline:
    def __init__(self, document: Any) -> None:
        self._document = document

    def versions(self, room: int) -> Iterator[tuple[str, str]]:
        """Ever shorter lists, each with what it leaves out."""
        for most_values, depth in _CUTS:
            writer = _Writer(self._document, most_values, depth)
            lines, size = [], 0
            for line in writer.lines():
                lines.append(line)
                if (size := size + len(line) + 1) > room + 1:  # Shared definitions can multiply.
                    break
            yield "\n".join(lines), " and ".join(list(writer.left_out)[:3])


class _Writer:
    def __init__(self, document: Any, most_values: int | None, depth: int) -> None:
        self.left_out: dict[str, None] = {}
        self._document = document
        self._most_values = most_values
        self._depth = depth

    def lines(self) -> Iterator[str]:
        root = self._branches(self._document)
        kind = self._kind(root, "the answer", 0)
        members = self._members(root, "", ())
        first = next(members, None)
        if first is None:
            yield f"Answer with only JSON: {kind}."
        elif kind == "object":
            yield "Answer with only a JSON object with these keys:"
        else:
            yield f"Answer with only JSON: {kind}. An object has these keys:"
        if first is not None:
            yield first
            yield from members
        if note := _note(root, None):
            yield note

    def _members(
        self, branches: list[Json], indent: str, parents: tuple[int, ...]
    ) -> Iterator[str]:
        """A line for each key of the objects that a value can be or hold."""
        objects = list(self._objects(branches, 0))
        for number, schema in enumerate(objects):
            properties = schema["properties"]
            if id(properties) in parents:
                yield f"{indent}(the same keys as above)"
                continue
            if number:
                yield f"{indent}or these keys:"
            if indent and (note := _note([schema], None)) and not _note(branches, None):
                yield f"{indent}({note})"
            for name, member in properties.items():
                inner = self._branches(member)
                if not inner:
                    continue
                kind, note = self._kind(inner, repr(name), 0), _note(inner, name)
                yield f"{indent}- {name} ({kind}){': ' * bool(note)}{note}"
                if len(parents) + 1 < self._depth:
                    yield from self._members(inner, f"{indent}  ", (*parents, id(properties)))
                elif any(self._objects(inner, 0)):
                    self.left_out[f"the keys inside {name!r}"] = None

    def _objects(self, branches: list[Json], depth: int) -> Iterator[Json]:
        for schema in branches if depth < _DEEPEST else ():
            if isinstance(schema.get("properties"), dict) and schema["properties"]:
                yield schema
            else:
                for inner in _inner_schemas(schema):
                    yield from self._objects(self._branches(inner), depth + 1)

    def _kind(self, branches: list[Json], place: str, depth: int) -> str:
        kinds = [kind for schema in branches for kind in self._kinds(schema, place, depth)]
        *others, last = list(dict.fromkeys(kinds)) or ["nothing"]
        return f"{', '.join(others)} or {last}" if others else last

    def _kinds(self, schema: Json, place: str, depth: int) -> list[str]:
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(values, list):
            shown = [_spelled(value) for value in values[: self._most_values]]
            if hidden := len(values) - len(shown):
                self.left_out[f"{hidden:,} of the {len(values):,} values of {place}"] = None
            return shown + ["another of its kind"] * bool(hidden)
        implied = "object" if "properties" in schema else "array" if "items" in schema else "any"
        names = schema.get("type", implied)
        return [
            self._type(name, schema, place, depth)
            for name in (names if isinstance(names, list) else [names])
        ]

    def _type(self, name: str, schema: Json, place: str, depth: int) -> str:
        if name == "string":
            return _string(schema)
        if name in ("integer", "number"):
            return name + _scale(schema)
        if name not in ("array", "object") or schema.get("properties") or depth >= 2:
            return {"any": "any value", "array": "list"}.get(name, str(name))
        inner = [self._kind(self._branches(it), place, depth + 1) for it in _inner_schemas(schema)]
        if name == "object":
            return f"object with values of {' or '.join(inner)}" if inner else name
        low, high = schema.get("minItems", 0), schema.get("maxItems")
        count = f"{low} " if low == high and len(inner) == 1 else f"at least {low} " * (low > 1)
        return f"list of {count * (len(inner) == 1)}{', then '.join(inner)}" if inner else "list"

    def _branches(self, schema: Any, seen: frozenset[str] = frozenset()) -> list[Json]:
        """A schema's alternatives, each with its references and `allOf` parts merged in."""
        if not isinstance(schema, dict):
            return [{}] if schema else []
        own = {key: value for key, value in schema.items() if key not in _COMBINATORS}
        parts = list(schema.get("allOf", ()))
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in seen:
            seen |= {reference}
            parts.insert(0, self._target(reference))
        choices = [self._branches(part, seen) for part in parts]
        if options := schema.get("anyOf") or schema.get("oneOf"):
            choices.append([branch for it in options for branch in self._branches(it, seen)])
        branches = [own]
        for choice in choices:
            branches = [_merged(a, b) for a in branches for b in choice][:_MOST_BRANCHES]
        return branches

    def _target(self, reference: str) -> Any:
        """What a JSON pointer leads to. An anchor or an `$id` is described as any value."""
        target = self._document if reference.startswith("#/") or reference == "#" else True
        for step in unquote(reference).split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list):
                target = {str(number): item for number, item in enumerate(target)}
            target = target.get(step, True) if isinstance(target, dict) else True
        # A definition's title is the name of a class, which says nothing of the value.
        return target | {"title": None} if isinstance(target, dict) else target


_COMBINATORS = ("$ref", "allOf", "anyOf", "oneOf")
_MOST_BRANCHES = 1000


def _merged(outer: Json, inner: Json) -> Json:
    merged = inner | {key: value for key, value in outer.items() if value is not None}
    if outer.get("properties") and inner.get("properties"):
        merged["properties"] = outer["properties"] | inner["properties"]
    return merged


def _inner_schemas(schema: Json) -> list[Any]:
    """The schemas of an array's items, or of a map's values."""
    found = [*schema.get("prefixItems", ()), *schema.get("patternProperties", {}).values()]
    for inner in (schema.get("items"), schema.get("additionalProperties")):
        found += inner if isinstance(inner, list) else [inner]
    return [inner for inner in found if isinstance(inner, dict)]


def _string(schema: Json) -> str:
    if schema.get("x-quote"):
        return "exact words from the text"
    if isinstance(name := schema.get("format"), str):
        return f"{name} string"
    pattern = schema.get("pattern")
    is_short = isinstance(pattern, str) and len(pattern) <= _LONGEST_PATTERN
    return f"string that matches {pattern}" if is_short else "string"


def _scale(schema: Json) -> str:
    low, high = schema.get("minimum"), schema.get("maximum")
    if (
        isinstance(low, int | float)
        and isinstance(high, int | float)
        and high - low <= _WIDEST_SCALE
    ):
        return " from {} to {}".format(*(str(it).removesuffix(".0") for it in (low, high)))
    return ""


def _note(branches: list[Json], name: str | None) -> str:
    """What the author says of a value. A title counts only where it is more than the key."""
    notes = []
    for schema in branches:
        title = schema.get("title") if name is not None else None
        is_telling = isinstance(title, str) and _letters(title) != _letters(name or "")
        notes.append(schema.get("description") or (title if is_telling else ""))
        if name is not None and isinstance(schema.get("examples"), list) and schema["examples"]:
            notes.append(f"(such as {_spelled(schema['examples'][0])})")
    return " ".join(" ".join(map(str, dict.fromkeys(notes))).split())


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).lower()


def _spelled(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
