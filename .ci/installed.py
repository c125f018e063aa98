"""Checks an installed llamarail from outside the checkout: typed generation and the command."""

import subprocess
import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

import llamarail as lr
from llamarail_jit import dfa


class Answer(BaseModel):
    colour: Literal["red", "green", "blue"]
    is_sure: bool


model = sys.argv[1]
package = Path(lr.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()
assert isinstance(lr.LlamaCpp(model).generate("What colour is the sky?", Answer), Answer)
assert dfa.fill_mask.stats.cache_hits and not dfa.fill_mask.stats.cache_misses
command = [Path(sys.executable).with_name("llamarail"), "generate", "A year:", "--model", model]
year = subprocess.check_output([*command, "--regex", "[0-9]{4}"], text=True)
assert year.strip().isdigit()
print("The installed package works.")
