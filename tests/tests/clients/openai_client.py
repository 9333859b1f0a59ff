"""Uses each route with the official client, and prints the tokens that the engine's `usage` adds up to."""

import json
import sys

import openai
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletionMessageParam

client = openai.OpenAI(base_url=sys.argv[1], api_key="unused", max_retries=0)
messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": "What is the capital of France?"}]
usages: list[CompletionUsage | None] = []

assert len(client.models.list().data) == 1

whole = client.chat.completions.create(
    model="any", messages=messages, max_tokens=7, temperature=0, extra_headers={"Extra-Usage": "true"}
)
assert whole.choices[0].message.content == "The capital of France is Paris."
extra = whole.usage.model_extra if whole.usage else None
assert extra and extra["timing_prompt_processing"] > 0 and not extra["timing_estimated"], extra
usages.append(whole.usage)

# A client that did not ask for usage indexes `choices` in every chunk.
plain = list(client.chat.completions.create(model="any", messages=messages, max_tokens=7, temperature=0, stream=True))
assert "".join(chunk.choices[0].delta.content or "" for chunk in plain) == whole.choices[0].message.content
assert all(chunk.usage is None for chunk in plain)
usages.append(whole.usage)

*_, last = client.chat.completions.create(
    model="any", messages=messages, max_tokens=12, stream=True, stream_options={"include_usage": True}
)
usages.append(last.usage)

text = client.completions.create(model="any", prompt="1, 2, 3,", max_tokens=5, temperature=0)
pieces = client.completions.create(model="any", prompt="1, 2, 3,", max_tokens=5, temperature=0, stream=True)
assert "".join(piece.choices[0].text for piece in pieces) == text.choices[0].text == " 4, 5"
usages += [text.usage, text.usage]

try:
    client.chat.completions.create(model="any", messages=[{"role": "user", "content": "word " * 5000}])
    sys.exit("a prompt beyond the context was accepted")
except openai.BadRequestError:
    pass

known = [usage for usage in usages if usage]
assert len(known) == len(usages)
print(json.dumps({"prompt": sum(u.prompt_tokens for u in known), "generated": sum(u.completion_tokens for u in known)}))
