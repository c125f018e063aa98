"""Translates a Pydantic core schema, which is tighter than the JSON Schema that Pydantic emits."""
