//! A chat's messages and tools, and the way to tell them to a model whose template knows nothing of tools.

use serde_json::{Value, json};

use crate::calls::{AFTER_ARGUMENTS, AFTER_NAME, BEFORE_NAME, OPEN};
use crate::json::spaced_json;

#[derive(Debug, Default, PartialEq)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// As the request gave them.
    pub tools: Vec<Value>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
    pub calls: Vec<Call>,
}

#[derive(Debug, PartialEq)]
pub struct Call {
    pub name: String,
    pub arguments: Value,
}

impl Conversation {
    /// Before any template has added to it.
    pub fn bytes(&self) -> usize {
        let json = |value: &Value| value.to_string().len();
        let calls =
            self.messages.iter().flat_map(|message| &message.calls).map(|call| call.name.len() + json(&call.arguments));
        self.messages
            .iter()
            .map(|message| message.role.len() + message.content.len())
            .chain(calls)
            .chain(self.tools.iter().map(json))
            .sum()
    }

    /// Visits every text that the client wrote.
    pub fn edit_texts(&mut self, edit: &mut impl FnMut(&mut String)) {
        self.tools.iter_mut().for_each(|tool| edit_strings(tool, edit));
        for message in &mut self.messages {
            edit(&mut message.content);
            for call in &mut message.calls {
                edit(&mut call.name);
                edit_strings(&mut call.arguments, edit);
            }
        }
    }

    /// The same conversation, with tools, calls and results written into the text of ordinary messages.
    pub fn in_plain_text(self) -> Self {
        let mut messages: Vec<Message> = Vec::new();
        let mut follows_result = false;
        for Message { role, mut content, calls } in self.messages {
            for Call { name, arguments } in calls {
                content += if content.is_empty() { "" } else { "\n" };
                content += &written_call(&name, &spaced_json(&arguments));
            }
            let is_result = role == "tool";
            if is_result {
                content = format!("<tool_response>\n{content}\n</tool_response>");
            }
            // Many templates insist that the user and the assistant take turns.
            match messages.last_mut().filter(|_| follows_result && (is_result || role == "user")) {
                Some(last) => last.content += &format!("\n{content}"),
                None => messages.push(Message { role: if is_result { "user" } else { role }, content, calls: vec![] }),
            }
            follows_result = is_result;
        }
        if !self.tools.is_empty() {
            let tools: Vec<_> = self.tools.iter().map(|tool| spaced_json(&tool["function"])).collect();
            let (tools, example) = (tools.join("\n"), written_call("NAME", "{ARGUMENTS}"));
            let guide = format!("These functions can be called:\n{tools}\n\nTo call one, write:\n{example}");
            match messages.first_mut().filter(|first| first.role == "system") {
                Some(system) => system.content += &format!("\n\n{guide}"),
                None => messages.insert(0, Message { role: "system", content: guide, calls: vec![] }),
            }
        }
        Self { messages, tools: Vec::new() }
    }
}

impl Message {
    /// As templates expect it.
    pub fn into_json(self) -> Value {
        let mut message = json!({"role": self.role, "content": self.content});
        if !self.calls.is_empty() {
            let call = |Call { name, arguments }| json!({"type": "function", "function": {"name": name, "arguments": arguments}});
            message["tool_calls"] = self.calls.into_iter().map(call).collect();
        }
        message
    }
}

fn written_call(name: &str, arguments: &str) -> String {
    format!("{OPEN}{BEFORE_NAME}{name}{AFTER_NAME}{arguments}{AFTER_ARGUMENTS}")
}

fn edit_strings(value: &mut Value, edit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_strings(item, edit)),
        Value::Object(fields) => {
            for (mut key, mut field) in std::mem::take(fields) {
                edit(&mut key);
                edit_strings(&mut field, edit);
                fields.insert(key, field);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
