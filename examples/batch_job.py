"""Label a file of reviews with `llamarail batch`, then show that running it again redoes nothing.

The batch loads the model itself, unless you pass `--server URL` or `--ollama NAME`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

from demo_model import model_path
from pydantic import BaseModel, Field


class Verdict(BaseModel):
    sentiment: Literal["positive", "negative"]
    stars: int = Field(ge=1, le=5)


REVIEWS = {
    "kettle": "Boils in a minute and looks lovely.",
    "lamp": "It broke on the second day.",
    "chair": "The most comfortable chair I have owned.",
    "radio": "Nothing but static. I want my money back.",
}
ROWS = [{"id": name, "prompt": f"Rate this review: {text}"} for name, text in REVIEWS.items()]


def main() -> None:
    model = sys.argv[1:] or ["--model", model_path()]
    with tempfile.TemporaryDirectory() as folder:
        prompts, results = Path(folder, "prompts.jsonl"), Path(folder, "results.jsonl")
        prompts.write_text("".join(json.dumps(row) + "\n" for row in ROWS))

        command = [sys.executable, "-m", "llamarail", "batch", prompts, "--output", results]
        command += ["--type", f"{__file__}:Verdict", *model]
        subprocess.run(command, check=True)
        subprocess.run(command, check=True)

        for line in results.read_text(encoding="utf-8").splitlines():
            record = json.loads(line)
            print(json.dumps({"id": record["id"], "value": record["value"]}))


if __name__ == "__main__":
    main()
