"""Compiles JSON Schema: keywords become shapes, and shapes become grammar."""
