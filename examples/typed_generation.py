"""Get a validated Pydantic object from a prompt."""

from demo_model import model_path
from pydantic import BaseModel, Field

import llamarail as lr


class Person(BaseModel):
    name: str = Field(max_length=30)
    age: int = Field(ge=0, le=120, description="in years")
    city: str = Field(max_length=30)


model = lr.LlamaCpp(model_path())
print(repr(model.generate("Ada is 36 and lives in London.", Person)))
