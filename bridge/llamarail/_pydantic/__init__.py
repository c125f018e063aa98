"""Translates a Pydantic type from its core schema, straight into shapes.

The JSON Schema that Pydantic emits is less exact than its validator, so only the keywords that a
user adds are read as JSON.
"""
