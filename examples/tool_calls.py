"""Let the model choose a function, and run it with validated arguments."""

from typing import Annotated

from demo_model import model_path
from pydantic import Field

import llamarail as lr


def get_weather(city: Annotated[str, Field(max_length=30)]) -> str:
    """Look up the weather in a city."""
    return f"It is sunny in {city}."


def set_timer(minutes: Annotated[int, Field(ge=1, le=120)]) -> str:
    """Start a timer."""
    return f"The timer will ring in {minutes} minutes."


model = lr.LlamaCpp(model_path())
call = model.generate("What is the weather in Oslo?", lr.tools([get_weather, set_timer]))
print(call.name, call.arguments)
print(call.run())
