"""Enforce OpenAI's response_format in llama-cpp-python's chat API."""

from demo_model import model_path
from llama_cpp import Llama

import llamarail as lr

schema = {
    "type": "object",
    "properties": {"sentiment": {"enum": ["positive", "negative"]}},
    "required": ["sentiment"],
}

llm = Llama(str(model_path()), chat_handler=lr.chat_handler(), verbose=False)
reply = llm.create_chat_completion(
    [{"role": "user", "content": "Review: I loved every minute of it."}],
    response_format={"type": "json_schema", "json_schema": {"name": "review", "schema": schema}},
)
print(reply["choices"][0]["message"]["content"])
