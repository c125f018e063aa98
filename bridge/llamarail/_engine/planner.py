"""Says how many tokens each state of an automaton needs to end its text."""

from collections.abc import Callable, Sequence

import numpy as np

from llamarail._engine.automaton import Automaton
from llamarail._engine.completions import Completions
from llamarail._engine.endings import Endings
from llamarail._engine.lexicon import Flags
from llamarail._engine.plans import Plan, Speller
from llamarail._engine.rope import Rope
from llamarail_jit.dfa import DEAD, Ints, Lexicon

_ENTRY_BYTES = 192  # What one remembered array costs in a dict, apart from its data.


class Planner:
    def __init__(
        self,
        automaton: Automaton,
        endings: Endings,
        pieces: Sequence[bytes],
        lexicon: Lexicon,
        spells_every_byte: bool,
    ) -> None:
        self._automaton = automaton
        self._lexicon = lexicon
        self._token_count = len(pieces)
        self._spells_every_byte = spells_every_byte
        self._completions = Completions(automaton, endings)
        self._speller = Speller(pieces, lexicon.everything, automaton.lookahead)
        self._successors: dict[int, Ints] = {}
        self._successor_bytes = 0
        self._reported_bytes = 0

    def shortest(self, state: int) -> Rope | None:
        return self._completions.shortest(state)

    def spell(self, text: Rope) -> Plan | None:
        return self._speller.spell(text)

    def plan_from(self, state: int) -> Plan | None:
        text = self.shortest(state)
        return None if text is None else self.spell(text)

    def bytes_fit(self, count: int, budget: int) -> bool:
        """Whether any text of so many bytes surely fits, with no need to spell it."""
        return count <= budget and self._spells_every_byte

    def ends_within(self, state: int, budget: int) -> bool:
        text = self.shortest(state)
        if text is not None and self.bytes_fit(len(text), budget):
            return True
        plan = self.plan_from(state)
        return plan is not None and len(plan) <= budget

    def tokens_over_budget(
        self, state: int, budget: int, reserve: Callable[[int], int] = lambda state: 0
    ) -> Flags | None:
        """The tokens after which the text cannot end within the budget, or None if there are none.

        `reserve` gives the margin, in tokens, to add to a state's plan.
        """
        targets = None
        if state not in self._successors:
            targets = self._targets(state)
            self._successors[state] = np.unique(targets[targets != DEAD])
            self._successor_bytes += _ENTRY_BYTES + self._successors[state].nbytes
        too_far = [
            to
            for to in self._successors[state].tolist()
            if not self.ends_within(to, budget - reserve(to))
        ]
        if not too_far:
            return None
        return np.isin(self._targets(state) if targets is None else targets, too_far)

    def growth(self) -> int:
        """The bytes of memory taken since the last call."""
        before = self._reported_bytes
        self._reported_bytes = self._completions.size + self._speller.size + self._successor_bytes
        return self._reported_bytes - before

    def _targets(self, state: int) -> Ints:
        """The state that each token leads to."""
        targets = np.full(self._token_count, DEAD, np.int32)
        mask = np.empty_like(self._lexicon.plain_masks[0])
        self._automaton.fill_mask(self._lexicon, state, mask, targets)
        return targets
