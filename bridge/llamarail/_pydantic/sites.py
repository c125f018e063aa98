"""The parts of a core schema: where each stands, and what the parts around it ask of it.

Each kind of core schema has a builder, which takes one such part and its `Site`, and gives a
`Schema`. A builder reaches the parts inside its own through `Site.translate`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import spend
from llamarail._schema.compiler import CompiledSchema, compile_shapes
from llamarail._schema.languages import Language
from llamarail._schema.shapes import Schema, Shape, String, Unenforced
from llamarail._schema.spelling import KeyOrder, Whitespace
from llamarail._schema.writer import Writer

Core = Mapping[str, Any]
Builder = Callable[[Core, "Site"], Schema]

ANY: Core = {"type": "any"}
# These hold the user's data, not schemas.
_DATA_KEYS = ("default", "expected", "metadata", "config", "custom_error_context")


def parts_of(schema: Core) -> Iterator[Core]:
    return (part for part, _ in placed_parts(schema, ""))


def placed_parts(schema: Core, name: str) -> Iterator[tuple[Core, str]]:
    """Each dict in a core schema that bears on validating, with the class and field it is in."""
    waiting: list[tuple[Any, str]] = [(schema, name)]
    seen = set()
    for part, place in waiting:
        if isinstance(part, list | tuple):
            waiting += [(each, place) for each in part]
        elif isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            place = getattr(part.get("cls"), "__name__", place)
            place += f".{part['name']}" if isinstance(part.get("name"), str) else ""
            yield part, place
            for key, value in part.items():
                if key == "fields" and isinstance(value, dict):
                    waiting += [(field, f"{place}.{label}") for label, field in value.items()]
                elif key == "choices":
                    waiting.append((choices_of(part), place))
                elif key == "serialization":
                    waiting.append((annotated_type(part), place))
                elif key not in _DATA_KEYS and type(value) is not str:
                    waiting.append((value, place))


def choices_of(union: Core) -> list[Core]:
    """A union's branches, without their tags or labels."""
    choices = union["choices"]
    if isinstance(choices, dict):
        return list(choices.values())
    return [each[0] if isinstance(each, tuple) else each for each in choices]


def annotated_type(schema: Core) -> Core | None:
    """The type that `PlainValidator` or `SkipValidation` replaces, and keeps for serializing."""
    is_unchecked = schema.get("type") in ("any", "function-plain")
    return schema.get("serialization", {}).get("schema") if is_unchecked else None


class Unwritable(ConstraintError):
    """No JSON value validates here. A union or a field with a default can do without it."""


class Unfinished(ConstraintError):
    """The shapes of a recursive type were asked for while it was still being translated."""


@dataclass(frozen=True)
class Limits:
    """Constraints under Pydantic's names. A name repeats where validators are stacked."""

    pairs: tuple[tuple[str, Any], ...] = ()

    def plus(self, limits: Core) -> Limits:
        given = ((name, value) for name, value in limits.items() if value is not None)
        return Limits((*self.pairs, *given))

    def all(self, name: str) -> list[Any]:
        return [value for key, value in self.pairs if key == name]

    def least(self, name: str) -> Any:
        return min(self.all(name), default=None)

    @property
    def lengths(self) -> tuple[int, int | None]:
        low, high = max(self.all("min_length"), default=0), self.least("max_length")
        return int(low), None if high is None else int(high)

    @property
    def has_range(self) -> bool:
        return any(self.bounds()) or bool(self.all("multiple_of"))

    @property
    def needs_text(self) -> bool:
        """Whether a constraint that only a string can meet, such as a pattern, follows."""
        return any(self.all("needs_text"))

    def bounds(self) -> Iterator[tuple[Any, int, bool]]:
        """Each bound's value, the sign of the way into the range, and whether it is exclusive."""
        for name, value in self.pairs:
            if name in ("ge", "gt", "le", "lt"):
                yield value, 1 if name[0] == "g" else -1, name[1] == "t"


@dataclass
class Translation:
    """What all the sites in one type share."""

    builder_for: Callable[[Core], Builder]
    extra_keys: bool
    strict: bool
    reads_declarations: bool = True
    # The constraints that only the finished value is checked for.
    relaxed: list[str] = field(default_factory=list)
    # The keywords that the user has added to the type's JSON Schema.
    declared: set[str] = field(default_factory=set)
    by_reference: dict[str, Core] = field(default_factory=dict)
    named_types: dict[tuple[str, str], Schema | Unwritable] = field(default_factory=dict)

    @cached_property
    def undeclared(self) -> Translation:
        """A translation of the same type that leaves out every declared keyword."""
        return replace(self, reads_declarations=False, declared=set(), named_types={})

    def resolve(self, schema: Core) -> Core:
        """What a reference stands for. Any other schema stands for itself."""
        return self.by_reference[schema["schema_ref"]] if "schema_ref" in schema else schema

    def compile(
        self,
        root: Schema,
        whitespace: Whitespace = "spaced",
        strict: bool = False,
        key_order: KeyOrder = "declared",
    ) -> CompiledSchema:
        # An export may leave out a keyword that the type only declares. `parse` still checks it.
        writer = Writer(whitespace, self.extra_keys, strict, key_order, self.declared)
        return compile_shapes(root, writer)


@dataclass(frozen=True)
class Site:
    # Such as `Invoice.total`, for messages.
    path: str
    translation: Translation = field(repr=False)
    config: Core = field(default_factory=dict)
    # What enclosing validators check once this part has been converted.
    limits: Limits = field(default_factory=Limits)
    # Whether a custom validator runs before those checks, which may then see any type.
    is_converted: bool = False
    # The keys by which enclosing unions pick a branch. None stands for a function that picks.
    tags: tuple[str | None, ...] = ()
    is_key: bool = False
    must_hash: bool = False
    # Whether this is inside `Json[...]`, where nothing can nest without end.
    is_embedded: bool = False
    # Whether the user's own JSON Schema keywords are added to this part.
    is_narrowed: bool = False
    # Whether a user's JSON Schema hook describes the input, in place of the annotated type.
    is_described: bool = False

    @property
    def name(self) -> str:
        """For a rule of the grammar, such as `lines-item` at `Invoice.lines[]`."""
        return self.path.rpartition(".")[2].replace("[]", "-item")

    def translate(self, schema: Core) -> Schema:
        spend(10)
        return self.translation.builder_for(schema)(schema, self)

    def schema(self, *shapes: Shape) -> Schema:
        return Schema(lambda: shapes, self.name, self.path)

    def string(self, *languages: Language, low: int = 0, high: int | None = None) -> Schema:
        """The strings that are in all of the languages."""
        return self.schema(String(low, high, languages))

    def inside(self, step: str, *, must_hash: bool = False) -> Site:
        """The site of a field or an item."""
        path = self.path + step
        return Site(
            path, self.translation, self.config, must_hash=must_hash, is_embedded=self.is_embedded
        )

    def limited(self, limits: Core) -> Site:
        return replace(self, limits=self.limits.plus(limits))

    def relax(self, what: str, reason: str, way_out: str = "Remove it") -> None:
        """Refuse what cannot be enforced, or else note that it is left to the finished value."""
        unmet = Unenforced(what, self.path, reason)
        if self.translation.strict:
            raise unmet.refusal(way_out)
        self.translation.relaxed.append(str(unmet))

    def unwritable(self, reason: str, way_out: str) -> Unwritable:
        return Unwritable(f"nothing can be written for {self.path}: {reason}. {way_out}")
