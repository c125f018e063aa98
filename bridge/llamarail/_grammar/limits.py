"""Bounds on compiling, so that a hostile constraint gives an error and not a hang."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from llamarail._errors import ConstraintError

MAX_SOURCE_LENGTH = 8_000_000
MAX_NESTING = 100
MAX_STATES = 50_000
MAX_COUNT = 2**31 - 2
# A step is about a microsecond. Counting steps, not time, gives every machine the same verdict.
MAX_STEPS = 3_000_000


class LimitError(ConstraintError):
    """A constraint is past one of the documented limits."""

    is_placed = False

    @classmethod
    def past(cls, limit: int, unit: str) -> "LimitError":
        return cls(f"the constraint is too large: it passes the limit of {limit:,} {unit}")

    def at(self, place: str) -> "LimitError":
        """The same error with its place, unless it already has a more precise one."""
        return self if self.is_placed else _PlacedLimitError(f"{self}, in {place}")


class _PlacedLimitError(LimitError):
    is_placed = True


class _Budget:
    def __init__(self, steps: int, counts_all: bool) -> None:
        self.steps = steps
        self.counts_all = counts_all
        self.failed_attempts = 0

    def __enter__(self) -> None:
        self._token = _budget.set(_budget.get() or self)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _budget.reset(self._token)
        if kind is RecursionError:
            raise LimitError.past(MAX_NESTING, "levels of nesting") from None


_budget: ContextVar[_Budget | None] = ContextVar("budget", default=None)


def bounded_work(*, counts_all: bool = False) -> AbstractContextManager[None]:
    """Give the enclosed compilation one budget, and turn a `RecursionError` into a `LimitError`.

    Counting all the work bounds the time. Reading and writing GBNF do so, as even linear work on a
    grammar of the largest size would take many seconds. Otherwise a large but plain constraint may
    take as long as it needs, and only work that can explode is counted.
    """
    return _Budget(MAX_STEPS, counts_all)


@contextmanager
def at_most(steps: int) -> Iterator[None]:
    """Give the enclosed work a part of the budget. If that runs out, the rest is still there."""
    steps = min(steps, steps_left())
    whole = _budget.get()
    share = _Budget(steps, whole is None or whole.counts_all)
    token = _budget.set(share)
    try:
        with share:
            yield
    finally:
        _budget.reset(token)
        spend(steps - max(share.steps, 0))


@contextmanager
def attempt() -> Iterator[None]:
    """Enclose work that can be done without. If it passes a limit, its steps are given back.

    Each such failure halves what later attempts may take, so all of them together stay bounded.
    """
    whole = _budget.get() or _Budget(MAX_STEPS, counts_all=False)
    before = whole.steps
    withheld = max(before - (MAX_STEPS >> whole.failed_attempts), 0)
    whole.steps -= withheld
    try:
        yield
    except LimitError:
        whole.steps = before - withheld
        whole.failed_attempts += 1
        raise
    finally:
        whole.steps += withheld


def steps_left() -> int:
    budget = _budget.get()
    return budget.steps if budget else MAX_STEPS


def spend(steps: int) -> None:
    """Charge work to the current budget. Where its size is known, do so before the work."""
    if budget := _budget.get():
        budget.steps -= steps
        if budget.steps < 0:
            raise LimitError.past(MAX_STEPS, "compile steps")


def spend_linear(steps: int) -> None:
    """Charge work that cannot explode, if the budget counts that too."""
    if (budget := _budget.get()) and budget.counts_all:
        budget.steps -= steps  # Not through `spend`, as this runs in the innermost loops.
        if budget.steps < 0:
            raise LimitError.past(MAX_STEPS, "compile steps")


def check_states(count: int) -> None:
    if count > MAX_STATES:
        raise LimitError.past(MAX_STATES, "automaton states")


def check_source(source: str) -> None:
    if len(source) > MAX_SOURCE_LENGTH:
        raise LimitError.past(MAX_SOURCE_LENGTH, "characters of source")
