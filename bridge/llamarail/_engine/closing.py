"""`Closer`: steers a matcher to a valid ending within a budget of tokens.

`endings.py` finds the shortest texts in a program, and `planner.py` spells them for a DFA state.
Neither knows the matcher's memory, so an ending takes a *detour* here wherever it risks a repeat.
"""

import heapq
import re
from collections.abc import Hashable
from itertools import count

import numpy as np

from llamarail._engine.endings import BYTES_BY_PREFERENCE, MAX_ENDING_BYTES, concat, flatten
from llamarail._engine.lexicon import Flags
from llamarail._engine.masks import pack
from llamarail._engine.matcher import Matcher, mask_of, position_of
from llamarail._engine.memory.walker import Cursor, is_at_risk, is_new, risky_bytes
from llamarail._engine.planner import Plan
from llamarail._errors import ConstraintError
from llamarail_jit.dfa import AT_ITEM_END, AT_KEY_END, DEAD, Mask

# The margin for each value that a detour replaces, as the text around it may take more tokens.
_SPLIT_TOKENS = 8
_UP_TO_COMMA = re.compile(rb"[^,]*,|[^,]+")


class Closer:
    """A token fits if a known plan, a list of tokens that ends the text, still fits after it.

    A state's own plan may take more tokens than the rest of the plan that led there, so the better
    of the two is carried along. Budgets count the text tokens still available, and not the end
    token. Whoever else moves the matcher must roll it back.
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._follow_matcher()
        self._lock, self._cache = self._index.lock, self._index.cache
        self._memory = memory = self._index.program.memory
        self._spare_bytes = memory.spare_bytes if memory else 0
        with self._lock:
            self._best = Plan() if matcher.is_finished else self._plan_from(self._cursor)
            self._charge()

    def tokens_needed(self) -> int:
        """The smallest budget within which an ending is guaranteed."""
        return len(self._plan())

    def fits(self, token: int, budget: int) -> bool:
        """Whether a token is allowed, and leaves enough of the budget to end the text."""
        plan = self._plan()
        if token in self._cache.end_tokens:
            return not plan
        if 0 < len(plan) <= budget and token == plan.first:
            return True
        with self._lock:
            fits = self._ends_within(token, budget - 1)
            self._charge()
        return fits

    def mask(self, budget: int) -> Mask:
        """The tokens that fit. It is the matcher's own mask if they all do."""
        plan, mask = self._plan(), mask_of(self._matcher)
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
        with self._lock:
            if (after := self._after(token)) and (own := self._plan_from(after)) is not None:
                plans.append(own)
            self._charge()
        if not self._matcher.accept_token(token):
            return False
        self._best = Plan() if self._matcher.is_finished else min(plans, key=len, default=None)
        self._follow_matcher()
        return True

    def _plan(self) -> Plan:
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
        self._index, self._epoch, self._walker, self._cursor = position_of(self._matcher)
        self._planner = self._epoch.planner(self._index.endings)

    def _charge(self) -> None:
        self._epoch.charge(self._planner.growth())

    def _after(self, token: int) -> Cursor | None:
        """Where a token leads, if it is text and is allowed."""
        state, pieces = self._cursor.state, self._cache.pieces
        if self._matcher.is_finished or not 0 <= token < len(pieces) or not pieces[token]:
            return None
        if self._memory:
            return self._walker.advance(self._cursor, pieces[token])
        target = self._epoch.moves.get((state, token))
        target = self._epoch.find_move(state, token) if target is None else target
        return None if target == DEAD else Cursor(target)

    def _tokens_over_budget(self, mask: Mask, budget: int) -> Flags | None:
        """Tokens are judged by the state that they lead to, and singly if they risk a repeat."""
        refused = self._planner.tokens_over_budget(self._cursor.state, budget, self._reserve)
        if not self._memory:
            return refused
        for token in self._epoch.rechecker(self._walker).maybe_at_risk(self._cursor, mask):
            fits = self._ends_within(token, budget)
            if refused is None and not fits:
                refused = np.zeros(len(self._cache.pieces), np.bool_)
            if refused is not None:
                refused[token] = not fits
        return refused

    def _ends_within(self, token: int, budget: int) -> bool:
        if not (after := self._after(token)) or not (safe := self._leave_risk(after)):
            return False
        if (text := self._planner.shortest(safe.state)) is None:
            return False
        detour = len(safe.text) - len(after.text)
        if self._planner.bytes_fit(detour + len(text) + self._reserve(safe.state), budget):
            return True
        plan = self._plan_from(after)
        return plan is not None and len(plan) <= budget

    def _plan_from(self, start: Cursor) -> Plan | None:
        """It spells what comes after the cursor's own `text`."""
        planner, written = self._planner, len(start.text)
        cursor = self._leave_risk(start)
        while cursor and len(cursor.text) <= MAX_ENDING_BYTES:
            if (rest := planner.shortest(cursor.state)) is None:
                break
            if not (rest and self._spare_bytes):  # Only a minimum makes an ending add values.
                return planner.spell(concat(cursor.text[written:], rest))
            for part in _UP_TO_COMMA.findall(flatten(rest)):
                cursor = self._walker.advance(cursor, part)
                if not cursor or is_at_risk(cursor.scanners):
                    break
            cursor = cursor and self._leave_risk(cursor)
        return None

    def _reserve(self, state: int) -> int:
        """The most tokens that distinct values add to a state's plan, if it is not at risk."""
        if not self._spare_bytes:
            return 0
        text, values = flatten(self._planner.shortest(state) or b""), 0
        while text:
            state, read, events = self._walker.automaton.advance_to_event(state, text)
            text, values = text[read:], values + bool(events & (AT_ITEM_END | AT_KEY_END))
        return values * (self._spare_bytes + _SPLIT_TOKENS)

    def _leave_risk(self, start: Cursor) -> Cursor | None:
        """A* search for the cursor out of risk whose whole text can end soonest."""
        if not is_at_risk(start.scanners):
            return start
        walker, order = self._walker, count()
        queue = [(0, True, 0, next(order), start)]
        visited: set[Hashable] = set()
        while queue:
            _, at_risk, *_, cursor = heapq.heappop(queue)
            if not at_risk or walker.automaton.accepts(cursor.state):
                return cursor
            for byte in self._choices(cursor) if is_new(cursor, visited) else ():
                after = walker.advance(cursor, bytes([byte]))
                if after and (rest := self._planner.shortest(after.state)) is not None:
                    total, at_risk = len(after.text) + len(rest), is_at_risk(after.scanners)
                    heapq.heappush(queue, (total, at_risk, len(rest), next(order), after))
        return None

    def _choices(self, cursor: Cursor) -> list[int]:
        """The next bytes, best first. Of the safe ones that lead to one state, one is enough."""
        risky, moves = risky_bytes(cursor.scanners), self._walker.automaton.moves(cursor.state)
        choices: dict[Hashable, int] = {}
        for byte in filter(self._walker.next_bytes(cursor).__contains__, BYTES_BY_PREFERENCE):
            choices.setdefault(
                (moves[byte], byte if risky is None or byte in risky else None), byte
            )
        return list(choices.values())
