"""Uses Responses and Messages with the official clients, streamed and not. Usage: agents.py URL KEY"""

import sys

import anthropic
import openai
from anthropic.types import MessageParam

QUESTION = "What is the capital of France?"
ANSWER = "The capital of France is Paris."
messages: list[MessageParam] = [{"role": "user", "content": QUESTION}]
greedy = {"temperature": 0}

responses = openai.OpenAI(base_url=sys.argv[1], api_key=sys.argv[2], max_retries=0).responses
assert responses.create(model="chat:latest", input=QUESTION, max_output_tokens=7, temperature=0).output_text == ANSWER
with responses.stream(model="any", input=QUESTION, max_output_tokens=20, temperature=0) as events:
    assert events.get_final_response().output_text == ANSWER
try:
    responses.create(model="any", input=QUESTION, previous_response_id="resp_1")
    sys.exit("a request that needs a store was accepted")
except openai.BadRequestError as error:
    assert error.param == "previous_response_id"

# It adds /v1 to a URL that has it already, and sends its key as x-api-key.
client = anthropic.Anthropic(base_url=sys.argv[1], api_key=sys.argv[2], max_retries=0)
whole = client.messages.create(model="any", messages=messages, max_tokens=7, extra_body=greedy).content[0]
assert whole.type == "text" and whole.text == ANSWER
with client.messages.stream(model="any", messages=messages, max_tokens=7, extra_body=greedy) as stream:
    assert stream.get_final_text() == ANSWER
assert client.messages.count_tokens(model="any", messages=messages, extra_query={"beta": "true"}).input_tokens == 37
try:
    client.with_options(api_key="wrong").messages.create(model="any", messages=messages, max_tokens=7)
    sys.exit("a wrong key was accepted")
except anthropic.AuthenticationError as error:
    assert isinstance(error.body, dict) and error.body["type"] == "error"
