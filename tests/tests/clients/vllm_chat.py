"""Asks vLLM for a tool call, a good and a bad schema, and leaves two requests unfinished. Usage: vllm_chat.py URL KEY"""

import contextlib
import json
import sys

import openai
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam
from openai.types.responses import ResponseTextConfigParam

client = openai.OpenAI(base_url=sys.argv[1], api_key=sys.argv[2], max_retries=0)
chat = client.chat.completions
messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": "What is the weather in Paris?"}]
schema: dict[str, object] = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris"]}},
    "required": ["city"],
    "additionalProperties": False,
}
tool: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {"name": "weather", "parameters": schema, "strict": True},
}

assert client.models.retrieve("chat").id == "chat"
assert chat.create(model="any", messages=messages, tools=[tool], max_tokens=3).choices
called = chat.create(
    model="any",
    messages=messages,
    tools=[tool],
    tool_choice={"type": "function", "function": {"name": "weather"}},
    max_tokens=60,
    temperature=0,
)
call = (called.choices[0].message.tool_calls or [])[0]
assert call.type == "function" and json.loads(call.function.arguments) == {"city": "Paris"}, call
shaped = chat.create(
    model="any",
    messages=messages,
    response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
    max_tokens=60,
    temperature=0,
)
assert json.loads(shaped.choices[0].message.content or "") == {"city": "Paris"}
assert shaped.usage and shaped.usage.prompt_tokens_details

try:
    bad: dict[str, object] = {"type": "nonsense"}
    text: ResponseTextConfigParam = {"format": {"type": "json_schema", "name": "a", "schema": bad}}
    list(client.responses.create(model="any", input="Hello", stream=True, text=text))
    sys.exit("a bad schema was accepted")
except openai.APIError as error:
    assert error.type == "invalid_request_error", error

endless = {"ignore_eos": True, "max_tokens": 400}
with chat.create(model="any", messages=messages, stream=True, extra_body=endless) as stream:
    for _ in range(4):
        next(stream)
with contextlib.suppress(openai.APITimeoutError):
    chat.create(model="any", messages=messages, extra_body=endless, timeout=4)
    sys.exit("the answer was meant to outlast its client")
