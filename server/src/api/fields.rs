//! Takes typed fields out of a JSON body. A wrong one is refused by its name.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use weir_protocol::error::ApiError;

use crate::llama::Input;
use crate::vocabulary::Token;

#[derive(Deserialize)]
#[serde(untagged)]
enum Inputs {
    Text(String),
    Texts(Vec<String>),
    Tokens(Vec<Token>),
    ListsOfTokens(Vec<Vec<Token>>),
}

pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, ApiError> {
        match serde_json::from_slice(body) {
            Ok(Value::Object(fields)) => Ok(Self(fields)),
            Ok(_) => Err(ApiError::invalid("The request body must be a JSON object.")),
            Err(error) => Err(ApiError::invalid(format!("The request body is not valid JSON: {error}."))),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null())
    }

    /// `null` is the same as leaving the field out.
    pub fn value(&mut self, name: &str) -> Value {
        self.0.remove(name).unwrap_or_default()
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str, expected: impl Display) -> Result<Option<T>, ApiError> {
        serde_json::from_value(self.value(name)).map_err(|_| must_be(name, expected))
    }

    pub fn number<T: DeserializeOwned + PartialOrd + Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, ApiError> {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        match self.take(name, &expected)? {
            Some(number) if !range.contains(&number) => Err(must_be(name, expected)),
            number => Ok(number),
        }
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool, ApiError> {
        Ok(self.take(name, "true or false")?.unwrap_or(default))
    }

    /// From one to `most`. `text` says what a string is.
    pub fn inputs(&mut self, name: &str, most: usize, text: fn(String) -> Input) -> Result<Vec<Input>, ApiError> {
        let expected = format!("a string, a list of tokens, or a list of 1 to {most} of either");
        let inputs: Vec<_> = match self.take(name, &expected)? {
            None => Vec::new(),
            Some(Inputs::Text(one)) => vec![text(one)],
            Some(Inputs::Texts(texts)) => texts.into_iter().map(text).collect(),
            Some(Inputs::Tokens(tokens)) => vec![Input::Tokens(tokens)],
            Some(Inputs::ListsOfTokens(lists)) => lists.into_iter().map(Input::Tokens).collect(),
        };
        if (1..=most).contains(&inputs.len()) { Ok(inputs) } else { Err(must_be(name, expected)) }
    }

    /// Clients often send such a field with a value that changes nothing, which is fine.
    pub fn refuse(&mut self, name: &str, harmless: &[Value], advice: &str) -> Result<(), ApiError> {
        match self.value(name) {
            value if value.is_null() || harmless.contains(&value) => Ok(()),
            _ => Err(ApiError::invalid_field(name, format_args!("is not supported by this engine. {advice}"))),
        }
    }
}

pub fn must_be(name: &str, expected: impl Display) -> ApiError {
    ApiError::invalid_field(name, format_args!("must be {expected}."))
}
