"""Export a Pydantic model as a GBNF file, and run llama.cpp's own program with it.

Needs `llama-completion` on PATH. The file works wherever llama.cpp does, with no Python.
"""

import subprocess
import tempfile
from pathlib import Path
from typing import Literal

from demo_model import model_path
from pydantic import BaseModel, Field

import llamarail as lr


class Review(BaseModel):
    sentiment: Literal["positive", "negative"]
    stars: int = Field(ge=1, le=5)


review = lr.typed(Review)

with tempfile.TemporaryDirectory() as folder:
    grammar = Path(folder) / "review.gbnf"
    grammar.write_text(review.to_gbnf(), encoding="utf-8")
    print(grammar.read_text(encoding="utf-8"))

    command = ["llama-completion", "--model", model_path(), "--grammar-file", grammar]
    command += ["--prompt", "Review: I loved every minute.\nAs JSON: ", "--no-display-prompt"]
    command += ["--no-conversation", "--ctx-size", "512", "--predict", "100", "--temp", "0"]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8")

if run.returncode:
    raise SystemExit(run.stderr)

# The program carries on unconstrained if it cannot load a grammar, so always parse its output.
print(repr(review.parse(run.stdout.rstrip().removesuffix(" [end of text]"))))
