"""Completes a loop with a tool in each API, streamed and not, with the official clients.

Usage: tool_loops.py URL THOUGHTS    THOUGHTS is what the model thinks before a call, or empty
"""

import json
import sys
from typing import Any

import anthropic
import openai

URL, THOUGHTS = sys.argv[1:]
QUESTION = "How is the weather in Rome?"
RESULT = "The weather in Rome is sunny."
SCHEMA: Any = {"type": "object", "properties": {"city": {"enum": ["Rome"]}}, "required": ["city"]}
client = openai.OpenAI(base_url=URL, api_key="unused", max_retries=0, _strict_response_validation=True)
claude = anthropic.Anthropic(base_url=URL, api_key="unused", max_retries=0, _strict_response_validation=True)


def chat(streams: bool) -> None:
    history: list[Any] = [{"role": "user", "content": QUESTION}]
    tools: Any = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]

    def ask(tool_choice: Any) -> Any:
        fields: Any = {
            "model": "any",
            "messages": history,
            "tools": tools,
            "tool_choice": tool_choice,
            "max_tokens": 60,
        }
        if not streams:
            return client.chat.completions.create(**fields, temperature=0)
        with client.chat.completions.stream(**fields, temperature=0, stream_options={"include_usage": True}) as stream:
            return stream.until_done().current_completion_snapshot

    first = ask({"type": "function", "function": {"name": "weather"}})
    message = first.choices[0].message
    (call,) = message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Rome"}, first
    assert getattr(message, "reasoning_content", "").strip() == THOUGHTS, first
    history += [message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    second = ask("none")
    assert second.choices[0].message.content and second.usage.prompt_tokens > first.usage.total_tokens, second


def responses(streams: bool) -> None:
    history: list[Any] = [{"role": "user", "content": QUESTION}]
    tools: Any = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]

    def ask(tool_choice: Any) -> Any:
        fields: Any = {"model": "any", "input": history, "tools": tools, "tool_choice": tool_choice, "temperature": 0}
        if not streams:
            return client.responses.create(**fields, max_output_tokens=60)
        with client.responses.stream(**fields, max_output_tokens=60) as stream:
            events: list[Any] = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        assert text == events[-1].response.output_text
        return events[-1].response

    first = ask({"type": "function", "name": "weather"})
    *reasoning, call = first.output
    assert json.loads(call.arguments) == {"city": "Rome"} and first.status == "completed", first
    assert "".join(item.content[0].text for item in reasoning).strip() == THOUGHTS, first
    assert (first.usage.output_tokens_details.reasoning_tokens > 0) == bool(THOUGHTS)
    history += [item.to_dict() for item in first.output]
    history.append({"type": "function_call_output", "call_id": call.call_id, "output": RESULT})
    second = ask("none")
    assert second.output_text and second.usage.input_tokens > first.usage.total_tokens, second


def messages(streams: bool) -> None:
    history: list[Any] = [{"role": "user", "content": QUESTION}]
    common: Any = {"model": "any", "messages": history, "tools": [{"name": "weather", "input_schema": SCHEMA}]}

    def ask(tool_choice: Any) -> Any:
        fields = common | {"tool_choice": tool_choice, "max_tokens": 60, "extra_body": {"temperature": 0}}
        if not streams:
            return claude.messages.create(**fields)
        with claude.messages.stream(**fields) as stream:
            return stream.get_final_message()

    first = ask({"type": "tool", "name": "weather"})
    *thinking, call = first.content
    assert (call.input, first.stop_reason) == ({"city": "Rome"}, "tool_use"), first
    assert "".join(block.thinking for block in thinking).strip() == THOUGHTS, first
    history.append({"role": "assistant", "content": [block.to_dict() for block in first.content]})
    history.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": RESULT}]})
    second = ask({"type": "none"})
    counted = claude.messages.count_tokens(**common).input_tokens
    assert second.content[-1].text and second.usage.input_tokens + second.usage.cache_read_input_tokens == counted, (
        second
    )


for loop in (chat, responses, messages):
    for streams in (False, True):
        loop(streams)
