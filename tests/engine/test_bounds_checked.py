import os
import subprocess
import sys
from pathlib import Path

import pytest

ROUNDS = """
import random, numpy, llamarail as lr
from llamarail._decode.sequence import apply_mask
from tests.fuzz import TARGETS
for seed in range(25):
    for target in TARGETS.values():
        target(random.Random(seed))
for size in (1, 31, 32, 33, 100):
    apply_mask(numpy.ones(1, "uint32"), numpy.zeros(size, "float32"), 1)
words = lr.choice([f"{n}{n}" for n in range(5000)])  # Enough to make every table grow.
assert all(words.matches(f"{n}{n}") for n in range(5000))
vocab = lr.Vocabulary([b"(", b")", b"a", b""], [3])
nested = lr.gbnf('root ::= "(" root ")" | "a"{1,1000}').matcher(vocab)
assert all(nested.accept_token(0) for _ in range(3000)) and list(nested.allowed_tokens()) == [0, 2]
"""


@pytest.mark.slow
def test_a_short_fuzz_with_bounds_checks_on(tmp_path):
    # A warm cache would skip the checks silently.
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    root = Path(__file__).parents[2]
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", ROUNDS],
        check=True,
        cwd=root,
        env=os.environ | checked,
    )
