"""Which columns or keys of a row make its prompt, its id and its source."""

import json
import math
import re
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from llamarail._cli import exact_json
from llamarail._cli.console import UsageError, listed
from llamarail._errors import warn
from llamarail._images import Image, read_images

Cells = Mapping[str, Any]

_PROMPT_KEYS = ("prompt", "messages")
# With neither of those, a row's text may be here. It is then read as `extract` does.
DOCUMENT = "document"
# Where the review page saves a row's pictures.
IMAGES = "images"
# Not `str.format`, whose names cannot hold the dots, colons and brackets that headings have.
_BRACES = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")
_JSON_KEY = re.compile(r"""\s*(["']).*?\1\s*:""")
_INDEX = re.compile(r"\[([0-9]+)\]")
_ABSENT = object()


@dataclass(frozen=True)
class Fields:
    """The values of --prompt, and of the flags that end in -field."""

    template: str | None = None
    prompt: str | None = None
    id: str | None = None
    source: str | None = None
    label: str | None = None
    image: str | None = None

    @classmethod
    def of(cls, arguments: Namespace) -> Self:
        given = vars(arguments)
        kinds = ("prompt", "id", "source", "label", "image")
        return cls(arguments.prompt, **{kind: given.get(f"{kind}_field") for kind in kinds})

    def __post_init__(self) -> None:
        if self.template is None:
            return
        if any(map(_JSON_KEY.match, self.placeholders)):
            raise UsageError(
                "--prompt holds JSON, whose braces would name a column or key; write {{ and }} "
                'for its braces, as in {{"label": "spam"}}'
            )
        if any(match[0] in ("{", "}") for match in _BRACES.finditer(self.template)):
            raise UsageError("--prompt has a brace with no name in it; write {{ or }} for a brace")
        if not self.placeholders:
            raise UsageError("--prompt names no column or key, as {Subject} would")

    @cached_property
    def placeholders(self) -> list[str]:
        names = (match[1] for match in _BRACES.finditer(self.template or "") if match[1])
        return list(dict.fromkeys(names))

    @property
    def wording(self) -> str:
        """What the model reads round a row's cells, whatever those are called."""
        return _BRACES.sub(lambda it: "{}" if it[1] else it[0], self.template or "{_}")

    @property
    def names(self) -> list[str]:
        """The columns or keys that the command line names."""
        names = (*self.placeholders, self.prompt, self.id, self.source, self.label, self.image)
        return list(dict.fromkeys(name for name in names if name is not None))

    @property
    def columns(self) -> list[str]:
        """The columns that a table must have. The first is part of the prompt."""
        names_prompt = any(it is not None for it in (self.template, self.prompt, self.image))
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

    def images_of(self, cells: Cells, folder: Path) -> list[Image]:
        """Paths count from `folder`. Under `images`, only `data:` URLs are taken unasked."""
        if self.image and (self.image in cells or IMAGES not in cells):
            names = _listed_in(_cell(cells, self.image))
        else:
            given = _listed_in(cells.get(IMAGES))
            names = [it for it in given if it.startswith("data:")]
            if names != given and self.template is self.prompt is None:
                warn(f'the files under "{IMAGES}" are read only with --image-field {IMAGES}')
        return read_images(
            it if "://" in it or it.startswith("data:") else folder / it for it in names
        )

    def quotable_in(self, cells: Cells) -> dict[str, str]:
        """The cells that quotes are taken from, by name, unless they are taken from the prompt."""
        names = self.placeholders if self.source is None else [self.source]
        return {name: _text(cells, name) for name in names}

    def prompt_of(self, cells: Cells) -> Any:
        if self.template is None:
            has_none = self.image and not (self.prompt or cells.keys() & _PROMPT_KEYS)
            return "" if has_none else _cell(cells, self.prompt_key(cells))
        texts = {name: _text(cells, name).strip() for name in self.placeholders}
        if not any(texts.values()) and not (self.image and _cell(cells, self.image)):
            raise ValueError(f"the row has nothing in {listed(texts)}")
        return _BRACES.sub(lambda it: texts[it[1]] if it[1] else it[0][0], self.template)

    def is_document(self, cells: Cells) -> bool:
        return (
            self.template is self.prompt is self.image is None
            and self.prompt_key(cells) == DOCUMENT
        )

    def prompt_key(self, cells: Cells) -> str:
        keys = _PROMPT_KEYS if self.prompt is None else (self.prompt,)
        present = [key for key in keys if _look_up(cells, key) not in (None, _ABSENT)]
        if not present and self.prompt is None and isinstance(cells.get(DOCUMENT), str):
            return DOCUMENT
        if len(present) == 1:
            return present[0]
        fault = f"both {listed(keys, ' and ')}" if present else f"no {listed(keys, ' or ')}"
        raise ValueError(
            f"the row has {fault} (its keys are {listed(cells)}); name the key that holds the "
            "prompt with --prompt-field, or pass --input-format text to take each line as it is"
        )


def _listed_in(cell: Any) -> list[str]:
    return [str(it) for it in (cell if isinstance(cell, list) else [cell]) if it]


def _look_up(data: Any, name: str) -> Any:
    """The value of a key, or else the one at a path such as user.name, tags.0 or tags[0]."""
    if data is None:
        return None
    if isinstance(data, list):
        data = {str(index): item for index, item in enumerate(data)}
    if not isinstance(data, Mapping):
        return _ABSENT
    if name in data:
        return data[name]
    steps = _INDEX.sub(r".\1", name).split(".")
    for count in range(len(steps) - 1, 0, -1):
        if (key := ".".join(steps[:count])) in data:
            return _look_up(data[key], ".".join(steps[count:]))
    return _ABSENT


def _cell(cells: Cells, name: str) -> Any:
    if (value := _look_up(cells, name)) is _ABSENT:
        raise ValueError(f"the row has no {listed([name])} (its keys are {listed(cells)})")
    return value


def _text(cells: Cells, name: str) -> str:
    """A cell as text. Null is an empty cell, and other data is spelled as JSON."""
    value = _cell(cells, name)
    if type(value) is float and not math.isfinite(value):
        raise ValueError(f"{listed([name])} holds {json.dumps(value)}")
    if value is None or isinstance(value, str):
        return value or ""
    return exact_json.dumps(value)
