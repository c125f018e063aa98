"""Writes a grammar as GBNF, for llama.cpp."""
