"""Functions as tools: their annotations, and what the model is told."""

import functools
import json
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, Json
from typing_extensions import Doc

import llamarail as lr


def shown(function):
    return json.loads(lr.tools([function])._compiled.describe().splitlines()[1])


def about(function, keyword):
    properties = shown(function)["parameters"]["properties"]
    return {name: entry[keyword] for name, entry in properties.items() if keyword in entry}


ELSEWHERE = """
from decimal import Decimal as Money
from typing import List

def total(prices: List["Money"], log: "Missing" = None, *rest: "Missing") -> "Missing":
    return sum(prices)

class Till:
    def __init__(self, prices: "list[Money]" = ()):
        self.total = sum(prices)

    def __call__(self, prices: list["Money"]):
        return sum(prices)
"""


def module(source):
    names = {}
    exec(source, names)
    return names


def run(tool, prices):
    call = {"name": shown(tool)["name"], "arguments": {"prices": prices}}
    return lr.tools([tool]).parse(json.dumps(call)).run()


def test_forward_references_resolve_in_the_functions_own_module():
    names = module(ELSEWHERE)
    total, till = names["total"], names["Till"]
    wrapped = functools.wraps(total)(lambda **arguments: total(**arguments))
    for tool in (
        functools.partial(total, log=None),
        functools.partial(wrapped, log=None),
        till(),
        till().__call__,
    ):
        assert run(tool, [0.1, 0.2]) == Decimal("0.3")
    assert run(till, [0.1, 0.2]).total == Decimal("0.3")


def test_two_modules_may_give_one_name_two_meanings():
    for source, kind in ((ELSEWHERE, Decimal), (ELSEWHERE + "Money = int", int)):
        assert type(run(functools.partial(module(source)["total"], log=None), [1])) is kind


def test_an_annotation_that_is_used_must_resolve():
    with pytest.raises(lr.ConstraintError, match=r"tool 'total'.*'log'.*Missing"):
        lr.tools([module(ELSEWHERE)["total"]])


class Unit(Enum):
    MILES = "miles"


def test_defaults_are_left_to_the_function():
    unset, stream = object(), iter([1])

    def walk(
        steps: int,
        unit: Unit = Unit.MILES,
        day: Annotated[date, Field(alias="on")] = date(2030, 1, 2),
        note: str | None = None,
        pace: int = Field(3),
        mark=unset,
        route=stream,
    ):
        return unit

    assert about(walk, "default") == {}
    assert list(stream) == [1]
    call = lr.tools([walk]).parse('{"name": "walk", "arguments": {"steps": 1}}')
    assert "unit" not in call.arguments and call.run() is Unit.MILES


def test_a_default_is_hidden_where_no_keyword_enforces_its_schema():
    class Login(BaseModel):
        key: str = "SECRET"

    def connect(login: Json[Login]): ...

    key = {"type": "string", "default": "SECRET"}
    inner = {"type": "string", "contentSchema": key, "definitions": {"Key": key}}
    parameters = {"properties": {"login": inner}, "$defs": {"Unused": {"$defs": {"Key": key}}}}
    for tool in (connect, {"name": "connect", "parameters": parameters}):
        text = json.dumps(shown(tool))
        assert "Key" in text and "SECRET" not in text


def test_annotated_text_is_shown():
    def dim(
        level: Annotated[int, "in lumens", Field(ge=0)],
        room: Annotated[str, Doc("where")] | None,
        fade: Annotated[int, Field(description="in seconds")],
    ):
        """Dim the lamp.

        Args:
            fade: How slowly.
        """

    notes = {"level": "in lumens", "room": "where", "fade": "in seconds\nHow slowly."}
    assert about(dim, "description") == notes


GOOGLE = """Find a flight.

    Args:
        origin (str, optional): Where it starts: an
            airport's code.
        seats:
            How many.

    Returns:
        seats: Those that are left.
    """
NUMPY = """Find a flight.

    Parameters
    ----------
    origin : str, optional
        Where it starts: an
        airport's code.
    seats
        How many.

    Returns
    -------
    seats : int
        Those that are left.
    """
SPHINX = """Find a flight.

    :param str origin: Where it starts: an
        airport's code.
    :param seats: How many.
    :type seats: int
    :returns: Those that are left.
    """


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX])
def test_a_docstrings_notes_move_to_their_arguments(docstring):
    def find(origin: str, seats: int): ...

    find.__doc__ = docstring
    notes = {"origin": "Where it starts: an airport's code.", "seats": "How many."}
    assert about(find, "description") == notes
    description = shown(find)["description"]
    assert description.startswith("Find a flight.") and "Those that are left." in description
    assert "airport" not in description and "How many" not in description


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX])
def test_a_note_on_no_argument_stays_in_the_description(docstring):
    def find(origin: str): ...

    find.__doc__ = docstring
    assert "How many." in shown(find)["description"]
