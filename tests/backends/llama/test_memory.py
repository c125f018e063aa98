"""A real model that wants to repeat itself, with drafts from a prompt that does."""

import json

import pytest

import llamarail as lr

PROMPT = 'Copy this list: ["red", "red", "red", "red", "red", "red"]'
WORDS = {
    "type": "array",
    "items": {"type": "string", "maxLength": 12},
    "uniqueItems": True,
    "minItems": 5,
    "maxItems": 6,
}


@pytest.mark.filterwarnings("ignore::llamarail.LlamarailWarning")
@pytest.mark.parametrize("options", [{}, {"max_tokens": 14, "on_limit": "close"}])
def test_drafts_and_closing_write_no_repeat(model, options):
    for done in model.batch([PROMPT] * 2, lr.json_schema(WORDS), describe=False, **options):
        items = json.loads(done.text)
        assert len(set(items)) == len(items) >= 5
