//! The model's chat template, and what is learned from it once.

use serde_json::{Map, Value, json};

use super::adapting;
use super::conversation::Conversation;
use crate::llama::{Applied, Inputs, Model, Template, ToolChoice};

const TEACH_TOOLS: &str = include_str!("teach_tools.jinja");

pub struct Templates {
    own: Template,
    /// For a conversation with tools, if the model's own template would leave them out.
    teaching: Option<Template>,
    pub can_think: bool,
    /// What the model writes between the end of its thoughts and its text.
    pub bridge: String,
    /// Texts that its parsers must see.
    pub markers: Vec<String>,
    pub call_openings: Vec<String>,
    /// It shows a system message that is not the first.
    shows_later_system: bool,
    pub shows_documents: bool,
}

impl Templates {
    /// The error says why the model cannot chat.
    pub fn new(model: &Model) -> Result<Self, String> {
        let source = model.template_source(None).ok_or("This model has no chat template.")?;
        let unreadable = |error| format!("This model's chat template cannot be read: {error}.");
        let own = Template::new(model, "").map_err(unreadable)?;
        let abilities = own.abilities;
        let teaching = if abilities.supports_tools && abilities.supports_tool_calls {
            None
        } else {
            let (has_system_role, has_calls) = (abilities.supports_system_role, abilities.supports_tool_calls);
            let facts = format!("{{% set has_system_role = {has_system_role} %}}{{% set has_calls = {has_calls} %}}");
            Some(Template::new(model, &format!("{facts}{TEACH_TOOLS}{source}")).map_err(unreadable)?)
        };

        let answer = json!({"role": "assistant", "reasoning_content": "THOUGHTS", "content": "TEXT"});
        let messages = [json!({"role": "user", "content": "?"}), answer];
        let tool = json!({"type": "function", "function": {"name": "f", "parameters": {}}});
        let plain = try_out(&own, &messages[..1], &[]);
        let with_tools = try_out(teaching.as_ref().unwrap_or(&own), &messages[..1], &[tool]);
        let bridge = try_out(&own, &messages, &[]).and_then(|begun| bridge(&begun)).unwrap_or_default();
        let can_think = plain.as_ref().is_some_and(|plain| plain.can_think);
        let call_openings = with_tools.as_ref().map(Applied::call_openings).unwrap_or_default();
        let reminded =
            [&messages[..], &[json!({"role": "system", "content": "REMINDER"}), messages[0].clone()]].concat();
        let shows_later_system = try_out(&own, &reminded, &[]).is_some_and(|it| it.prompt.contains("REMINDER"));
        let shows_documents = source.contains("documents");
        let markers = plain.into_iter().chain(with_tools).flat_map(markers).collect();
        Ok(Self { own, teaching, can_think, bridge, markers, call_openings, shows_later_system, shows_documents })
    }

    /// The template for a conversation, which is changed to suit it.
    pub fn choose(&self, conversation: &mut Conversation) -> &Template {
        if !self.shows_later_system {
            adapting::keep_one_system_message(&mut conversation.messages);
        }
        let abilities = self.own.abilities;
        if abilities.supports_tool_calls && !abilities.supports_parallel_tool_calls {
            adapting::make_one_call_a_turn(&mut conversation.messages);
        }
        match &self.teaching {
            Some(teaching) if conversation.involves_tools() => {
                conversation.join_text_parts();
                teaching
            }
            _ => &self.own,
        }
    }
}

/// A template may refuse this conversation and still take others.
fn try_out(template: &Template, messages: &[Value], tools: &[Value]) -> Option<Applied> {
    let continues = messages.last().is_some_and(|last| last["role"] == "assistant");
    let inputs = Inputs {
        messages,
        tools,
        tool_choice: ToolChoice::Auto,
        parallel_tool_calls: true,
        add_generation_prompt: !continues,
        continue_final_message: continues,
        enable_thinking: true,
        separate_thoughts: true,
        variables: &Map::new(),
    };
    template.apply(&inputs).ok().map(|(applied, _)| applied)
}

fn bridge(begun: &Applied) -> Option<String> {
    let between = begun.generation_prompt.split_once("THOUGHTS")?.1.strip_suffix("TEXT")?;
    Some(between.split_once(begun.thoughts_ends.first()?.trim())?.1.trim().into())
}

fn markers(applied: Applied) -> impl Iterator<Item = String> {
    let words = applied.triggers.into_iter().filter_map(|trigger| trigger.word);
    applied.markers.into_iter().chain(words).chain(applied.thoughts_ends).chain([applied.thoughts_start])
}
