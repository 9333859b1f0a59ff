//! The fields that only a chat has: its messages, its tools, and what is said about thoughts.

use serde_json::{Map, Value, json};
use weir_protocol::error::ApiError;

use super::fields::{Fields, must_be};
use super::shapes::MAX_SCHEMA_BYTES;
use crate::chat::{Calling, Chat, Conversation, Ending, ThoughtsField, text_of};

const MAX_MESSAGES: usize = 2048;
const MAX_TOOLS: usize = 128;
const MAX_NAME_BYTES: usize = 128;
/// What a template gets from the engine, and not from a request's variables.
const RESERVED_VARIABLES: [&str; 5] = ["messages", "tools", "add_generation_prompt", "bos_token", "eos_token"];

pub fn parse(fields: &mut Fields) -> Result<Chat, ApiError> {
    let expected = format!("a list of 1 to {MAX_MESSAGES} messages");
    let messages: Vec<Value> = fields.take("messages", &expected)?.unwrap_or_default();
    if !(1..=MAX_MESSAGES).contains(&messages.len()) {
        return Err(must_be("messages", expected));
    }
    let mut messages: Vec<_> =
        messages.iter().enumerate().map(|(index, it)| message(index, it)).collect::<Result<_, _>>()?;
    let (tools, calling) = tools(fields)?;
    let ending = ending(fields, &mut messages)?;
    flatten_thinking(fields)?;
    let (variables, thinks) = variables(fields)?;
    let mut thoughts_budget = None;
    for name in ["reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget"] {
        thoughts_budget = thoughts_budget.or(fields.limit(name)?);
    }
    let conversation = Conversation { messages, tools, variables, thinks, ending };
    Ok(Chat { conversation, calling, thoughts: thoughts_field(fields)?, thoughts_budget })
}

fn message(index: usize, message: &Value) -> Result<Value, ApiError> {
    let wrong = |field: &str, expected: &str| must_be(&format!("messages[{index}].{field}"), expected);
    let role = message["role"].as_str().filter(|it| ["system", "developer", "user", "assistant", "tool"].contains(it));
    let role = role.ok_or_else(|| wrong("role", "system, developer, user, assistant or tool"))?;
    let content = match &message["content"] {
        Value::Null if role == "assistant" => Some(message["refusal"].as_str().unwrap_or_default().into()),
        text @ Value::String(_) => Some(text.clone()),
        Value::Array(parts) => parts.iter().map(text_part).collect(),
        _ => None,
    };
    let content = content.ok_or_else(|| wrong("content", "a string or a list of text parts"))?;
    let mut kept = json!({"role": role, "content": content});
    // vLLM calls the thoughts `reasoning`.
    let texts = [
        ("name", "name"),
        ("tool_call_id", "tool_call_id"),
        ("reasoning", "reasoning_content"),
        ("reasoning_content", "reasoning_content"),
    ];
    for (theirs, ours) in texts {
        match &message[theirs] {
            Value::Null => {}
            text @ Value::String(_) => kept[ours] = text.clone(),
            _ => return Err(wrong(theirs, "a string")),
        }
    }
    if !message["function_call"].is_null() {
        return Err(wrong("function_call", "left out. Use `tool_calls`"));
    }
    if !message["tool_calls"].is_null() && message["tool_calls"] != json!([]) {
        let calls = message["tool_calls"].as_array().and_then(|calls| calls.iter().map(call).collect());
        kept["tool_calls"] =
            calls.ok_or_else(|| wrong("tool_calls", "a list of functions, each with a name and arguments"))?;
    }
    Ok(kept)
}

fn text_part(part: &Value) -> Option<Value> {
    let kind = part["type"].as_str().filter(|kind| ["text", "refusal"].contains(kind))?;
    Some(json!({"type": "text", "text": part[kind].as_str()?}))
}

fn call(call: &Value) -> Option<Value> {
    let arguments = match &call["function"]["arguments"] {
        none if none.is_null() || none == "" => "{}".into(),
        Value::String(text) if serde_json::from_str::<Value>(text).is_ok() => text.clone(),
        // A call that was cut short is passed on as the text that it is.
        other @ (Value::String(_) | Value::Object(_)) => other.to_string(),
        _ => return None,
    };
    let function = json!({"name": call["function"]["name"].as_str()?, "arguments": arguments});
    Some(json!({"id": call["id"].as_str().unwrap_or_default(), "type": "function", "function": function}))
}

fn tools(fields: &mut Fields) -> Result<(Vec<Value>, Calling), ApiError> {
    let expected = format!("a list of at most {MAX_TOOLS} functions");
    let tools: Vec<Value> = fields.take("tools", &expected)?.unwrap_or_default();
    if tools.len() > MAX_TOOLS {
        return Err(must_be("tools", expected));
    }
    let tools: Vec<_> = tools.iter().enumerate().map(|(index, value)| tool(index, value)).collect::<Result<_, _>>()?;
    let choice = fields.value("tool_choice");
    let named = choice["function"]["name"].as_str();
    let names = tools.iter().filter_map(|tool| tool["function"]["name"].as_str());
    let callable: Vec<_> =
        names.filter(|&name| choice != "none" && named.is_none_or(|named| named == name)).map(String::from).collect();
    let is_required = !(choice.is_null() || choice == "auto" || choice == "none");
    if is_required && (callable.is_empty() || choice != "required" && named.is_none()) {
        return Err(must_be("tool_choice", r#""none", "auto", or with `tools`, "required" or one of their functions"#));
    }
    let may_call_several = fields.flag("parallel_tool_calls", true)? && named.is_none();
    Ok((tools, Calling { callable, is_required, may_call_several }))
}

fn tool(index: usize, tool: &Value) -> Result<Value, ApiError> {
    if tool["type"] != "function" {
        return Err(must_be(&format!("tools[{index}].type"), "function"));
    }
    let wrong = |field: &str, expected: &str| must_be(&format!("tools[{index}].function.{field}"), expected);
    let function = &tool["function"];
    let is_plain = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte));
    let name = function["name"].as_str().filter(is_plain).filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
    let name = name.ok_or_else(|| wrong("name", &format!("1 to {MAX_NAME_BYTES} letters, digits or any of _-.:/")))?;
    let parameters = match &function["parameters"] {
        Value::Null => json!({}),
        schema if !schema.is_object() || schema.to_string().len() > MAX_SCHEMA_BYTES => {
            return Err(wrong("parameters", "a JSON schema of at most 256 KiB"));
        }
        schema if schema["type"].as_str().is_some_and(|name| !name.eq_ignore_ascii_case("object")) => {
            return Err(wrong("parameters", "the schema of an object"));
        }
        schema => schema.clone(),
    };
    let description = function["description"].as_str().unwrap_or_default();
    Ok(json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}))
}

fn ending(fields: &mut Fields, messages: &mut Vec<Value>) -> Result<Ending, ApiError> {
    const CONTINUE: &str = "continue_final_message";
    let continues = fields.flag(CONTINUE, false)?;
    let can_go_on = messages.last().is_some_and(|last| last["role"] == "assistant" && last["tool_calls"].is_null());
    match (continues, fields.flag("add_generation_prompt", !continues)?) {
        (false, true) => Ok(Ending::NewTurn),
        (false, false) => Ok(Ending::Nothing),
        (true, true) => Err(ApiError::invalid_field(CONTINUE, "cannot be combined with `add_generation_prompt`.")),
        (true, false) if can_go_on && messages.len() > 1 => {
            // The library would begin no turn for an empty one.
            let is_empty =
                |last: &mut Value| ["content", "reasoning_content"].iter().all(|name| text_of(&last[name]).is_empty());
            Ok(if messages.pop_if(is_empty).is_some() { Ending::NewTurn } else { Ending::Continuation })
        }
        (true, false) => Err(ApiError::invalid_field(
            CONTINUE,
            "needs a last message that is the assistant's answer, with no tool call.",
        )),
    }
}

/// OpenAI's `reasoning` and Anthropic's `thinking` are objects, and chat clients send them too.
fn flatten_thinking(fields: &mut Fields) -> Result<(), ApiError> {
    let (reasoning, thinking) = (fields.value("reasoning"), fields.value("thinking"));
    if !thinking.is_null() && !["enabled", "adaptive", "disabled"].iter().any(|kind| thinking["type"] == *kind) {
        return Err(must_be("thinking.type", "enabled, adaptive or disabled"));
    }
    fields.set("reasoning_effort", reasoning["effort"].clone());
    fields.set("thinking_budget_tokens", reasoning["max_tokens"].clone());
    fields.set("thinking_budget_tokens", thinking["budget_tokens"].clone());
    if reasoning["enabled"] == false || thinking["type"] == "disabled" {
        fields.set("reasoning_effort", "none");
    }
    Ok(())
}

/// The template's variables, and whether the model is to think.
fn variables(fields: &mut Fields) -> Result<(Map<String, Value>, Option<bool>), ApiError> {
    const KWARGS: &str = "chat_template_kwargs";
    let mut variables: Map<String, Value> = fields.take(KWARGS, "an object")?.unwrap_or_default();
    if let Some(name) = RESERVED_VARIABLES.iter().find(|name| variables.contains_key(**name)) {
        return Err(must_be(&format!("{KWARGS}.{name}"), "left out"));
    }
    // As in llama-server. Some templates would drop the thoughts of earlier turns, and with them the cached prefix.
    variables.entry("preserve_reasoning").or_insert(true.into());
    if fields.has("documents") {
        variables.insert("documents".into(), fields.value("documents"));
    }
    let thinks = variables.get("enable_thinking").cloned().unwrap_or_default();
    let mut thinks =
        serde_json::from_value(thinks).map_err(|_| must_be(&format!("{KWARGS}.enable_thinking"), "true or false"))?;
    let effort = fields.take::<String>("reasoning_effort", "a word such as none, low or high")?;
    if let Some(effort) = effort.filter(|effort| !effort.is_empty()) {
        if effort == "none" {
            thinks = Some(false);
        }
        variables.insert("reasoning_effort".into(), effort.into());
    }
    Ok((variables, thinks))
}

fn thoughts_field(fields: &mut Fields) -> Result<ThoughtsField, ApiError> {
    let is_included = fields.flag("include_reasoning", true)?;
    match fields.take::<String>("reasoning_format", "a word")?.as_deref() {
        _ if !is_included => Ok(ThoughtsField::Nowhere),
        None | Some("auto" | "deepseek") => Ok(ThoughtsField::Own),
        Some("none") => Ok(ThoughtsField::Text),
        Some(_) => Err(must_be("reasoning_format", "auto, deepseek or none")),
    }
}
