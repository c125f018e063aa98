"""Checks a finished value for the keywords that `strict=False` relaxed."""

import json
from decimal import Decimal

from llamarail._errors import OutputError


def check_relaxed(schema_text: str, text: str) -> None:
    """Raise `OutputError` unless the JSON text is valid. It needs no network, and uses none."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    # Decimals keep `multipleOf` exact.
    schema, value = (json.loads(source, parse_float=_decimal) for source in (schema_text, text))
    draft = validators.validator_for(schema, default=Draft202012Validator)
    try:
        error = next(draft(schema, registry=Registry()).iter_errors(value), None)
    except Exception as failure:  # Such as a pattern that Python's `re` cannot read either.
        raise OutputError(
            f"the relaxed keywords could not be checked: {failure}", text
        ) from failure
    if error:
        raise OutputError(
            f"the value breaks {error.validator} at {error.json_path}: {error.message}", text
        )


def _decimal(spelling: str) -> Decimal | int:
    value = Decimal(spelling)
    return int(value) if value == value.to_integral_value() else value
