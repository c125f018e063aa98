"""Where a part of a type stands, and what the parts around it ask of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from llamarail._errors import ConstraintError
from llamarail._schema.algebra import union
from llamarail._schema.shapes import Form, Schema, String

Core = Mapping[str, Any]
# A JSON Schema that Pydantic emits, or that a user declares.
Json = dict[str, Any]


def parts_of(schema: Core) -> Iterator[Core]:
    """Every dict in a core schema, apart from what is only for serializing or describing."""
    parts: list[Any] = [schema]
    seen = set()
    for part in parts:
        if isinstance(part, dict | list | tuple) and id(part) not in seen:
            seen.add(id(part))
            if isinstance(part, dict):
                yield part
                is_schema = isinstance(part.get("type"), str)
                skipped = ("serialization", "metadata") if is_schema else ()
                part = [inner for key, inner in part.items() if key not in skipped]
            parts += part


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
    def needs_text(self) -> bool:
        """Whether a constraint that only a string can meet, such as a pattern, follows."""
        return any(self.all("needs_text"))

    def bounds(self) -> Iterator[tuple[Any, int, bool]]:
        """Each bound's value, the sign of the way into the range, and whether it is exclusive."""
        for name, value in self.pairs:
            if name in ("ge", "gt", "le", "lt"):
                yield value, 1 if name[0] == "g" else -1, name[1] == "t"


@dataclass(frozen=True)
class Site:
    # Such as `Invoice.total`, for messages.
    path: str
    # Collects the constraints that only the finished value is checked for. None if strict.
    relaxed: list[str] | None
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

    def schema(self, form: Form) -> Schema:
        return Schema(lambda: form, self.name, self.path)

    def any_of(self, *options: Schema) -> Schema:
        def shapes() -> Form:
            form = union(shape for option in options for shape in option.shapes)
            # Branches often read the same strings, as those of a `Path` do.
            return tuple({it if type(it) is String else id(it): it for it in form}.values())

        # It is lazy, since an option may be a type that is still being translated.
        return options[0] if len(options) == 1 else Schema(shapes, self.name, self.path)

    def inside(self, step: str, *, must_hash: bool = False) -> Site:
        """The site of a field or an item."""
        path = self.path + step
        return Site(
            path, self.relaxed, self.config, must_hash=must_hash, is_embedded=self.is_embedded
        )

    def limited(self, limits: Core) -> Site:
        return replace(self, limits=self.limits.plus(limits))

    def relax(self, what: str, reason: str, way_out: str = "Remove it") -> None:
        """Refuse what cannot be enforced, or else note that it is left to the finished value."""
        if self.relaxed is None:
            raise ConstraintError(
                f"{what} at {self.path} cannot be enforced: {reason}. "
                f"{way_out}, or pass strict=False to check it on the finished value"
            )
        self.relaxed.append(f"{what} at {self.path}")

    def unwritable(self, reason: str, way_out: str) -> Unwritable:
        return Unwritable(f"nothing can be written for {self.path}: {reason}. {way_out}")
