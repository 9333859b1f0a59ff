//! Applies the template: once for the prompt, and once more for the grammar and the parser of tool calls.

use serde_json::{Value, json};
use weir_protocol::error::ApiError;
use weir_protocol::text::one_line;

use super::adapting;
use super::conversation::{Calling, Chat, Conversation, Ending, ThoughtsField};
use super::templates::Templates;
use super::tool_schema::{enforceable, make_presentable};
use crate::llama::{Applied, CallGrammar, Inputs, Parser, Template, Tokenizer, ToolChoice};

pub struct Rendered {
    pub applied: Applied,
    pub parser: Parser,
}

/// The second is there if tools may be called.
pub fn render(
    chat: &mut Chat,
    templates: &Templates,
    tokenizer: &Tokenizer,
) -> Result<(Rendered, Option<Rendered>), ApiError> {
    let has_documents = chat.conversation.variables.get("documents").is_some_and(|documents| *documents != json!([]));
    if has_documents && !templates.shows_documents {
        return Err(ApiError::invalid_field(
            "documents",
            "are not shown by this model's chat template. Put them in a message.",
        ));
    }
    let template = templates.choose(&mut chat.conversation);
    let mut shown = chat.conversation.escaped(&tokenizer.controls);
    let mut plain = apply(template, &inputs(&shown, chat, templates));
    for simplify in [simplify_turns, simplify_tools] {
        if plain.is_err() {
            simplify(&mut shown);
            plain = apply(template, &inputs(&shown, chat, templates));
        }
    }
    let plain = plain.map_err(|cause| {
        let tools = if shown.tools.is_empty() { "" } else { "and `tools` " };
        let cause = one_line(cause.lines().last().unwrap_or_default(), 300);
        ApiError::invalid_field("messages", format_args!("{tools}do not suit the model's chat template: {cause}"))
    })?;
    if chat.calling.callable.is_empty() {
        return Ok((plain, None));
    }
    // The template goes on seeing the tools as it just has, whatever the grammar is made from.
    shown.variables.insert("tools".into(), shown.tools.clone().into());
    let attempt = |messages, keeps_limits| {
        let tools = callable_tools(&chat.conversation.tools, &chat.calling, keeps_limits);
        for_calls(
            template,
            Inputs { messages, tools: &tools, ..inputs(&shown, chat, templates) },
            &chat.calling,
            tokenizer,
        )
    };
    // Some templates take seconds for a long conversation, and only the way that it ends matters here.
    let last_turn = shown.messages.iter().rposition(|message| message["role"] == "user").unwrap_or(0);
    let short = attempt(&shown.messages[last_turn..], true).ok();
    let short = short.filter(|short| short.applied.generation_prompt == plain.applied.generation_prompt);
    let whole = || attempt(&shown.messages, true).or_else(|_| attempt(&shown.messages, false));
    let for_calls = short.map_or_else(whole, Ok).map_err(|cause| no_grammar(&cause))?;
    Ok((plain, Some(for_calls)))
}

fn inputs<'a>(shown: &'a Conversation, chat: &Chat, templates: &Templates) -> Inputs<'a> {
    Inputs {
        messages: &shown.messages,
        tools: &shown.tools,
        tool_choice: ToolChoice::None,
        parallel_tool_calls: chat.calling.may_call_several,
        add_generation_prompt: shown.ending == Ending::NewTurn,
        continue_final_message: shown.ending == Ending::Continuation,
        enable_thinking: shown.thinks.unwrap_or(templates.can_think),
        separate_thoughts: chat.thoughts != ThoughtsField::Text,
        variables: &shown.variables,
    }
}

fn apply(template: &Template, inputs: &Inputs) -> Result<Rendered, String> {
    template.apply(inputs).map(|(applied, parser)| Rendered { applied, parser })
}

fn simplify_turns(shown: &mut Conversation) {
    // `enable_thinking` says it too.
    shown.variables.retain(|name, value| name != "reasoning_effort" || value != "none");
    adapting::take_turns(&mut shown.messages);
    adapting::regularise_calls(&mut shown.messages);
}

fn simplify_tools(shown: &mut Conversation) {
    shown.tools.iter_mut().for_each(|tool| make_presentable(&mut tool["function"]["parameters"]));
}

fn callable_tools(tools: &[Value], calling: &Calling, keeps_limits: bool) -> Vec<Value> {
    let functions = tools.iter().map(|tool| &tool["function"]);
    let callable = functions.filter(|function| calling.callable.iter().any(|name| function["name"] == *name));
    let cut_down = |function: &Value| {
        let parameters = enforceable(&function["parameters"], keeps_limits);
        json!({"type": "function", "function": {"name": function["name"], "parameters": parameters}})
    };
    callable.map(cut_down).collect()
}

fn for_calls(
    template: &Template,
    inputs: Inputs,
    calling: &Calling,
    tokenizer: &Tokenizer,
) -> Result<Rendered, String> {
    let mut rendered = apply(template, &Inputs { tool_choice: ToolChoice::Auto, ..inputs })?;
    // The library's grammar lets any amount of text come before a required call. An outline does not.
    if calling.is_required && rendered.applied.call_openings().is_empty() {
        rendered = apply(template, &Inputs { tool_choice: ToolChoice::Required, ..inputs })?;
    }
    if !rendered.applied.grammar.is_empty() {
        CallGrammar::new(tokenizer, &rendered.applied).map_err(|_| "llama.cpp makes no valid grammar of them")?;
    } else if calling.is_required {
        return Err("the form of its calls is not known".into());
    }
    Ok(rendered)
}

pub fn no_grammar(cause: &str) -> ApiError {
    let cause = one_line(cause, 300);
    ApiError::invalid_field("tools", format_args!("cannot be used with this model's chat template: {cause}"))
}
