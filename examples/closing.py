"""Finish valid JSON within a token budget that the model would overrun."""

from demo_model import model_path
from pydantic import BaseModel, Field

import llamarail as lr


class Story(BaseModel):
    text: str = Field(min_length=40)
    title: str
    mood: str


model = lr.LlamaCpp(model_path())
result = model.complete(
    "Write a long story about a dragon.", Story, max_tokens=28, on_limit="close"
)
print(f"{result.finish_reason} after {result.completion_tokens} tokens: {result.value!r}")
