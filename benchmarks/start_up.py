"""What a new process waits for, and the first one after an install."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
ROUNDS = 3

# Timed from just after the model has loaded, so the import of llamarail and Numba counts.
FIRST_MASK = """
import sys, time, llama_cpp, numpy
llm = llama_cpp.Llama(sys.argv[1], vocab_only=True, verbose=False)
start = time.perf_counter()
import llamarail, pydantic
person = pydantic.create_model("Person", name=(str, ...), age=(int, ...))
processor = llamarail.typed(person).logits_processor(llm)
processor(numpy.zeros(1, "int32"), numpy.zeros((llm.n_vocab(), 3), "float32")[:, 1])
processor.raise_if_failed()
print(time.perf_counter() - start)
"""

# All that a new user waits for: the imports, loading the model, the prompt and the answer.
FIRST_ANSWER = """
import sys, time
start = time.perf_counter()
import llamarail
from benchmarks.generation import EMAIL, Invoice
llamarail.LlamaCpp(sys.argv[1]).generate(f"Extract the invoice.\\n\\n{EMAIL}", Invoice)
print(time.perf_counter() - start)
"""


def measure(model_path: Path, vocab_path: Path) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, ROOT]
        subprocess.run([sys.executable, *install], check=True)
        first_masks = [_twice(FIRST_MASK, vocab_path, folder)[1] for _ in range(ROUNDS)]
        figures = {"New process to first mask (s)": median(first_masks)}
        figures["First answer after an install, less a warm start (s)"] = _extra(model_path, folder)
        shutil.rmtree(Path(folder, "llamarail_jit", "built"))
        return figures | {"The same when Numba has to compile (s)": _extra(model_path, folder)}


def _extra(model_path: Path, installed: str) -> float:
    rounds = [_twice(FIRST_ANSWER, model_path, installed) for _ in range(ROUNDS)]
    return median(cold - warm for cold, warm in rounds)


def _twice(program: str, path: Path, installed: str) -> list[float]:
    """The seconds that a program prints, with an empty cache for Numba and then with that cache."""
    with TemporaryDirectory() as cache:
        paths = os.pathsep.join([installed, str(ROOT)])
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": paths}
        command = [sys.executable, "-c", program, path]
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]
