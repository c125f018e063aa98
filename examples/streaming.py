"""Watch a value grow. The last one is validated."""

from demo_model import model_path
from pydantic import BaseModel, Field

import llamarail as lr


class City(BaseModel):
    name: str = Field(max_length=30)
    country: str = Field(max_length=30)


model = lr.LlamaCpp(model_path())
for partial in model.stream("The Eiffel Tower is in Paris, France.", City):
    print(repr(partial.value))
