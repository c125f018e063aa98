"""Get a typed object and a regex match from a model that Ollama serves.

Usage: python ollama_server.py NAME, with a name from `ollama list`. OLLAMA_HOST is honoured.
"""

import sys
from typing import Literal

from pydantic import BaseModel, Field

import llamarail as lr


class City(BaseModel):
    name: str = Field(max_length=20)
    continent: Literal["Africa", "America", "Asia", "Europe", "Oceania"]


if len(sys.argv) != 2:
    sys.exit(__doc__)

with lr.Ollama(sys.argv[1]) as model:
    print(repr(model.generate("What is the capital of France?", City)))
    print(model.generate("When did people first land on the Moon?", lr.regex(r"\d{4}-\d\d-\d\d")))
