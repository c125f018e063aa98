"""A JSON Schema as a plain list of keys.

Raw JSON Schema is long, and small models copy from it: a title becomes a name, and a maximum an
age. The masks enforce the rest anyway, so the list says only what helps to choose a value.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import LimitError, bounded_work, spend
from llamarail._schema.references import Document

Json = dict[str, Any]

# A range this narrow is a scale, such as 1 to 5, which the model needs to know.
_WIDEST_SCALE = 100
_LONGEST_PATTERN = 80
_DEEPEST_ITEMS = 4
# A definition that is used twice is listed twice, unless the list would then be longer than this.
_ROOM_FOR_REPEATS = 8000
_COMBINATORS = ("$ref", "allOf", "anyOf", "oneOf")
_OBJECT = "Answer with only a JSON object with these keys:"
# What each format is called, and its own spelling.
_FORMATS = {
    "date": ("date", "YYYY-MM-DD"),
    "time": ("time", "HH:MM:SS"),
    "date-time": ("date and time", "YYYY-MM-DDTHH:MM:SS"),
    "duration": ("duration", "an ISO 8601 duration"),
}


def outline(document: Any, key: str | None = None, shown: Collection[str] = ()) -> str:
    """With a `key`, the value is to stand under it in an object. `shown` are examples of it."""
    try:
        with bounded_work():
            walker, text = _Walker(document), ""
            for line in _Writer(walker, shown, repeats=True).lines(key):
                if len(text := f"{text}\n{line}") > _ROOM_FOR_REPEATS:
                    return "\n".join(_Writer(walker, shown, repeats=False).lines(key))
            return text.lstrip()
    except LimitError as error:
        raise LimitError(f"{error}, in its description; pass describe=False") from None


def restricted(document: Any, paths: Collection[tuple[str, ...]], nullable: Collection[Any]) -> Any:
    """A schema to describe, with only the keys on some paths. Those in `nullable` may be null."""
    walker = _Walker(document)

    def kept(schema: Any, at: tuple[str, ...]) -> Json:
        if at in paths:
            return {"anyOf": [schema, *[{"type": "null"}] * (at in nullable)]}
        objects = [it for it in walker.branches(schema) if _has_keys(it)]
        keys = dict.fromkeys(path[len(at)] for path in paths if path[: len(at)] == at)
        objects.sort(key=lambda it: keys.keys() <= it["properties"].keys())
        members = {key: member for it in objects for key, member in it["properties"].items()}
        properties = {key: kept(members.get(key, True), (*at, key)) for key in keys}
        note = _note(objects[-1:], None)
        return {"type": "object", "properties": properties, "description": note}

    with bounded_work():
        holders = ("$defs", "definitions") if isinstance(document, dict) else ()
        return kept(document, ()) | {key: document[key] for key in holders if key in document}


def words_about(document: Any, path: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The keys that name a value and its members, and then their descriptions and labels."""
    walker = _Walker(document)
    with bounded_work():
        branches = walker.root()
        for key in path:
            members = [it["properties"].get(key, False) for it in branches if _has_keys(it)]
            branches = [branch for member in members for branch in walker.branches(member)]
        named = [(path[-1] if path else "", branches)]
        for inner in walker.objects(branches):
            named += ((key, walker.branches(it)) for key, it in inner["properties"].items())
        notes = [walker.note(each, name or None) for name, each in named]
    labels = [str(label) for it in branches for label in it.get("enum", ())]
    return [*path[:-1], *(name for name, _ in named)], notes + labels


class _Walker:
    """Reads a document as alternatives with no combinators, which is all that a list can say."""

    def __init__(self, document: Any) -> None:
        self._document = Document(document)
        # By a schema's `id`. The schema is kept, so that no other takes that.
        self._known_branches: dict[int, tuple[Json, list[Json]]] = {}

    def root(self) -> list[Json]:
        return self.branches(self._document.root.content)

    def branches(self, schema: Any) -> list[Json]:
        """A schema's alternatives, each with its references and `allOf` parts merged in."""
        if not isinstance(schema, dict):
            return [{}] if schema else []
        if id(schema) not in self._known_branches:
            # A part that leads back to the whole adds nothing to it.
            self._known_branches[id(schema)] = schema, [{}]
            self._known_branches[id(schema)] = schema, self._combined(schema)
        return self._known_branches[id(schema)][1]

    def _combined(self, schema: Json) -> list[Json]:
        choices = [self.branches(part) for part in schema.get("allOf", ())]
        if isinstance(schema.get("$ref"), str):
            # A definition's title is the name of a class, which says nothing of the value.
            targets = self.branches(self._target(schema))
            choices.insert(0, [it | {"title": None} for it in targets])
        if options := schema.get("anyOf") or schema.get("oneOf"):
            choices.append([branch for it in options for branch in self.branches(it)])
        branches = [{key: value for key, value in schema.items() if key not in _COMBINATORS}]
        for choice in choices:
            spend(3 * len(branches) * len(choice))
            merged = (_merged(a, b) for a in branches for b in choice)
            # Definitions that share others would give the same branch ever more often.
            branches = list({(*it, *map(id, it.values())): it for it in merged}.values())
        return branches

    def _target(self, schema: Json) -> Any:
        """What a JSON pointer leads to. An anchor or an `$id` is described as any value."""
        if schema["$ref"].partition("/")[0] == "#":
            with suppress(ConstraintError):
                place = self._document.root._replace(content=schema)
                return self._document.resolve(place, "$ref").content
        return True

    def objects(self, branches: list[Json]) -> list[Json]:
        return [it for it in self._contents(branches) if _has_keys(it)]

    def _contents(self, branches: list[Json]) -> list[Json]:
        """A value's branches, and those of its items at any depth, down to an object with keys."""
        found, seen = list(branches), set()
        for schema in found:
            spend(2)
            for inner in () if _has_keys(schema) else _inner_schemas(schema):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    found += self.branches(inner)
        return found

    def note(self, branches: list[Json], name: str | None) -> str:
        """What the author says of a value, and of its items unless they have lines of their own."""
        items = [it for it in self._contents(branches)[len(branches) :] if not _has_keys(it)]
        each = _note(items, None)
        return " ".join(filter(None, [_note(branches, name), each and f"(each: {each})"]))


class _Writer:
    def __init__(self, walker: _Walker, shown: Collection[str], *, repeats: bool) -> None:
        self._walker = walker
        self._shown = shown
        self._repeats = repeats
        # By the `id` of an object's properties, the key under which they are listed.
        self._listed: dict[int, str] = {}

    def lines(self, key: str | None) -> Iterator[str]:
        root = self._walker.root()
        if key is not None:
            yield _OBJECT
            yield from self._member(key, [it | {"title": None} for it in root], "", ())
            return
        kind = self._kind(root, 0)
        if not self._walker.objects(root):
            yield f"Answer with only JSON: {kind}."
        elif kind == "object":
            yield _OBJECT
        else:
            yield f"Answer with only JSON: {kind}. An object has these keys:"
        yield from self._members("the answer", root, "", ())
        if note := self._walker.note(root, None):
            yield note

    def _member(
        self, name: str, branches: list[Json], indent: str, parents: tuple[int, ...]
    ) -> Iterator[str]:
        spend(10 + len(indent))
        note = self._walker.note(branches, name)
        yield f"{indent}- {name} ({self._kind(branches, 0)}){': ' * bool(note)}{note}"
        yield from self._members(name, branches, f"{indent}  ", parents)

    def _members(
        self, owner: str, branches: list[Json], indent: str, parents: tuple[int, ...]
    ) -> Iterator[str]:
        """A line for each key of the objects that a value can be or hold."""
        for number, schema in enumerate(self._walker.objects(branches)):
            properties = schema["properties"]
            if id(properties) in parents:
                yield f"{indent}(the same keys as above)"
                continue
            if id(properties) in self._listed and not self._repeats:
                yield f"{indent}(the same keys as in {self._listed[id(properties)]})"
                continue
            self._listed[id(properties)] = owner
            if number:
                yield f"{indent}or these keys:"
            if indent and (note := _note([schema], None)) and note not in _note(branches, None):
                yield f"{indent}({note})"
            for name, member in properties.items():
                if inner := self._walker.branches(member):
                    yield from self._member(name, inner, indent, (*parents, id(properties)))

    def _kind(self, branches: list[Json], depth: int) -> str:
        spend(1 + 3 * len(branches))
        kinds = [kind for schema in branches for kind in self._kinds(schema, depth)]
        *others, last = list(dict.fromkeys(kinds)) or ["nothing"]
        return f"{', '.join(others)} or {last}" if others else last

    def _kinds(self, schema: Json, depth: int) -> list[str]:
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(values, list):
            spend(len(values))
            spelled = list(map(_spelled, values))
            others = [it for it in spelled if depth or it not in self._shown]
            return ["a label from the examples"] * (others != spelled) + others
        names = schema.get("type") or ("object" if "properties" in schema else "any")
        return [
            self._type(name, schema, depth)
            for name in (names if isinstance(names, list) else [names])
        ]

    def _type(self, name: str, schema: Json, depth: int) -> str:
        if name == "string":
            return _string(schema)
        if name in ("integer", "number"):
            return name + _scale(schema) + " from the text" * bool(schema.get("x-quote"))
        if name not in ("array", "object") or schema.get("properties") or depth >= _DEEPEST_ITEMS:
            return {"any": "any value", "array": "list"}.get(name, str(name))
        inner = [self._kind(self._walker.branches(it), depth + 1) for it in _inner_schemas(schema)]
        if name == "object":
            return f"object with values of {' or '.join(inner)}" if inner else name
        low, high = schema.get("minItems", 0), schema.get("maxItems")
        count = f"{low} " if low == high and len(inner) == 1 else f"at least {low} " * (low > 1)
        return f"list of {count * (len(inner) == 1)}{', then '.join(inner)}" if inner else "list"


def _has_keys(schema: Json) -> bool:
    return isinstance(schema.get("properties"), dict) and bool(schema["properties"])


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
    name, is_quote = schema.get("format"), schema.get("x-quote")
    if isinstance(name, str) and name in _FORMATS:
        noun, spelling = _FORMATS[name]
        return f"{noun}, as the text writes it" + f" or as {spelling}" * (not is_quote)
    if is_quote:
        return "exact words from the text"
    if isinstance(name, str):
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
