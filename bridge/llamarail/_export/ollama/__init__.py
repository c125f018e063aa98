"""Writes a constraint as a schema for Ollama's `format` field."""
