"""An export has no memory, so it writes a subset, or names what it cannot say."""

import warnings
from typing import Annotated

import pytest
from pydantic import Field

import llamarail as lr

UNIQUE = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
COUNTED = {"type": "object", "minProperties": 2}
PAIR = {"type": "object", "properties": {"a": {"const": 1}, "b": {"const": 2}}}
EXPORTS = [lr.Constraint.to_gbnf, lr.Constraint.to_ollama_format]


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize(
    ("inner", "keyword"), [(UNIQUE, "uniqueItems"), (COUNTED, "minProperties")]
)
def test_it_is_refused_by_name_unless_it_is_not_strict(export, inner, keyword):
    schema, place = {"properties": {"v": inner}}, f"{keyword} at #/properties/v"
    with pytest.raises(lr.ConstraintError, match=f"{place} cannot be exported.*strict=False"):
        export(lr.json_schema(schema))
    with pytest.warns(lr.LlamarailWarning, match=f"will not enforce {place}"):
        export(lr.json_schema(schema, strict=False))


def test_what_the_export_left_out_is_checked_on_the_value():
    with pytest.raises(lr.OutputError, match=r"character 8.*uniqueItems"):
        lr.json_schema(UNIQUE, strict=False).parse('["a", "a"]')


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("more", [{}, {"maxProperties": 1}, {"not": {"required": ["a", "b"]}}])
def test_keys_are_exported_in_the_declared_order(export, more):
    with warnings.catch_warnings(action="ignore"):
        assert export(lr.json_schema(PAIR | more, key_order="any")) == export(
            lr.json_schema(PAIR | more)
        )


@pytest.mark.filterwarnings("error")
def test_a_minimum_that_declared_keys_can_reach_is_exported_as_a_subset():
    constraint = lr.json_schema(PAIR | {"minProperties": 2}, extra_keys=True)
    exported = lr.gbnf(constraint.to_gbnf())
    assert constraint.matches('{"x": 1, "y": 1}') and not exported.matches('{"x": 1, "x": 1}')
    assert exported.matches('{"a": 1, "x": 1}')


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("annotation", [set[str], dict[str, int]])
def test_a_harmless_repeat_is_no_obstacle(annotation):
    assert lr.typed(annotation).to_gbnf() and lr.typed(annotation).to_ollama_format()


@pytest.mark.parametrize("export", EXPORTS)
def test_a_keyword_that_a_type_only_declares_gives_a_warning(export):
    declared = Annotated[list[str], Field(json_schema_extra={"uniqueItems": True})]
    with pytest.warns(lr.LlamarailWarning, match="will not enforce uniqueItems"):
        export(lr.typed(declared))
