"""Which columns or keys of a row make its prompt, its id and its source."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llamarail._cli.console import UsageError

Cells = Mapping[str, Any]

_PROMPT_KEYS = ("prompt", "messages")
# Not `str.format`, whose names cannot hold the dots, colons and brackets that headings have.
_BRACES = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")
_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Fields:
    """The values of --prompt, --prompt-field, --id-field and --source-field."""

    template: str | None = None
    prompt: str | None = None
    id: str | None = None
    source: str | None = None

    def __post_init__(self) -> None:
        if self.template is None:
            return
        if any(match[0] in ("{", "}") for match in _BRACES.finditer(self.template)):
            raise UsageError("--prompt has a brace with no name in it; write {{ or }} for a brace")
        if not self._placeholders:
            raise UsageError("--prompt names no column or key, as {Subject} would")

    @property
    def names(self) -> list[str]:
        """The columns or keys that the command line names."""
        names = (*self._placeholders, self.prompt, self.id, self.source)
        return list(dict.fromkeys(name for name in names if name is not None))

    @property
    def columns(self) -> list[str]:
        """The columns that a table must have."""
        names_prompt = self.template is not None or self.prompt is not None
        return self.names if names_prompt else ["prompt", *self.names]

    def id_of(self, cells: Cells, number: int) -> Any:
        row_id = cells.get("id", number) if self.id is None else _cell(cells, self.id)
        try:
            json.dumps(row_id, allow_nan=False)
        except ValueError:
            raise ValueError("the id is not a finite number") from None
        return row_id

    def source_of(self, cells: Cells) -> str | None:
        return None if self.source is None else _text(cells, self.source)

    def filled_in(self, cells: Cells) -> str | None:
        """What a row puts into --prompt, without the words round it."""
        names = dict.fromkeys(self._placeholders)
        return "\n\n".join(_text(cells, name) for name in names) if names else None

    def prompt_of(self, cells: Cells) -> Any:
        if self.template is not None:
            texts = {name: _text(cells, name).strip() for name in self._placeholders}
            if not any(texts.values()):
                raise ValueError(f"the row has nothing in {listed(texts)}")
            return _BRACES.sub(lambda it: texts[it[1]] if it[1] else it[0][0], self.template)
        keys = _PROMPT_KEYS if self.prompt is None else (self.prompt,)
        present = [key for key in keys if cells.get(key) is not None]
        if len(present) == 1:
            return cells[present[0]]
        fault = f"both {listed(keys, ' and ')}" if present else f"no {listed(keys, ' or ')}"
        raise ValueError(
            f"the row has {fault} (its keys are {listed(cells)}); name the key that holds the "
            "prompt with --prompt-field, or pass --input-format text to take each line as it is"
        )

    @cached_property
    def _placeholders(self) -> list[str]:
        return [match[1] for match in _BRACES.finditer(self.template or "") if match[1]]


def listed(names: Iterable[str], separator: str = ", ") -> str:
    quoted = [json.dumps(name[:60], ensure_ascii=False) for name in names]
    hidden = len(quoted) - _NAMES_SHOWN
    return separator.join(quoted[:_NAMES_SHOWN]) + (f" and {hidden} more" if hidden > 0 else "")


def _cell(cells: Cells, name: str) -> Any:
    if name not in cells:
        raise ValueError(f"the row has no {listed([name])} (its keys are {listed(cells)})")
    return cells[name]


def _text(cells: Cells, name: str) -> str:
    """A cell as text. Null is an empty cell, and other data is spelled as JSON."""
    value = _cell(cells, name)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{listed([name])} holds {json.dumps(value)}")
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
