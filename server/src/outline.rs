//! Holds an answer to an outline, by forbidding every token that would break it: thoughts, if the model has any, and
//! then text of a given shape or the opening of a tool call.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use crate::schema::close_objects;
use crate::vocabulary::{Token, Vocabulary};

/// What an answer's text must be, and the field of the request that says so.
#[derive(Clone, Debug, PartialEq)]
pub struct Format {
    pub field: &'static str,
    pub shape: Shape,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Json(Value),
    Regex(String),
    OneOf(Vec<String>),
}

/// The thoughts that may come first.
#[derive(Debug)]
pub struct Preface {
    /// Empty if the prompt has opened them.
    pub start: String,
    pub end: String,
    pub is_required: bool,
    /// What the model writes between their end and its text.
    pub bridge: String,
    /// Openings of a call that end them too.
    pub call_ends: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Outline {
    pub preface: Option<Preface>,
    pub format: Option<Format>,
    /// After one of these, the grammar for calls takes over.
    pub call_openings: Vec<String>,
}

/// Makes outliners for one vocabulary.
pub struct Outliners(ParserFactory);

impl Outliners {
    /// `markers` are the control tokens that an outline may spell out. No other can be written.
    pub fn new(vocabulary: &Vocabulary, markers: &[Token]) -> anyhow::Result<Self> {
        let ends: Vec<_> = vocabulary.ends.iter().map(|&end| end as u32).collect();
        anyhow::ensure!(!ends.is_empty(), "this model has no token that ends an answer");
        let word = |token: Token| {
            let is_hidden =
                vocabulary.ends.contains(&token) || vocabulary.is_control(token) && !markers.contains(&token);
            match vocabulary.piece(token) {
                text @ [first, ..] if !is_hidden && *first != TokTrie::SPECIAL_TOKEN_MARKER => text.to_vec(),
                _ => [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<[{token}]>").as_bytes()].concat(),
            }
        };
        let words: Vec<_> = (0..vocabulary.pieces.len() as Token).map(word).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, ends[0]), &words).with_eos_tokens(&ends);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&environment)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self(factory))
    }

    pub fn compile(&self, outline: &Outline) -> Result<Outliner, ApiError> {
        let parser = self.0.create_parser(TopLevelGrammar::from_lark(lark(outline)));
        let field = outline.format.as_ref().map_or("tool_choice", |format| format.field);
        let mut outliner = Outliner { matcher: Matcher::new(parser), field };
        outliner.matcher.compute_mask_or_eos().map_err(|error| outliner.refusal(&error))?;
        Ok(outliner)
    }
}

fn lark(Outline { preface, format, call_openings }: &Outline) -> String {
    let mut rules = vec!["ANY: /(?s:.*)/".to_owned(), r"GAP: /\n\n?/".to_owned()];
    let mut bodies = Vec::new();
    if let Some(format) = format {
        rules.push(format!("text: {}", shape_rule(&format.shape)));
        bodies.push("text");
    }
    if !call_openings.is_empty() {
        rules.push(format!("CALL: {} ANY", any_of(call_openings)));
        bodies.push("CALL");
    }
    rules.push(format!("body: {}", bodies.join(" | ")));
    let mut starts = Vec::new();
    if preface.as_ref().is_none_or(|preface| !preface.is_required) {
        starts.push("body".to_owned());
    }
    if let Some(Preface { start, end, bridge, call_ends, .. }) = preface {
        let [start, end, bridge] =
            [start, end, bridge].map(|text| if text.is_empty() { String::new() } else { quoted(text) });
        rules.push(format!("thoughts[lazy]: {start} ANY {end}"));
        starts.push(format!("thoughts {} body", if bridge.is_empty() { "GAP?" } else { &bridge }));
        if !call_ends.is_empty() {
            rules.push(format!("thoughts_and_opening[lazy]: {start} ANY {}", any_of(call_ends)));
            starts.push("thoughts_and_opening ANY".into());
        }
    }
    format!("start: {}\n{}\n", starts.join(" | "), rules.join("\n"))
}

fn shape_rule(shape: &Shape) -> String {
    match shape {
        Shape::OneOf(choices) => any_of(choices),
        Shape::Regex(pattern) => format!("/{}/", regex_literal(pattern)),
        Shape::Json(schema) => {
            let mut schema = schema.clone();
            close_objects(&mut schema);
            // With free whitespace, a small model may write nothing else.
            schema["x-guidance"] = json!({
                "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": true,
            });
            format!("%json {schema}")
        }
    }
}

/// What stands between the slashes. The whole text must match, so anchors at the ends say nothing.
fn regex_literal(pattern: &str) -> String {
    let mut literal = String::new();
    let mut characters = pattern.strip_prefix('^').unwrap_or(pattern).chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => literal.extend(['\\'].into_iter().chain(characters.next())),
            '/' => literal += r"\/",
            '\n' => literal += r"\n",
            '$' if characters.as_str().is_empty() => {}
            other => literal.push(other),
        }
    }
    literal
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

fn any_of(texts: &[String]) -> String {
    format!("({})", texts.iter().map(|text| quoted(text)).collect::<Vec<_>>().join(" | "))
}

/// Follows one answer through its outline.
#[derive(Clone)]
pub struct Outliner {
    matcher: Matcher,
    /// The field of the request that it comes from.
    field: &'static str,
}

impl Outliner {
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
        // Lines with a bar quote the grammar, which the client did not write.
        let lines: Vec<_> = cause.lines().filter(|line| !line.contains(" | ")).collect();
        let cause = weir_protocol::text::one_line(&lines.join(" "), 300);
        ApiError::invalid_field(self.field, format_args!("cannot be enforced: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compile(outline: &Outline) -> Result<Outliner, ApiError> {
        Outliners::new(&Vocabulary::ascii(), &[]).unwrap().compile(outline)
    }

    fn allows(outline: &Outline, answer: &str) -> bool {
        let mut outliner = compile(outline).unwrap();
        answer.bytes().chain([0]).all(|byte| {
            let mut logits = [0.0; 128];
            outliner.forbid(&mut logits).unwrap();
            logits[usize::from(byte)] == 0.0 && (byte == 0 || outliner.accept(byte.into()).is_ok())
        })
    }

    fn of(shape: Shape) -> Outline {
        Outline { format: Some(Format { field: "response_format", shape }), ..Outline::default() }
    }

    #[test]
    fn each_shape_allows_only_whole_answers_that_fit_it() {
        let city = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
        let cities = ["Rome", "{}", r#"{"city": 1}"#, r#"{"city": "Rome""#, r#"{"city": "Rome", "more": 1}"#];
        for (shape, right, wrong) in [
            (Shape::Json(city), r#"{"city": "Rome"}"#, &cities[..]),
            (Shape::Regex("^\\d+/\\d\\/[a\n]\\$$".into()), "12/3/\n$", &["12/3/", "12/3/a$ ", "a"]),
            (Shape::OneOf(vec!["a\"".into(), "a|b".into()]), "a|b", &["a", "b", ""]),
        ] {
            let outline = of(shape);
            assert!(allows(&outline, right), "{right}");
            wrong.iter().for_each(|wrong| assert!(!allows(&outline, wrong), "{wrong}"));
        }
    }

    #[test]
    fn thoughts_are_free_and_the_shape_or_a_call_comes_after_them() {
        let outline = |start: &str, bridge: &str, call_ends: &[&str]| Outline {
            preface: Some(Preface {
                start: start.into(),
                end: "</t>".into(),
                is_required: start.is_empty() || !bridge.is_empty(),
                bridge: bridge.into(),
                call_ends: call_ends.iter().map(|&end| end.into()).collect(),
            }),
            call_openings: vec!["<call>".into()],
            ..of(Shape::Json(json!({"const": 7})))
        };
        let outlines = [outline("<t>", "", &[]), outline("", "", &["<call>"]), outline("<t>", "[final]", &[])];
        for (answer, expected) in [
            ("7", [true, false, false]),
            ("<t>8 {</t>\n\n7", [true, true, false]),
            ("hm</t>7", [false, true, false]),
            ("<t>hm</t>[final]7", [false, false, true]),
            ("<t>hm</t>\n<call>anything", [true, true, false]),
            ("<t>hm<call>anything", [false, true, false]),
            ("<t>hm</t>8</t>7", [false; 3]),
            ("<t>hm", [false; 3]),
        ] {
            assert_eq!(outlines.each_ref().map(|outline| allows(outline, answer)), expected, "{answer}");
        }
    }

    #[test]
    fn what_cannot_be_enforced_is_refused_by_its_field() {
        let schemas =
            [json!({"type": "nonsense"}), json!({"$ref": "#/missing"}), json!({"pattern": "(", "type": "string"})];
        for shape in schemas.map(Shape::Json).into_iter().chain([Shape::Regex("(?!a)b".into())]) {
            assert_eq!(compile(&of(shape)).err().unwrap().param.unwrap(), "response_format");
        }
    }
}
