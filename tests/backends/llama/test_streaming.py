import re

import pytest
from pydantic import BaseModel, Field

import llamarail as lr

WORDS = r"[a-z]{2,8}( [a-z]{2,8}){5}"


class City(BaseModel):
    name: str = Field(max_length=20)
    sights: list[str] = Field(min_length=2, max_length=2)


def test_the_value_grows_and_ends_validated(model):
    *growing, last = model.stream("Describe Paris.", City, max_tokens=200)
    assert isinstance(last.value, City) and last.value is last.completion.value
    assert "".join(partial.delta for partial in [*growing, last]) == last.text
    assert all(partial.completion is None for partial in growing)
    values = [partial.value for partial in growing]
    assert values[0] == {}
    assert {"name": last.value.name} in values
    assert values[-1] == last.value.model_dump()


def test_text_comes_in_whole_characters(model):
    pattern = "[龠-龥]{3}[🙈-🙊]{2}"
    *growing, last = model.stream("Hi", lr.regex(pattern), describe=False)
    assert re.fullmatch(pattern, last.value)
    assert last.completion.completion_tokens > 5
    assert [partial.value for partial in growing] == [last.text[:n] for n in range(1, 6)]


def test_a_paused_stream_survives_other_uses_of_the_model(model):
    # The model is sure of this answer, so the way that tokens are grouped cannot tip a choice.
    numbers = lr.regex("One(, [a-z]{3,5}){5}")
    stream = model.stream("Count from one.", numbers, describe=False)
    start = next(stream).text
    model.llm.create_completion("Something else", max_tokens=2)
    assert next(stream).text.startswith(start)
    assert model.generate("Is the sky blue?", lr.choice(["yes", "no"])) in ("yes", "no")
    *_, last = stream
    assert last.value == model.generate("Count from one.", numbers, describe=False)


def test_a_cut_stream_raises_after_its_text(model):
    seen = []
    with pytest.raises(lr.TruncatedError) as caught:
        for partial in model.stream("Hi", lr.regex(r"\d{9}"), max_tokens=3):
            seen.append(partial.text)
    assert len(seen) == 3 and seen[-1] == caught.value.text
