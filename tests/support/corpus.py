"""Reads the schema corpora, and the reported faults that ship with the tests."""

import gzip
import json
from itertools import islice
from pathlib import Path

REPORTED_FAULTS = Path(__file__).parents[1] / "data" / "reported-faults.jsonl"


def read_cases(path, limit=None):
    """The first `limit` lines of a JSON Lines file, which may be gzipped."""
    opener = gzip.open if str(path).endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in islice(lines, limit)]
