//! What a chat request gives the template, and what it allows of tools and thoughts.

use serde_json::{Map, Value};

use crate::controls::Controls;

#[derive(Debug, Default)]
pub struct Chat {
    pub conversation: Conversation,
    pub calling: Calling,
    pub thoughts: ThoughtsField,
    pub thoughts_budget: Option<u32>,
}

/// Where the client gets the model's thoughts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThoughtsField {
    #[default]
    Own,
    Text,
    Nowhere,
}

#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// In OpenAI's form. Each has `content`, and the arguments of its calls are JSON text.
    pub messages: Vec<Value>,
    /// In OpenAI's form.
    pub tools: Vec<Value>,
    pub variables: Map<String, Value>,
    /// `None` is to think if the model can.
    pub thinks: Option<bool>,
    pub ending: Ending,
}

/// What the prompt has after the messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    NewTurn,
    /// The answer goes on with the last message.
    Continuation,
    Nothing,
}

#[derive(Debug, Default, PartialEq)]
pub struct Calling {
    /// The names of the tools that may be called.
    pub callable: Vec<String>,
    pub is_required: bool,
    pub may_call_several: bool,
}

impl Conversation {
    /// Of the messages' texts, which no template leaves out.
    pub fn bytes(&self) -> usize {
        self.messages.iter().map(|message| text_of(&message["content"]).len()).sum()
    }

    pub fn involves_tools(&self) -> bool {
        let is_about_a_call = |message: &Value| message["role"] == "tool" || message["tool_calls"].is_array();
        !self.tools.is_empty() || self.messages.iter().any(is_about_a_call)
    }

    pub fn join_text_parts(&mut self) {
        for message in &mut self.messages {
            message["content"] = text_of(&message["content"]).into();
        }
    }

    /// Escapes every text that the client wrote.
    pub fn escaped(&self, controls: &Controls) -> Self {
        let escape_message = |message: &Value| {
            let mut escaped = controls.escape_json(message);
            for (index, call) in message["tool_calls"].as_array().into_iter().flatten().enumerate() {
                // The template gets them parsed, and JSON can spell a control token with \u003c.
                let text = call["function"]["arguments"].as_str().unwrap_or_default();
                let arguments: Value = serde_json::from_str(text).unwrap_or_default();
                let safe = controls.escape_json(&arguments);
                if safe != arguments {
                    escaped["tool_calls"][index]["function"]["arguments"] = safe.to_string().into();
                }
            }
            escaped
        };
        Self {
            messages: self.messages.iter().map(escape_message).collect(),
            tools: self.tools.iter().map(|tool| controls.escape_json(tool)).collect(),
            variables: self.variables.iter().map(|(name, value)| (name.clone(), controls.escape_json(value))).collect(),
            ..*self
        }
    }
}

/// `content` is a string, or a list of text parts.
pub fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n"),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
