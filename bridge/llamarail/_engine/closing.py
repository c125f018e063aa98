"""Steers a matcher to a valid ending within a budget of tokens."""

from llamarail._engine.endings import MAX_ENDING_BYTES
from llamarail._engine.lexicon import pack
from llamarail._engine.matcher import Matcher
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
            target = self._target(token)
            fits = target != DEAD and self._planner.ends_within(target, budget - 1)
            self._charge()
        return fits

    def mask(self, budget: int) -> Mask:
        """The tokens that fit. It is the matcher's own mask if they all do."""
        plan, mask = self._plan(), self._matcher._mask()
        if self._matcher.is_finished:
            return mask
        with self._lock:
            refused = self._planner.tokens_past(self._state, budget - 1)
            self._charge()
        if refused is None:
            return mask
        if 0 < len(plan) <= budget:
            refused[plan.first] = False
        return mask & ~pack(refused) if refused.any() else mask

    def accept_token(self, token: int) -> bool:
        plan = self._plan()
        if not self._matcher.accept_token(token):
            return False
        if not self._matcher.is_finished:
            with self._lock:
                plans = [plan.rest] if plan and token == plan.first else []
                if (own := self._planner.plan_from(self._target(token))) is not None:
                    plans.append(own)
                self._best = min(plans, key=len, default=None)
                self._charge()
                self._follow_matcher()
        return True

    def _plan(self) -> Plan:
        if self._matcher.is_finished:
            return Plan()
        if self._position != len(self._matcher._tokens):
            with self._lock:
                self._follow_matcher()
                self._best = self._planner.plan_from(self._state)
                self._charge()
        if self._best is None:
            raise ConstraintError(
                f"the text cannot be closed: its shortest ending passes the limit of "
                f"{MAX_ENDING_BYTES:,} bytes, or no tokens of this vocabulary spell it"
            )
        return self._best

    def _follow_matcher(self) -> None:
        """Take the matcher's place, and keep its planner until the next token even if the cache
        drops it. A new planner may break ties otherwise, and lose the plan by which a token fit."""
        self._epoch = self._matcher._current()
        self._planner = self._epoch.planner(self._matcher._index.endings())
        self._state = self._matcher._state
        self._position = len(self._matcher._tokens)

    def _target(self, token: int) -> int:
        known = self._epoch.moves.get((self._state, token))
        return self._epoch.find_move(self._state, token) if known is None else known

    def _charge(self) -> None:
        self._epoch.charge(self._planner.growth())
