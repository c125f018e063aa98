"""A compiled type serves again only while it is the same, and a tool's callable never does."""

from dataclasses import dataclass, field
from datetime import date

import pytest
from pydantic import BaseModel, Field, FutureDate

import llamarail as lr
from llamarail._constraint import as_compiled
from tests.support.scripted import Scripted


def test_a_type_is_compiled_again_just_when_its_schema_changes():
    allowed = ["apollo"]

    class Pick(BaseModel):
        project: str = Field(json_schema_extra=lambda schema: schema.update(enum=list(allowed)))

    def open_project(pick: Pick): ...

    def call(project):
        written = f'{{"name": "open_project", "arguments": {{"pick": {{"project": "{project}"}}}}}}'
        return Scripted(written).chat("Go", tools=[open_project]).calls[0].arguments["pick"].project

    assert as_compiled(Pick) is as_compiled(Pick) and call("apollo") == "apollo"
    allowed[:] = ["zeus"]
    assert not as_compiled(Pick).matches('{"project": "apollo"}')
    assert call("zeus") == "zeus"


def test_types_that_are_equal_but_validate_differently_are_kept_apart():
    assert as_compiled(date | str).parse('"2020-01-02"') == lr.typed(date | str).parse(
        '"2020-01-02"'
    )
    assert as_compiled(str | date).parse('"2020-01-02"') == "2020-01-02"
    assert as_compiled(date | str) is not as_compiled(str | date)


def test_a_type_that_depends_on_the_clock_is_never_reused():
    assert as_compiled(list[FutureDate]) is not as_compiled(list[FutureDate])


def test_a_call_runs_the_tool_that_was_passed():
    @dataclass(frozen=True)
    class Inbox:
        owner: str = field(compare=False)

        def __call__(self, count: int):
            return self.owner

    for owner in ("ann", "bo"):
        model = Scripted('{"name": "Inbox", "arguments": {"count": 1}}')
        assert model.chat("Mail?", tools=[Inbox(owner)]).calls[0].run() == owner


class Login(BaseModel):
    token: str = "sk-secret"


LOGIN = Login()


def search(query: str, key="sk-secret", other: str = Field("sk-secret"), login: Login = LOGIN):
    return key


@pytest.mark.parametrize(
    "tool", [search, Login, {"name": "log_in", "parameters": Login.model_json_schema()}]
)
def test_no_secret_default_reaches_the_prompt(tool):
    prompt = Scripted().render("Find cats.", lr.tools([tool]))
    assert "token" in prompt and "sk-secret" not in prompt


def test_a_default_that_is_not_shown_still_applies():
    call = lr.tools([search]).parse('{"name": "search", "arguments": {"query": "cats"}}')
    assert call.run() == "sk-secret"
