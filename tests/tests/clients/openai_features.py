"""Uses what weir-server offers beyond plain answers, with the official client."""

import math
import sys
from typing import Literal

import openai
import pydantic
from openai.types.chat import ChatCompletionMessageParam

client = openai.OpenAI(base_url=sys.argv[1], api_key="unused", max_retries=0)
question: list[ChatCompletionMessageParam] = [{"role": "user", "content": "What is the capital of France?"}]


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    is_large: bool


def check_structured_output() -> None:
    answer = client.chat.completions.parse(model="any", messages=question, response_format=Capital, temperature=0)
    parsed = answer.choices[0].message.parsed
    assert parsed and parsed.city == "Paris", answer


def check_tool_calls() -> None:
    tools = [openai.pydantic_function_tool(Capital)]
    whole = client.chat.completions.create(
        model="any", messages=question, tools=tools, tool_choice="required", parallel_tool_calls=False, temperature=0
    ).choices[0]
    assert whole.finish_reason == "tool_calls" and whole.message.content is None and whole.message.tool_calls, whole
    (call,) = whole.message.tool_calls
    assert call.type == "function" and call.function.name == "Capital"
    Capital.model_validate_json(call.function.arguments)

    with client.chat.completions.stream(
        model="any", messages=question, tools=tools, tool_choice={"type": "function", "function": {"name": "Capital"}}
    ) as stream:
        (streamed,) = stream.get_final_completion().choices[0].message.tool_calls or []
    assert isinstance(streamed.function.parsed_arguments, Capital) and streamed.id != call.id

    function = call.function
    history: list[ChatCompletionMessageParam] = [
        *question,
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": function.name, "arguments": function.arguments},
                }
            ],
        },
        {"role": "tool", "tool_call_id": call.id, "content": "The capital is Paris."},
    ]
    after = client.chat.completions.create(
        model="any", messages=history, tools=tools, tool_choice="none", temperature=0, max_completion_tokens=8
    )
    assert after.choices[0].message.content and not after.choices[0].message.tool_calls


def check_logprobs_and_choices() -> None:
    chat = client.chat.completions.create(
        model="any", messages=question, n=2, logprobs=True, top_logprobs=3, temperature=0, max_tokens=7
    )
    assert [choice.index for choice in chat.choices] == [0, 1]
    for choice in chat.choices:
        assert choice.logprobs and choice.logprobs.content
        assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
        for entry in choice.logprobs.content:
            assert len(entry.top_logprobs) == 3 and entry.top_logprobs[0].logprob == entry.logprob <= 0

    text = client.completions.create(model="any", prompt=["1, 2, 3,", "a b c"], logprobs=2, max_tokens=2, temperature=0)
    scores = text.choices[0].logprobs
    assert scores and scores.tokens == [" ", "4"] and scores.text_offset == [0, 1] and len(text.choices) == 2, text


def check_embeddings() -> None:
    texts = ["The cat sleeps on the sofa.", "A kitten naps on the couch.", "Interest rates rose by two percent."]
    cat, kitten, rates = (entry.embedding for entry in client.embeddings.create(model="any", input=texts).data)
    plain = client.embeddings.create(model="any", input=texts[0], encoding_format="float").data[0].embedding

    def cosine(a: list[float], b: list[float]) -> float:
        return sum(x * y for x, y in zip(a, b, strict=True))

    assert len(cat) == 576 and math.isclose(cosine(cat, plain), 1, abs_tol=1e-5)
    assert cosine(cat, kitten) > cosine(cat, rates)
    assert len(client.embeddings.create(model="any", input=[1, 2, 3], dimensions=8).data[0].embedding) == 8


def check_the_tokenizer() -> None:
    tokens = client.post("/tokenize", body={"content": "Weirs 🌊"}, cast_to=dict[str, object])["tokens"]
    assert client.post("/detokenize", body={"tokens": tokens}, cast_to=dict[str, object])["content"] == "Weirs 🌊"


check_structured_output()
check_tool_calls()
check_logprobs_and_choices()
check_embeddings()
check_the_tokenizer()
