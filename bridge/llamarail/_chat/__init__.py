"""From a chat to the prompt that a model reads. Nothing here does I/O."""
