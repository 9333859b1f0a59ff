//! Holds an answer to a JSON schema, or to the form of a tool call, by forbidding every token that would break it.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use crate::calls::{AFTER_ARGUMENTS, AFTER_NAME, BEFORE_NAME, OPEN};
use crate::schema::close_objects;
use crate::vocabulary::{Token, Vocabulary};

/// What an answer may be.
#[derive(Debug, Default, PartialEq)]
pub struct Form {
    /// For its text.
    pub schema: Option<Value>,
    /// Names and the schemas of their arguments.
    pub tools: Vec<(String, Value)>,
    pub must_call: bool,
    pub may_call_several: bool,
}

pub struct Grammars(ParserFactory);

impl Grammars {
    pub fn new(vocabulary: &Vocabulary) -> anyhow::Result<Self> {
        let ends: Vec<_> = vocabulary.ends.iter().map(|&end| end as u32).collect();
        anyhow::ensure!(!ends.is_empty(), "this model has no token that ends an answer");
        let word = |(piece, token): (&[u8], u32)| match piece {
            [] | [TokTrie::SPECIAL_TOKEN_MARKER, ..] => {
                [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<[{token}]>").as_bytes()].concat()
            }
            text => text.to_vec(),
        };
        let words: Vec<_> = vocabulary.pieces.iter().map(|piece| &**piece).zip(0..).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, ends[0]), &words).with_eos_tokens(&ends);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&environment)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self(factory))
    }

    pub fn compile(&self, form: &Form) -> Result<Grammar, ApiError> {
        // The schema is tried alone first, so that an error names the field at fault.
        let schema_alone = Form { schema: form.schema.clone(), ..Form::default() };
        let text = form.schema.is_some().then(|| self.compile_as("response_format", &schema_alone)).transpose()?;
        text.filter(|_| form.tools.is_empty()).map_or_else(|| self.compile_as("tools", form), Ok)
    }

    fn compile_as(&self, field: &'static str, form: &Form) -> Result<Grammar, ApiError> {
        let parser = self.0.create_parser(TopLevelGrammar::from_lark(lark(form)));
        let mut grammar = Grammar { matcher: Matcher::new(parser), field };
        grammar.matcher.compute_mask_or_eos().map_err(|error| grammar.refusal(&error))?;
        Ok(grammar)
    }
}

fn lark(form: &Form) -> String {
    let quoted = |text: &str| Value::from(text);
    let mut rules = String::new();
    let mut starts = Vec::new();
    if let Some(schema) = &form.schema {
        rules += &format!("answer: {}\n", json_rule(schema, false));
    }
    if !form.must_call {
        starts.push(if form.schema.is_some() { "answer".into() } else { "TEXT".to_owned() });
    }
    if !form.tools.is_empty() {
        let opening = if form.must_call || form.schema.is_some() { "OPEN" } else { "preamble" };
        starts.push(format!("{opening} call{}", if form.may_call_several { r#" ("\n" OPEN call)*"# } else { "" }));
        rules += &format!("OPEN: {}\nTEXT: /(?s:.*)/\npreamble[lazy]: TEXT OPEN\n", quoted(OPEN));
        let mut calls = Vec::new();
        for (index, (name, schema)) in form.tools.iter().enumerate() {
            calls.push(format!("{} arguments{index}", quoted(&format!("{BEFORE_NAME}{name}{AFTER_NAME}"))));
            rules += &format!("arguments{index}: {}\n", json_rule(schema, true));
        }
        rules += &format!("call: ({}) {}\n", calls.join(" | "), quoted(AFTER_ARGUMENTS));
    }
    format!("start: {}\n{rules}", starts.join(" | "))
}

/// Tools' schemas come from generators, so a keyword that cannot be enforced is `lenient`ly left to the model.
fn json_rule(schema: &Value, lenient: bool) -> String {
    let mut schema = schema.clone();
    close_objects(&mut schema);
    // With free whitespace, a small model may write nothing else.
    schema["x-guidance"] = json!({
        "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": true, "lenient": lenient,
    });
    format!("%json {schema}")
}

#[derive(Clone)]
pub struct Grammar {
    matcher: Matcher,
    /// The field of the request that it comes from.
    field: &'static str,
}

impl Grammar {
    pub fn forbid(&mut self, logits: &mut [f32]) -> Result<(), ApiError> {
        let allowed = self.matcher.compute_mask_or_eos().map_err(|error| self.refusal(&error))?;
        let tokens = logits.iter_mut().zip(0..);
        tokens.for_each(|(logit, token)| *logit = if allowed.is_allowed(token) { *logit } else { f32::NEG_INFINITY });
        Ok(())
    }

    pub fn accept(&mut self, token: Token) -> Result<(), ApiError> {
        self.matcher.consume_token(token as u32).map_err(|error| self.refusal(&error))
    }

    fn refusal(&self, error: &anyhow::Error) -> ApiError {
        let cause = error.to_string();
        let cause = weir_protocol::text::one_line(&cause, 300);
        ApiError::invalid_field(self.field, format_args!("holds a schema that cannot be enforced: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(form: &Form, answer: &str) -> bool {
        let mut grammar = Grammars::new(&Vocabulary::ascii()).unwrap().compile(form).unwrap();
        answer.bytes().chain([0]).all(|byte| {
            let mut logits = [0.0; 128];
            grammar.forbid(&mut logits).unwrap();
            logits[usize::from(byte)] == 0.0 && (byte == 0 || grammar.accept(byte.into()).is_ok())
        })
    }

    fn city() -> Value {
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})
    }

    #[test]
    fn a_schema_allows_only_whole_answers_that_fit_it() {
        let form = Form { schema: Some(city()), ..Form::default() };
        assert!(allows(&form, r#"{"city": "Rome"}"#));
        for wrong in ["Rome", "{}", r#"{"city": 1}"#, r#"{"city": "Rome""#, r#"{"city": "Rome", "more": 1}"#] {
            assert!(!allows(&form, wrong), "{wrong}");
        }
    }

    #[test]
    fn once_a_call_opens_it_must_be_a_right_one() {
        let call =
            |name: &str, arguments: &str| format!("{OPEN}{BEFORE_NAME}{name}{AFTER_NAME}{arguments}{AFTER_ARGUMENTS}");
        let (right, tools) = (call("weather", r#"{"city": "Rome"}"#), vec![("weather".to_owned(), city())]);
        let free = Form { tools: tools.clone(), may_call_several: true, ..Form::default() };
        let forced = Form { tools: tools.clone(), must_call: true, ..Form::default() };
        let with_schema = Form { tools, schema: Some(city()), ..Form::default() };
        for (answer, expected) in [
            ("Hello <tool".to_owned(), [true, false, false]),
            (r#"{"city": "Rome"}"#.to_owned(), [true, false, true]),
            (right.clone(), [true, true, true]),
            (format!("I will look.\n{right}"), [true, false, false]),
            (format!("{right}\n{right}"), [true, false, false]),
            (call("other", r#"{"city": "Rome"}"#), [false; 3]),
            (call("weather", "{}"), [false; 3]),
        ] {
            assert_eq!([&free, &forced, &with_schema].map(|form| allows(form, &answer)), expected, "{answer}");
        }
    }

    #[test]
    fn a_schema_that_cannot_be_enforced_is_refused_by_its_field() {
        let grammars = Grammars::new(&Vocabulary::ascii()).unwrap();
        for schema in
            [json!({"type": "nonsense"}), json!({"$ref": "#/missing"}), json!({"pattern": "(", "type": "string"})]
        {
            let as_text = Form { schema: Some(schema.clone()), tools: vec![("a".into(), city())], ..Form::default() };
            let as_tool = Form { tools: vec![("a".into(), schema)], ..Form::default() };
            let fields = [as_text, as_tool].map(|form| grammars.compile(&form).err().unwrap().param.unwrap());
            assert_eq!(fields, ["response_format", "tools"]);
        }
    }
}
