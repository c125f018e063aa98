"""An agent. Usage: python agent.py MODEL, a GGUF file, a llama-server's URL or a name in Ollama."""

import sys

import llamarail as lr


def get_weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is snowing in {city}."


where, chat = sys.argv[1], [{"role": "system", "content": "You are a helpful assistant."}]
backend = lr.LlamaServer if "://" in where else lr.LlamaCpp if ".gguf" in where else lr.Ollama
with backend(where) as model:
    for question in ("What is the weather in Oslo?", "What is the weather in Rome?"):
        chat.append({"role": "user", "content": question})
        while chat[-1]["role"] != "assistant":  # A long chat loses its tools, and so must end.
            reply = model.chat(chat, tools=[get_weather] if len(chat) < 10 else [], max_tokens=60)
            chat += [reply.message, *(call.result_message(call.run()) for call in reply.calls)]
        print(reply.content)
