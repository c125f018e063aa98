"""Intersects a validator's document with what the user declares, and notes what will not fit."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import Context
from itertools import count
from typing import TypeVar

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import bounded_work
from llamarail._grammar.nodes import NOTHING, Expr
from llamarail._pydantic.differences import Difference
from llamarail._pydantic.sites import Json, Site
from llamarail._schema.reader import Reader
from llamarail._schema.references import Document
from llamarail._schema.shapes import Unenforced
from llamarail._schema.writer import Writer

T = TypeVar("T")

_CONTRADICTS = "the type allows no value that satisfies it"
_FOR_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
# Errors point into the document that `_write` makes up. The user is told the field instead.
_POINTER = re.compile(r" at #\S*|, in .*")


class Narrower:
    def __init__(
        self,
        definitions: Mapping[str, Json | bool],
        extra_keys: bool,
        is_wanted: Callable[[str], bool],
    ) -> None:
        """`definitions` is the translator's, and grows. `is_wanted` picks keywords by name."""
        # Every keyword by its name, such as `enum at Ticket.desk`, and why some took no effect.
        self.seen: dict[str, None] = {}
        self.unenforced: dict[str, str] = {}
        self._definitions = definitions
        self._extra_keys = extra_keys
        self._is_wanted = is_wanted
        self._identifiers = (f"urn:declared:{number}" for number in count())

    def narrow(
        self, document: Json, differences: list[Difference], definitions: Json, site: Site
    ) -> Json:
        """`definitions` holds what the differences refer to."""
        # An identifier keeps the user's references apart from the translator's.
        resource = {"$id": next(self._identifiers), "$defs": definitions} if definitions else {}

        def name(difference: Difference) -> str:
            return f"{difference.keyword} at {site.path}{difference.path}"

        def narrowed(group: Sequence[Difference]) -> Json:
            return {"allOf": [document, resource | {"allOf": [each.schema for each in group]}]}

        def obstacle(kept: list[Difference], added: Sequence[Difference]) -> str | None:
            if site.is_key and any(each.keyword in _FOR_NUMBERS for each in added):
                return "a JSON key is a string"
            # A keyword on an optional property must leave that property a value, too.
            parts = [*narrowed([*kept, *added])["allOf"], *(each.has_path for each in added)]
            # A new context has a new work budget, so a failed trial does not use up the type's.
            return Context().run(self._obstacle, parts)

        self.seen |= dict.fromkeys(map(name, differences))
        kept, refused = keep_compatible(
            [each for each in differences if self._is_wanted(name(each))], obstacle
        )
        self.unenforced |= {name(difference): reason for difference, reason in refused}
        return narrowed(kept) if kept else document

    def _obstacle(self, parts: list[Json]) -> str | None:
        """Why the intersection cannot be written, if it cannot. The validator's part is first."""
        try:
            grammar, unenforced = self._write(parts)
            already = self._write(parts[:1])[1] if unenforced else ()
        except ConstraintError as error:
            return _POINTER.sub("", str(error))
        if grammar is NOTHING:
            return _CONTRADICTS
        return next((unmet.reason for unmet in unenforced if unmet not in already), None)

    def _write(self, parts: list[Json]) -> tuple[Expr, Collection[Unenforced]]:
        document = Document({"allOf": parts, "$defs": self._definitions})
        writer = Writer("spaced", self._extra_keys, strict=False)
        with bounded_work():
            return writer.write(Reader(document).schema(document.root, "value")), writer.unenforced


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
