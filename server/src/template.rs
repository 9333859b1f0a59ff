//! The model's own Jinja chat template, rendered as Hugging Face's `transformers` renders it.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};

const NAME: &str = "chat";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

pub struct ChatTemplate(Environment<'static>);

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
        environment.add_global("bos_token", bos_token);
        environment.add_global("eos_token", eos_token);
        environment.add_template_owned(NAME, source.to_owned())?;
        Ok(Self(environment))
    }

    pub fn render(&self, messages: Vec<Message>) -> Result<String, Error> {
        let messages: Vec<Value> =
            messages.into_iter().map(|Message { role, content }| context! { role, content }).collect();
        self.0.get_template(NAME)?.render(context! { messages, add_generation_prompt => true })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str, content: &str) -> Result<String, Error> {
        ChatTemplate::new(source, "<s>", "</s>")?.render(vec![Message { role: "user", content: content.into() }])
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
