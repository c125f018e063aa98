"""`llamarail batch`: prompts in, JSON Lines out, in order and safe to resume."""
