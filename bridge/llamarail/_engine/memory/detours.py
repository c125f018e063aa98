"""Plans endings that repeat nothing: the DFA's shortest, with a detour wherever that is at risk."""

import heapq
import re
from collections.abc import Hashable
from itertools import count

from llamarail._engine.endings import BYTES_BY_PREFERENCE, MAX_ENDING_BYTES
from llamarail._engine.memory.walker import Cursor, Walker, is_at_risk, is_new, risky_bytes
from llamarail._engine.planner import Planner
from llamarail._engine.plans import Plan
from llamarail._engine.program import Memory
from llamarail._engine.rope import concat, flatten
from llamarail_jit.dfa import AT_ITEM_END, AT_KEY_END

# The margin for each value that a detour replaces, as the text around it may take more tokens.
_SPLIT_TOKENS = 8
_UP_TO_COMMA = re.compile(rb"[^,]*,|[^,]+")


class DetourPlanner:
    """`Planner` for cursors. A plan spells what comes after the cursor's own `text`."""

    def __init__(self, planner: Planner, walker: Walker, memory: Memory) -> None:
        self._planner = planner
        self._walker = walker
        self._spare_bytes = memory.spare_bytes

    def plan_from(self, start: Cursor) -> Plan | None:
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

    def ends_within(self, start: Cursor, budget: int) -> bool:
        if not (cursor := self._leave_risk(start)):
            return False
        text = self._planner.shortest(cursor.state)
        detour = len(cursor.text) - len(start.text)
        if text is not None and self._planner.bytes_fit(
            detour + len(text) + self.reserve(cursor.state), budget
        ):
            return True
        plan = self.plan_from(start)
        return plan is not None and len(plan) <= budget

    def reserve(self, state: int) -> int:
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
        walker, order = self._walker, count()
        queue = [(0, is_at_risk(start.scanners), 0, next(order), start)]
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
