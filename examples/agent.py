"""An agent. Usage: python agent.py MODEL, a GGUF file, a llama-server's URL or a name in Ollama."""

import sys

import llamarail as lr


def get_weather(city: str) -> str:
    """Look up the weather in a city."""
    return f"It is snowing in {city}."


at, chat = sys.argv[1], []
model = (lr.LlamaServer if "://" in at else lr.LlamaCpp if at.endswith(".gguf") else lr.Ollama)(at)
for question in ("What is the weather in Oslo?", "What is the weather in Rome?"):
    chat.append({"role": "user", "content": question})
    for choice in ("required", "auto", "none"):  # One round of calls, and another if it wants.
        if chat[-1]["role"] != "assistant":
            reply = model.chat(chat, tools=[get_weather], tool_choice=choice, max_tokens=60)
            chat += [reply.message, *(call.result_message(call.run()) for call in reply.calls)]
    print(reply.content)
