"""Steers a matcher to a valid ending within a budget of tokens."""

import numpy as np

from llamarail._engine.completions import MAX_ENDING_BYTES, Completions, Endings
from llamarail._engine.index import Generation, Index
from llamarail._engine.lexicon import pack
from llamarail._engine.matcher import Matcher
from llamarail._errors import ConstraintError
from llamarail_jit.dfa import DEAD, UNBOUNDED, Ints, Mask
from llamarail_jit.tokens import fewest_tokens

_MAX_REMEMBERED_STATES = 16


class Closer:
    """A token fits if a known plan, a list of tokens that ends the text, still fits after it.

    A state's plan spells its shortest completion in the fewest tokens. That may take more tokens
    than the rest of the plan that led there, so the better of the two is carried along. Budgets
    count the text tokens still available, and not the end token.
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._index = matcher._index
        self._shelf = matcher._index.shelf
        self._planner: _Planner | None = None
        self._carried: list[int] | None = None

    def tokens_needed(self) -> int:
        """The smallest budget within which an ending is guaranteed."""
        return len(self._plan())

    def fits(self, token: int, budget: int) -> bool:
        """Whether a token is allowed, and leaves enough of the budget to end the text."""
        matcher = self._matcher
        plan = self._plan()
        if not 0 <= token < len(self._shelf.pieces):
            return False
        if token in self._shelf.end_tokens or matcher.is_finished:
            return token in self._shelf.end_tokens and not plan
        if plan and token == plan[0] and len(plan) <= budget:
            return True
        with self._index.lock:
            planner = self._current()
            target = planner.generation.find_move(matcher._state, token)
            return target != DEAD and planner.ends_within(target, budget - 1)

    def mask(self, budget: int) -> Mask:
        """The tokens that fit. It is the matcher's own mask if they all do."""
        plan, mask = self._plan(), self._matcher._mask()
        if self._matcher.is_finished:
            return mask
        with self._index.lock:
            planner = self._current()
            landing, targets = planner.landing(self._matcher._state)
            too_far = [target for target in targets if not planner.ends_within(target, budget - 1)]
        if not too_far:
            return mask
        refused = np.isin(landing, too_far)
        if plan and len(plan) <= budget:
            refused[plan[0]] = False
        return mask & ~pack(refused) if refused.any() else mask

    def accept_token(self, token: int) -> bool:
        plan = self._plan()
        if not self._matcher.accept_token(token):
            return False
        self._carried = plan[1:] if plan and token == plan[0] else None
        return True

    def _plan(self) -> list[int]:
        if self._matcher.is_finished:
            return []
        with self._index.lock:
            plan = self._current().plan_from(self._matcher._state)
        plans = [known for known in (self._carried, plan) if known is not None]
        if not plans:
            raise ConstraintError(
                f"the text cannot be closed: its shortest ending passes the limit of "
                f"{MAX_ENDING_BYTES:,} bytes, or no tokens of this vocabulary spell it"
            )
        return min(plans, key=len)

    def _current(self) -> "_Planner":
        """The planner for the matcher's generation. It needs the index's lock."""
        generation = self._matcher._current()
        if self._planner is None or self._planner.generation is not generation:
            self._planner = _Planner(self._index, generation)
        return self._planner


class _Planner:
    """Remembers the endings of one generation's states."""

    def __init__(self, index: Index, generation: Generation) -> None:
        if index.endings is None:
            index.endings = Endings(index.program)
        self.generation = generation
        self._shelf = index.shelf
        self._completions = Completions(generation.automaton, index.endings)
        self._texts: dict[int, bytes | None] = {}
        self._plans: dict[int, list[int] | None] = {}
        self._landings: dict[int, tuple[Ints, list[int]]] = {}

    def _text_from(self, state: int) -> bytes | None:
        if state not in self._texts:
            self._texts[state] = self._completions.shortest(state)
        return self._texts[state]

    def ends_within(self, state: int, budget: int) -> bool:
        text = self._text_from(state)
        if text is not None and len(text) <= budget and self._shelf.spells_every_byte:
            return True
        plan = self.plan_from(state)
        return plan is not None and len(plan) <= budget

    def plan_from(self, state: int) -> list[int] | None:
        text = self._text_from(state)
        if text is not None and state not in self._plans:
            counts = np.full(len(text) + 1, UNBOUNDED, np.int32)
            counts[-1] = 0
            first_tokens = np.empty(len(text), np.int32)
            fewest_tokens(self._shelf.lexicon.everything, text, counts, first_tokens)
            plan, at = [], 0
            while counts[0] < UNBOUNDED and at < len(text):
                plan.append(int(first_tokens[at]))
                at += len(self._shelf.pieces[plan[-1]])
            self._plans[state] = plan if at == len(text) else None
        return self._plans.get(state)

    def landing(self, state: int) -> tuple[Ints, list[int]]:
        """The state that each token leads to, and those states each once."""
        if state not in self._landings:
            if len(self._landings) == _MAX_REMEMBERED_STATES:
                del self._landings[next(iter(self._landings))]
            landing = np.full(len(self._shelf.pieces), DEAD, np.int32)
            self.generation.automaton.fill_mask(
                self._shelf.lexicon, state, np.empty_like(self._shelf.end_mask), landing
            )
            self._landings[state] = (landing, np.unique(landing[landing != DEAD]).tolist())
        return self._landings[state]
