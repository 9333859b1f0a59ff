//! The model's own Jinja chat template, rendered as Hugging Face's `transformers` renders it.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind, Value, context};

use crate::calls;
use crate::conversation::{Conversation, Message};
use crate::json::spaced_json;

const NAME: &str = "chat";

pub struct ChatTemplate {
    environment: Environment<'static>,
    /// Whether it teaches the model tool calls in the form that Weir reads.
    knows_tools: bool,
}

impl ChatTemplate {
    pub fn new(source: &str, bos_token: &str, eos_token: &str) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<Value, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", |format: &str| {
            let today = jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC);
            jiff::fmt::strtime::format(format, &today)
                .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
        });
        environment.add_filter("tojson", to_json);
        environment.add_global("bos_token", bos_token);
        environment.add_global("eos_token", eos_token);
        environment.add_template_owned(NAME, source.to_owned())?;
        let knows_tools =
            source.contains(calls::OPEN) && !source.contains("<function=") && !source.contains("<arg_key>");
        Ok(Self { environment, knows_tools })
    }

    pub fn render(&self, conversation: Conversation) -> Result<String, Error> {
        let Conversation { messages, tools } =
            if self.knows_tools { conversation } else { conversation.in_plain_text() };
        let messages = Value::from(Serde(messages.into_iter().map(Message::into_json).collect::<Vec<_>>()));
        let tools = if tools.is_empty() { Value::UNDEFINED } else { Value::from(Serde(tools)) };
        self.environment.get_template(NAME)?.render(context! { messages, tools, add_generation_prompt => true })
    }
}

/// Jinja's own filter escapes for HTML, which no model was trained on.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let invalid = |error: serde_json::Error| Error::new(ErrorKind::InvalidOperation, error.to_string());
    let value = serde_json::to_value(value).map_err(invalid)?;
    let Some(indent) = options.get::<Option<usize>>("indent")? else { return Ok(spaced_json(&value)) };
    let reindented = |line: &str| " ".repeat((line.len() - line.trim_start().len()) / 2 * indent) + line.trim_start();
    Ok(format!("{value:#}").lines().map(reindented).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::conversation::Call;

    fn message(role: &'static str, content: &str) -> Message {
        Message { role, content: content.into(), calls: Vec::new() }
    }

    fn render(source: &str, content: &str) -> Result<String, Error> {
        let conversation = Conversation { messages: vec![message("user", content)], tools: Vec::new() };
        ChatTemplate::new(source, "<s>", "</s>")?.render(conversation)
    }

    fn render_a_call(source: &str) -> String {
        let call = Call { name: "look".into(), arguments: json!({"z": "<it's>,\n", "a": [1, {}]}) };
        let asking = Message { calls: vec![call], ..message("assistant", "") };
        let messages = vec![message("user", "Hi"), asking, message("tool", "1"), message("tool", "2")];
        let tools = vec![json!({"type": "function", "function": {"name": "look"}})];
        ChatTemplate::new(source, "", "").unwrap().render(Conversation { messages, tools }).unwrap()
    }

    #[test]
    fn a_template_that_knows_tools_gets_them_and_writes_json_as_python_does() {
        let source = "{{ tools[0].function | tojson(indent=4) }}<tool_call>\
            {{ messages[1].tool_calls[0].function.arguments | tojson(ensure_ascii=false) }}{{ messages[3].role }}";
        let expected = "{\n    \"name\": \"look\"\n}<tool_call>{\"z\": \"<it's>,\\n\", \"a\": [1, {}]}tool";
        assert_eq!(render_a_call(source), expected);
    }

    #[test]
    fn any_other_template_gets_tools_as_text() {
        let text = render_a_call("{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}");
        assert!(text.starts_with("[system]These functions can be called:\n{\"name\": \"look\"}\n"), "{text}");
        assert!(text.contains("[user]Hi[assistant]<tool_call>\n{\"name\": \"look\", \"arguments\": {\"z\""), "{text}");
        assert!(text.ends_with("[user]<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>"));
    }

    #[test]
    fn python_methods_work_and_content_is_neither_escaped_nor_evaluated() {
        let source = "{{ bos_token }}{% for m in messages %}\n  {% if m['role'].startswith('u') %}\n{{ m.content.strip() }}\
            {% endif %}\n{% endfor %}\n{% if add_generation_prompt %}{{ eos_token }}{% endif %}";
        assert_eq!(render(source, " <b>{{ 1 + 1 }} ").unwrap(), "<s><b>{{ 1 + 1 }}</s>");
    }

    #[test]
    fn a_template_can_refuse_a_conversation() {
        let error = render("{{ raise_exception('Roles must alternate') }}", "").unwrap_err();
        assert_eq!(error.detail(), Some("Roles must alternate"));
    }
}
