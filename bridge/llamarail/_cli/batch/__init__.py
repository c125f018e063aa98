"""`llamarail batch`: prompts or a table in, JSON Lines out, in order and safe to resume."""
