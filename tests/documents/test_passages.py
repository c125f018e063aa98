import random
from itertools import pairwise

import pytest

from llamarail._documents.passages import passages
from llamarail._grounding.source import Source
from tests.support.documents import filler


@pytest.mark.parametrize("seed", range(40))
def test_passages_cover_any_text_and_keep_to_their_size(seed):
    rng = random.Random(seed)
    pieces = rng.sample(["a", "Word", " ", ". ", "\n", "\n\n", "。", "字", "😀", ", ", " " * 90], 4)
    text, size = "".join(rng.choices(pieces, k=2000)), rng.choice([8, 50, 500])
    spans = list(passages(text, size))
    covered = {at for start, end in spans for at in range(start, end)}
    assert all(at in covered for at, it in enumerate(text) if not it.isspace())
    assert all(0 < end - start <= size for start, end in spans)
    assert sum(end - start for start, end in spans) <= 2 * len(text)


def test_they_end_at_sentences_and_overlap():
    text = filler(5000).replace("river", "Dr. Lee")
    spans = list(passages(text, 500))
    assert all(text[end - 1] == "." and not text[:end].endswith("Dr.") for _, end in spans)
    assert all(second[0] < first[1] for first, second in pairwise(spans))


def test_places_found_in_windows_are_those_of_the_whole_text():
    text = filler(70_000).replace("stone window", "stone\n   window").replace("bridge", "bridges")
    quotes = ["stone window", "bridge", "The river", "quiet"]
    windowed = Source(text)
    windowed.look_up(quotes)
    assert [windowed.places(it) for it in quotes] == [Source(text).places(it) for it in quotes]
    assert "layouts" not in vars(windowed)
