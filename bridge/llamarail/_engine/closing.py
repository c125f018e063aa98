"""Steers a matcher to a valid ending within a budget of tokens."""

import numpy as np

from llamarail._engine.endings import MAX_ENDING_BYTES
from llamarail._engine.lexicon import Flags, pack
from llamarail._engine.matcher import Matcher
from llamarail._engine.memory.detours import DetourPlanner
from llamarail._engine.memory.walker import Cursor
from llamarail._engine.plans import Plan
from llamarail._errors import ConstraintError
from llamarail_jit.dfa import DEAD, Mask


class Closer:
    """A token fits if a known plan, a list of tokens that ends the text, still fits after it.

    A state's plan spells its shortest completion in the fewest tokens. That may take more tokens
    than the rest of the plan that led there, so the better of the two is carried along. Budgets
    count the text tokens still available, and not the end token.
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._lock = matcher._index.lock
        self._cache = matcher._index.cache
        self._memory = matcher._index.program.memory
        self._position = -1
        self._best: Plan | None = None

    def tokens_needed(self) -> int:
        """The smallest budget within which an ending is guaranteed."""
        return len(self._plan())

    def fits(self, token: int, budget: int) -> bool:
        """Whether a token is allowed, and leaves enough of the budget to end the text."""
        plan = self._plan()
        if not 0 <= token < len(self._cache.pieces):
            return False
        if token in self._cache.end_tokens or self._matcher.is_finished:
            return token in self._cache.end_tokens and not plan
        if 0 < len(plan) <= budget and token == plan.first:
            return True
        with self._lock:
            fits = self._ends_within(token, budget - 1)
            self._charge()
        return fits

    def mask(self, budget: int) -> Mask:
        """The tokens that fit. It is the matcher's own mask if they all do."""
        plan, mask = self._plan(), self._matcher._mask()
        if self._matcher.is_finished:
            return mask
        with self._lock:
            refused = self._tokens_over_budget(mask, budget - 1)
            self._charge()
        if refused is None:
            return mask
        if 0 < len(plan) <= budget:
            refused[plan.first] = False
        return mask & ~pack(refused) if refused.any() else mask

    def accept_token(self, token: int) -> bool:
        plan = self._plan()
        plans = [plan.rest] if plan and token == plan.first else []
        if not self._matcher.is_finished and 0 <= token < len(self._cache.pieces):
            with self._lock:
                if (after := self._after(token)) and (own := self._plan_from(after)) is not None:
                    plans.append(own)
                self._charge()
        if not self._matcher.accept_token(token):
            return False
        if not self._matcher.is_finished:
            with self._lock:
                self._best = min(plans, key=len, default=None)
                self._follow_matcher()
        return True

    def _plan(self) -> Plan:
        if self._matcher.is_finished:
            return Plan()
        if self._position != len(self._matcher._tokens):
            with self._lock:
                self._follow_matcher()
                self._best = self._plan_from(self._cursor)
                self._charge()
        if self._best is None:
            raise ConstraintError(
                f"the text cannot be closed: its shortest ending passes the limit of "
                f"{MAX_ENDING_BYTES:,} bytes, or no tokens of this vocabulary spell it"
            )
        return self._best

    def _follow_matcher(self) -> None:
        """Copy the matcher's position, and hold on to its planner until the next token.

        The cache may drop the planner meanwhile. A new one could break ties differently, and so
        lose the plan that made a token fit.
        """
        self._epoch = self._matcher._current()
        self._planner = self._epoch.planner(self._matcher._index.endings())
        self._walker = self._matcher._walker(self._epoch)
        self._detours = self._memory and DetourPlanner(self._planner, self._walker, self._memory)
        self._cursor = Cursor(self._matcher._state, self._matcher._scanners)
        self._position = len(self._matcher._tokens)

    def _after(self, token: int) -> Cursor | None:
        state, piece = self._cursor.state, self._cache.pieces[token]
        if not piece:
            return None
        if self._memory:
            return self._walker.advance(self._cursor, piece)
        target = self._epoch.moves.get((state, token))
        target = self._epoch.find_move(state, token) if target is None else target
        return None if target == DEAD else Cursor(target)

    def _plan_from(self, cursor: Cursor) -> Plan | None:
        if self._detours:
            return self._detours.plan_from(cursor)
        return self._planner.plan_from(cursor.state)

    def _ends_within(self, token: int, budget: int) -> bool:
        if not (after := self._after(token)):
            return False
        if self._detours:
            return self._detours.ends_within(after, budget)
        return self._planner.ends_within(after.state, budget)

    def _tokens_over_budget(self, mask: Mask, budget: int) -> Flags | None:
        """Tokens are judged by the state that they lead to, and singly if they risk a repeat."""
        state = self._cursor.state
        if not self._detours:
            return self._planner.tokens_over_budget(state, budget)
        refused = self._planner.tokens_over_budget(state, budget, self._detours.reserve)
        rechecker = self._epoch.rechecker(self._walker)
        for token in rechecker.maybe_at_risk(self._cursor, mask):
            fits = self._ends_within(token, budget)
            if refused is None and not fits:
                refused = np.zeros(len(self._cache.pieces), np.bool_)
            if refused is not None:
                refused[token] = not fits
        return refused

    def _charge(self) -> None:
        self._epoch.charge(self._planner.growth())
