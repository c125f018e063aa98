"""Learns which of the items that a document's passages give belong in its list.

A small model lists something for nearly every passage. Logistic regression tells the right items by
the model's confidence, by how many of the passages that hold one listed it, and by their words.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

from llamarail._compiled import Compiled
from llamarail._documents.extracting import Extraction
from llamarail._documents.gathering import Candidate, agreed, votes_for
from llamarail._documents.parts import Part, answer_with
from llamarail._learning.learned import ItemWeights
from llamarail._learning.scoring import facts_of
from llamarail._packages import naming_missing_packages
from llamarail._schema.shapes import Array

with naming_missing_packages():
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import LogisticRegression

Features = dict[str, float]

# F1 is highest if all that are right with half that chance are kept, so this is below a half.
_LEAST_CHANCE = 0.35
# With fewer right items than this, or fewer wrong ones, all are kept.
_FEWEST = 5
_WORD = re.compile(r"\w+|[^\w\s]")
_BIAS = ""


class Judged(NamedTuple):
    """An item that the model gave for a labelled document."""

    pointer: str
    features: Features
    is_right: bool


def sifted(weights: ItemWeights, part: Part, items: list[Candidate], text: str) -> list[Candidate]:
    if not (known := weights.get(part.pointer)):
        return agreed(part, items, text)
    features = _features(items, text)
    scores = (sum(known.get(name, 0) * it for name, it in each.items()) for each in features)
    least = math.log(_LEAST_CHANCE / (1 - _LEAST_CHANCE))
    return list(compress(items, (score >= least for score in scores)))


def judged(read: Extraction, label: Any, constraint: Compiled[Any]) -> Iterator[Judged]:
    wanted = facts_of(label, constraint)
    for part, items in read.candidates.items():
        if isinstance(part.collection, Array):
            for item, features in zip(items, _features(items, read.text), strict=True):
                facts = facts_of(answer_with({part: [item.found.data]}), constraint)
                yield Judged(part.pointer, features, facts.keys() <= wanted.keys())


def fitted(items: Sequence[Judged]) -> ItemWeights:
    by_list: dict[str, list[Judged]] = defaultdict(list)
    for item in items:
        by_list[item.pointer].append(item)
    weights = {}
    for pointer, each in by_list.items():
        labels = [it.is_right for it in each]
        if min(sum(labels), len(labels) - sum(labels)) >= _FEWEST:
            columns = DictVectorizer()
            table = columns.fit_transform([it.features for it in each])
            model = LogisticRegression(fit_intercept=False, max_iter=1000).fit(table, labels)
            names = columns.feature_names_
            weights[pointer] = dict(zip(names, model.coef_[0].tolist(), strict=True))
    return weights


def _features(items: list[Candidate], text: str) -> Iterator[Features]:
    """Learned tasks are stored for these, so they must never change."""
    for item, votes in zip(items, votes_for(items, text), strict=True):
        features = {
            _BIAS: 1.0,
            "confidence": math.log(max(item.found.chance, 1e-3)),
            "votes": votes,
        }
        data = item.found.data
        for key, value in data.items() if isinstance(data, dict) else [("", data)]:
            words = _WORD.findall(value if isinstance(value, str) else json.dumps(value)) or [""]
            names = [f"first {_shape(words[0])}", f"last {_shape(words[-1])}"]
            names += [f"length {min(len(words), 5)}", *(f"word {it.casefold()}" for it in words)]
            features |= {f"{key} {name}": 1.0 for name in names}
        yield features


def _shape(word: str) -> str:
    """Such as Aa for Lee, and 0 for 1984."""
    kinds = (
        "A" if it.isupper() else "a" if it.isalpha() else "0" if it.isdigit() else it for it in word
    )
    return "".join(dict.fromkeys(kinds))
