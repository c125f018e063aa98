"""`llamarail serve`: OpenAI's two APIs over HTTP."""
