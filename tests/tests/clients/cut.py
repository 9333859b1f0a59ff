"""Expects each kind of stream to begin, break off, and raise in its official client. Usage: cut.py URL"""

import sys
from collections.abc import Callable, Iterable

import anthropic
import openai

one = openai.OpenAI(base_url=sys.argv[1], api_key="unused", max_retries=0)
other = anthropic.Anthropic(base_url=sys.argv[1], api_key="unused", max_retries=0)
streams: dict[str, Callable[[], Iterable[object]]] = {
    "chat": lambda: one.chat.completions.create(model="any", messages=[], stream=True),
    "completions": lambda: one.completions.create(model="any", prompt="", stream=True),
    "responses": lambda: one.responses.create(model="any", input="", stream=True),
    "transcriptions": lambda: one.audio.transcriptions.create(model="any", file=b"sound", stream=True),
    "messages": lambda: other.messages.create(model="any", messages=[], max_tokens=7, stream=True),
}
for name, stream in streams.items():
    events: list[object] = []
    try:
        events.extend(stream())
        sys.exit(f"{name} ended as if it were whole")
    except (openai.APIError, anthropic.APIError) as error:
        assert events and "in the middle of the answer" in str(error), (name, events, error)
