"""The rules of one generation. Nothing here knows the model or does I/O."""
