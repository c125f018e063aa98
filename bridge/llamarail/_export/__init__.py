"""Writes a grammar for other engines: GBNF for llama.cpp, and a `format` schema for Ollama."""
