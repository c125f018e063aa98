"""Contextual calibration: a label is judged by how much likelier the text makes it.

A small model favours a few labels whatever it reads. This prior is measured once, on a
content-free prompt, and divided out wherever the trie of the labels' tokens branches. Going
token by token costs no steps for each row, and scored as well as judging whole options did.
"""

import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from llamarail._compiled import Compiled
from llamarail._decode.cursor import Cursor
from llamarail._decode.scoring import END, OptionTrie, Scoring, log_sum
from llamarail._engine.masks import allowed_among
from llamarail._grounding.slots import YES_OR_NO
from llamarail._schema.shapes import Object, Schema, String
from llamarail_jit.dfa import Mask

# The weight of a uniform distribution in the prior. It bounds the bias, so a sure model still wins.
_SMOOTHING = 0.1
# The logit penalty for leaving the trie. It is finite, as the budget may need other tokens.
_OFF_TRIE = 30

# For each text in the labels' trie, what to add to the logit of each next token.
Biases = dict[bytes, dict[int, float]]


def leading_labels(constraint: Compiled[object]) -> tuple[str, ...]:
    """How the output can begin, if its first decision is among listed strings.

    For JSON, each text stops before the label's closing quote.
    """
    if not (compiled := constraint.schema) or not constraint.document:
        return constraint.options
    if constraint.is_boolean:
        return tuple(_spelled(it)[:-1] for it in YES_OR_NO)
    stem, colon = "", ":" if compiled.whitespace == "compact" else ": "
    schema: Schema = compiled.root
    match schema.shapes:
        case [Object() as shape] if shape.declared:
            if (key := next(iter(shape.declared))) not in shape.required:
                return ()
            stem, schema = f"{{{_spelled(key)}{colon}", shape.properties[key]
    strings = [it.values for it in schema.shapes if isinstance(it, String) and it.values]
    if len(strings) < len(schema.shapes):
        return ()
    return tuple(dict.fromkeys(stem + _spelled(it)[:-1] for each in strings for it in each))


def biases_from(prior: Scoring, pieces: Sequence[bytes]) -> Biases:
    """A node that the prior did not reach has biases of 0."""
    biases: Biases = {}
    trie = prior.trie
    for node in {*trie.children, *trie.paths}:
        branches = dict.fromkeys(trie.children.get(node, [END]), 0.0)
        if scores := prior.next_scores.get(node):
            logs = np.array(list(scores.values()))
            shares = (1 - _SMOOTHING) * np.exp(logs - log_sum(logs)) + _SMOOTHING / len(logs)
            branches = dict(zip(scores, (-np.log(shares)).tolist(), strict=True))
        biases.setdefault(b"".join(pieces[token] for token in node), {}).update(branches)
    return biases


class Calibration:
    """Follows one generation through the labels' trie."""

    def __init__(self, trie: OptionTrie, biases: Biases) -> None:
        self._ends = trie.end_tokens
        self._biases = biases
        self._longest = max(map(len, biases), default=0)

    def corrected(
        self, logits: NDArray[np.single], mask: Mask, cursor: Cursor
    ) -> NDArray[np.single]:
        if (biases := self._biases.get(bytes(cursor.text[: self._longest + 1]))) is None:
            return logits
        corrected = logits - _OFF_TRIE
        for token, bias in biases.items():
            if token != END:
                corrected[token] = logits[token] + bias
            elif (ends := allowed_among(mask, self._ends)).size:
                # The prior counted every end token, so the allowed ones get the mass of all.
                refused_share = log_sum(logits[self._ends]) - log_sum(logits[ends])
                corrected[ends] = logits[ends] + refused_share + bias
        return corrected


def _spelled(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
