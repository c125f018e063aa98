"""How a value lies in the columns of a table: one for each declared key, at any depth."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

from llamarail._cli import exact_json
from llamarail._cli.console import listed
from llamarail._cli.exact_json import Spelled
from llamarail._compiled import Compiled
from llamarail._schema.algebra import shapes_at
from llamarail._schema.instances import Path, is_decimal, leaves_of, may_hold, pointer_to
from llamarail._schema.shapes import Array, Form, Null, Number, Object, String

# The column of a value that has no keys.
VALUE = "value"

_FRACTION = re.compile(r"-?[0-9]+[.,][0-9]+(?:[eE][-+]?[0-9]+)?")
_NUMBER = re.compile(r"[-+.,0-9eE]+")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclass(eq=False)
class Column:
    """A place in the value. It is a tree, which grows only as deep as the values go."""

    shapes: Form
    keys: tuple[str, ...] = ()
    # Sorts the columns in the order that their keys are declared.
    order: tuple[int, ...] = ()
    is_required: bool = True

    @classmethod
    def root_of(cls, constraint: Compiled[Any]) -> Self:
        schema = constraint.schema
        options = constraint.options
        return cls(schema.root.shapes if schema else (String(values=options or None),))

    @property
    def name(self) -> str:
        return ".".join(self.keys) if self.keys else VALUE

    @cached_property
    def pointer(self) -> str:
        return pointer_to(self.keys)

    @cached_property
    def may_be_decimal(self) -> bool:
        return any(map(is_decimal, self.shapes))

    @cached_property
    def children(self) -> dict[str, "Column"]:
        objects = [shape for shape in self.shapes if isinstance(shape, Object)]
        keys = dict.fromkeys(key for it in objects for key in it.names)
        return {
            key: Column(
                shapes_at(objects, key),
                (*self.keys, key),
                (*self.order, number),
                all(key in it.required for it in objects),
            )
            for number, key in enumerate(keys)
        }

    def holds(self, pointer: str) -> bool:
        """Whether the part at a pointer is in this column's own cell."""
        own, *below = (f"{it.pointer}/" for it in (self, *self.children.values()))
        return f"{pointer}/".startswith(own) and not f"{pointer}/".startswith(tuple(below))

    def spread(self, value: Any) -> Iterator[tuple["Column", Any]]:
        """The parts of a value, by column. Keys that are not declared stay together."""
        if isinstance(value, dict) and self.children:
            for key, child in self.children.items():
                if key in value:
                    yield from child.spread(value[key])
            value = {key: part for key, part in value.items() if key not in self.children} or None
        if value is not None or not self.children:
            yield self, value

    def descendants(self) -> Iterator["Column"]:
        """The shallowest first. A recursive type has them without end."""
        waiting = deque(self.children.values())
        while waiting:
            yield (column := waiting.popleft())
            waiting.extend(column.children.values())

    def gather(self, cells: dict[str, str], decimal_point: str) -> Any:
        """The opposite of `spread`, from cells by name. A blank that may be left out is."""
        own = cells.get(self.name, "") if self.keys else ""
        found = {key: it._cells_in(cells) for key, it in self.children.items()}
        has_parts = any(map(any, found.values()))
        if (
            self.keys
            and not has_parts
            and (own or Null() in self.shapes or not any(found.values()))
        ):
            return self.read(own, decimal_point)
        rest = self.read(own, decimal_point) if own else {}
        if not isinstance(rest, dict):
            raise ValueError(f"{self.name} has a value, and so have the columns of its keys")
        return rest | {
            key: it.gather(cells, decimal_point)
            for key, it in self.children.items()
            if any(found[key]) or (found[key] and it.is_required)
        }

    def misfit(self, cell: str) -> str | None:
        """What a refused cell should have held, where that is plain to see."""
        shapes = [shape for shape in self.shapes if not isinstance(shape, Null)]
        if not shapes or not (cell or (self.is_required and Null() not in self.shapes)):
            return None
        texts = [shape for shape in shapes if isinstance(shape, String)]
        if texts == shapes and all(it.values for it in texts):
            labels = [label for it in texts for label in it.values or ()]
            return None if cell in labels else f"one of {listed(labels)}"
        is_number = all(isinstance(shape, Number) for shape in shapes)
        return "a number" if is_number and not _NUMBER.fullmatch(cell) else None

    def _cells_in(self, cells: dict[str, str]) -> list[str]:
        """Its own, and those of its keys."""
        return [cell for name, cell in cells.items() if f"{name}.".startswith(f"{self.name}.")]

    def read(self, cell: str, decimal_point: str) -> Any:
        """The data that a person means by a cell in this column."""
        kinds = {type(shape) for shape in self.shapes}
        if not cell and Null in kinds:
            return None
        if not cell and self.keys and kinds == {Array}:
            return []
        if (Number in kinds or self.may_be_decimal) and _FRACTION.fullmatch(cell):
            return self._fraction(cell, decimal_point)
        if not kinds <= {String, Null}:
            with suppress(ValueError, RecursionError):  # Then it is text, or the schema refuses it.
                return exact_json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
        return cell

    def _fraction(self, cell: str, decimal_point: str) -> int | float:
        numbers = [shape for shape in self.shapes if isinstance(shape, Number)]
        is_whole = all(shape.integer for shape in numbers) and not self.may_be_decimal
        if _THOUSANDS.fullmatch(cell) and (is_whole or decimal_point not in cell):
            raise ValueError(
                f"{self.name} holds {cell}, which could be thousands or a fraction; write digits "
                f"alone, or {decimal_point!r} before a fraction"
            )
        number = Spelled(re.sub(r"^(-?)0+(?=[0-9])", r"\1", cell.replace(",", ".")))
        # pandas saves 12 as 12.0 in a column that has an empty cell.
        if is_whole and abs(number) < 2**53 and (exact := Decimal(number.spelling)) == int(exact):
            return int(exact)
        return number


def decimal_paths(value: Any, constraint: Compiled[Any]) -> set[Path]:
    """Where a value has a number or a string that, as a string, could only be a `Decimal`."""
    if (schema := constraint.schema) is None:
        return set()
    paths = set()
    for path, text, shapes in leaves_of(exact_json.dumps(value), schema.root):
        readers = [is_decimal(shape) for shape in shapes if may_hold(shape, f"{text}")]
        if readers and all(readers):
            paths.add(path)
    return paths
