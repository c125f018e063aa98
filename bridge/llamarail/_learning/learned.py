"""`Learned`: a learned task, and the file that holds it. Every release must open every version."""

import hashlib
import json
import os
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator, TypeAdapter, ValidationError

from llamarail._compiled import Compiled
from llamarail._errors import LearnedError
from llamarail._files import write_text
from llamarail._learning.places import Place
from llamarail._learning.report import Report
from llamarail._learning.rows import Labelled
from llamarail._tasks.settings import Options, Settings

FORMAT = "llamarail learned task"
# Version 2 is for a task that was learned from documents. It adds `item_weights`.
VERSIONS = (1, 2)
FIRST_BYTES = f'{{"format": "{FORMAT}"'.encode()
# The options that shape an answer. A learned task holds them, as its figures rest on them.
HELD_OPTIONS = (
    *("instruction", "locale", "describe", "thinking", "thinking_budget", "thinking_end"),
    *("temperature", "top_k", "top_p", "min_p", "repeat_penalty", "seed"),
)


def _encoded(array: NDArray[np.float32]) -> dict[str, Any]:
    return {"shape": array.shape, "float32": b64encode(array.astype("<f4").tobytes()).decode()}


def _decoded(data: dict[str, Any]) -> NDArray[np.float32]:
    return np.frombuffer(b64decode(data["float32"]), "<f4").reshape(data["shape"])


Weights = Annotated[NDArray[np.float32], PlainValidator(_decoded), PlainSerializer(_encoded)]
# By a list's pointer, the weight of each feature of its items.
ItemWeights = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Classifier:
    """What was learned at one place. Its weights end in an axis each for groups and classes."""

    place: Place
    own_weights: Weights
    name_weights: Weights
    bias: Weights
    # One for each row that was learned from, to multiply its likeness to the text.
    row_weights: Weights
    # The features are standardised by the first two. All are empty where there are no logits.
    mean: Weights
    scale: Weights
    feature_weights: Weights
    # Turns scores into logits.
    sharpness: float


@dataclass(frozen=True)
class Examples:
    """Which rows a prompt shows: the same ones for all, or for each the `nearest` of them."""

    rows: tuple[int, ...] = ()
    nearest: int = 0

    def shown(self, likeness: NDArray[np.float32]) -> tuple[int, ...]:
        """For a text that is so like each row. The nearest is last, where a model heeds it most."""
        if not self.nearest:
            return self.rows
        rows = np.array(self.rows)
        return tuple(rows[np.argsort(likeness[rows])[-self.nearest :]].tolist())


@dataclass(frozen=True)
class Contents:
    """What the file holds, beside its format, its version and its checksum."""

    # Hashes of what it was learned for.
    model: str
    constraint: str
    options: dict[str, Any]
    # All that were given. Those that are `used` have no duplicates among them.
    rows: list[Labelled]
    used: list[int]
    # One for each text whose rows have different labels.
    disputed: list[int]
    # The rest count among the rows that are used.
    examples: Examples
    classifiers: list[Classifier]
    max_error: float | None
    threshold: float | None
    report: Report
    # The flags that made the prompts, if the command line did.
    flags: dict[str, str | None] = field(default_factory=dict)
    # Set if the rows were read in passages, as every text then is.
    item_weights: ItemWeights | None = None

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = _ADAPTER.dump_python(self, mode="json")
        if data["item_weights"] is None:  # A batch's stamps have a hash of version 1's data.
            del data["item_weights"]
        return data

    def with_options(self, options: Options) -> Options:
        """For learning again: the new options, and its own where there is none."""
        return cast(Options, self.options | dict(options))


_ADAPTER = TypeAdapter(Contents)


class Learned:
    """What `learn` found. Pass it as `learned=`, with the same model and constraint.

    `report` scores it on rows that were held out. It holds the labelled rows' text.
    """

    def __init__(self, contents: Contents, path: str | None = None) -> None:
        self._contents = contents
        self._path = path

    @property
    def report(self) -> Report:
        return self._contents.report

    def __repr__(self) -> str:
        return f"<Learned from {len(self._contents.rows):,} rows, scoring {self.report.score:.2f}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one JSON file. If that fails, whatever was at `path` stays as it was."""
        data = self._contents.as_data()
        version = VERSIONS["item_weights" in data]
        head = {"format": FORMAT, "version": version, "checksum": digest(data)}
        write_text(os.fspath(path), json.dumps(head | data) + "\n")
        self._path = os.fspath(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote. Nothing in it is run."""
        return cls(parse_contents(Path(path).read_bytes(), os.fspath(path)), os.fspath(path))


def contents_of(learned: Learned) -> Contents:
    return learned._contents


def parse_contents(text: bytes, path: str) -> Contents:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict) or data.pop("format", None) != FORMAT:
        raise LearnedError(f"{path} is not a learned task, or is cut short")
    if data.pop("version", None) not in VERSIONS:
        raise LearnedError(f"{path} was written by a later release of llamarail")
    try:
        if data.pop("checksum", None) != digest(data):
            raise ValueError("it has been edited or damaged")
        return _ADAPTER.validate_python(data)
    except (KeyError, TypeError, ValueError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise LearnedError(f"{path} cannot be read: {cause}") from None


def check_learned_for(learned: Learned, constraint: Compiled[Any], model: list[str] | None) -> None:
    """`model` is the model's identity, if it is known yet."""
    if constraint_digest(constraint) != learned._contents.constraint:
        other = "constraint"
    elif model is not None and digest(model) != learned._contents.model:
        other = "model"
    else:
        return
    command = f"llamarail learn {learned._path or 'FILE'} CONSTRAINT MODEL -o NEW"
    raise LearnedError(
        f"{learned._path or 'this task'} was learned for another {other}. Learn again from its "
        f"rows, with `{command}`, or in Python with model.learn(learned, constraint)"
    )


def with_held_options(options: Options) -> Options:
    """A call's options, and those that its learned task holds. They must not differ."""
    given: dict[str, Any] = dict(options)
    if not isinstance(learned := given.pop("learned"), Learned):
        kind = type(learned).__name__
        raise TypeError(f"learned must be a Learned, as from Learned.load(path), not {kind}")
    if given.get("examples"):
        raise LearnedError("a learned task chooses its own examples, so it takes no others")
    held = learned._contents.options
    asked = Settings(**{name: given[name] for name in HELD_OPTIONS if name in given})
    for name in held.keys() & given.keys():
        if getattr(asked, name) != held[name]:
            raise LearnedError(
                f"the task was learned with {name}={held[name]!r:.80}: leave {name} out, "
                "or learn again with the new one"
            )
    return cast(Options, given | held)


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def constraint_digest(constraint: Compiled[Any]) -> str:
    """It hashes what the user wrote, and not the grammar, so that an upgrade leaves it the same."""
    unbound = constraint.unbound
    if unbound.schema and unbound.document:
        # The order of the keys matters, so they must not be sorted.
        return digest([json.dumps(unbound.document()), unbound.schema.whitespace])
    return digest(unbound.options or unbound.pattern or unbound.describe())
