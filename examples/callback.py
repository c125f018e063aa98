"""Constrain llama-cpp-python's own calls with a logits processor."""

from demo_model import model_path
from llama_cpp import Llama

import llamarail as lr

llm = Llama(str(model_path()), verbose=False)
address = lr.regex(r"((25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(25[0-5]|2[0-4]\d|1?\d?\d)")
processor = address.logits_processor(llm)

reply = llm.create_chat_completion(
    [{"role": "user", "content": "What is the IP address of localhost?"}],
    logits_processor=processor,
)
processor.raise_if_failed()
print(address.parse(reply["choices"][0]["message"]["content"]))
