"""Let the model think freely, within a budget, before the constraint applies."""

from demo_model import model_path

import llamarail as lr

# The demo's model was not trained to reason, so this template opens the thinking block for it.
# A reasoning model's own template needs no replacement.
TEMPLATE = """\
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
{{ '<think>\\n' if enable_thinking }}"""

model = lr.LlamaCpp(model_path(), chat_template=TEMPLATE)
result = model.complete(
    "Is a whale a fish or a mammal? Explain why.",
    lr.choice(["fish", "mammal"]),
    thinking_budget=40,
    describe=False,
)
print("Thoughts:", result.reasoning)
print("Answer:", result.value)
