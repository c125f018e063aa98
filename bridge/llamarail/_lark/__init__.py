"""Lark grammars, with the meaning that Lark's own parser gives them by default."""
