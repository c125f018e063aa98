"""Picks the declared keywords that fit what a validator accepts, and notes why others do not."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import Context
from functools import reduce
from typing import TypeVar

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import NOTHING, Expr
from llamarail._pydantic.differences import Difference
from llamarail._pydantic.sites import Json, Site, Unfinished
from llamarail._schema.algebra import both
from llamarail._schema.reader import Reader
from llamarail._schema.references import Document
from llamarail._schema.shapes import ANYTHING, Schema, Unenforced
from llamarail._schema.writer import Writer

T = TypeVar("T")

_CONTRADICTS = "the type allows no value that satisfies it"
_FOR_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}


class Narrower:
    def __init__(self, extra_keys: bool, is_wanted: Callable[[str], bool]) -> None:
        """`is_wanted` picks keywords by name."""
        # Every keyword by its name, such as `enum at Ticket.desk`, and why some took no effect.
        self.seen: dict[str, None] = {}
        self.unenforced: dict[str, str] = {}
        self._extra_keys = extra_keys
        self._is_wanted = is_wanted

    def fitting(
        self, value: Schema, differences: list[Difference], definitions: Json, site: Site
    ) -> Schema:
        """The keywords that can be enforced on `value`. `definitions` holds what they refer to."""

        def name(difference: Difference) -> str:
            return f"{difference.keyword} at {site.path}{difference.path}"

        def read(schemas: Iterable[Json]) -> Schema:
            documents = (Document({"$defs": definitions} | each) for each in schemas)
            parts = (
                Reader(each).schema(each.root._replace(pointer=site.path), site.name)
                for each in documents
            )
            return reduce(both, parts, ANYTHING)

        def obstacle(kept: list[Difference], added: Sequence[Difference]) -> str | None:
            if site.is_key and any(each.keyword in _FOR_NUMBERS for each in added):
                return "a JSON key is a string"
            # A keyword on an optional property must leave that property a value, too.
            schemas = [*(it.schema for it in (*kept, *added)), *(it.has_path for it in added)]
            # A new context has a new work budget, so a failed trial does not use up the type's.
            return Context().run(self._obstacle, value, lambda: read(schemas))

        self.seen |= dict.fromkeys(map(name, differences))
        kept, refused = keep_compatible(
            [each for each in differences if self._is_wanted(name(each))], obstacle
        )
        self.unenforced |= {name(difference): reason for difference, reason in refused}
        return read(each.schema for each in kept)

    def _obstacle(self, value: Schema, read_keywords: Callable[[], Schema]) -> str | None:
        """Why the keywords cannot be enforced on `value`, if they cannot."""
        try:
            grammar, unenforced = self._write(both(value, read_keywords()))
            already = self._write(value)[1] if unenforced else ()
        except Unfinished:
            raise
        except ConstraintError as error:
            return str(error)
        if grammar is NOTHING:
            return _CONTRADICTS
        return next((unmet.reason for unmet in unenforced if unmet not in already), None)

    def _write(self, schema: Schema) -> tuple[Expr, Collection[Unenforced]]:
        writer = Writer("spaced", self._extra_keys, strict=False)
        with bounded_work():
            return writer.write(schema), writer.unenforced


def keep_compatible(
    items: Sequence[T], obstacle: Callable[[list[T], Sequence[T]], str | None]
) -> tuple[list[T], list[tuple[T, str]]]:
    """The items that can be kept together, earlier ones first, and the others with their reasons.

    `obstacle` says why a group cannot join those kept. A group that cannot is halved, so the usual
    case, in which all fit, takes one call.
    """
    kept: list[T] = []
    refused = []
    groups = [items] if items else []
    while groups:
        group = groups.pop()
        if (reason := obstacle(kept, group)) is None:
            kept += group
        elif len(group) == 1:
            refused.append((group[0], reason))
        else:
            middle = len(group) // 2
            groups += [group[middle:], group[:middle]]
    return kept, refused
