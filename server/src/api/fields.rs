//! Takes typed fields out of a JSON body. A wrong one is refused by its name.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use weir_protocol::error::ApiError;

use super::input::Input;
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

    pub fn peek(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    pub fn has(&self, name: &str) -> bool {
        !self.peek(name).is_null()
    }

    /// `null` is the same as leaving the field out.
    pub fn value(&mut self, name: &str) -> Value {
        self.0.remove(name).unwrap_or_default()
    }

    /// `null` leaves the field as it is.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.0.insert(name.into(), value);
        }
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str, expected: impl Display) -> Result<Option<T>, ApiError> {
        serde_json::from_value(self.value(name)).map_err(|_| must_be(name, expected))
    }

    pub fn number<T: DeserializeOwned + PartialOrd + Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, ApiError> {
        let wrong = || must_be(name, format_args!("a number from {} to {}", range.start(), range.end()));
        match serde_json::from_value(plain(self.value(name))).map_err(|_| wrong())? {
            Some(number) if !range.contains(&number) => Err(wrong()),
            number => Ok(number),
        }
    }

    /// A count, where -1 is no limit.
    pub fn limit(&mut self, name: &str) -> Result<Option<u32>, ApiError> {
        let limit =
            self.number(name, -1..=i64::MAX).map_err(|_| must_be(name, "a whole number, or -1 for no limit"))?;
        Ok(limit.and_then(|limit| limit.try_into().ok()))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool, ApiError> {
        match plain(self.value(name)) {
            Value::Null => Ok(default),
            Value::Bool(flag) => Ok(flag),
            number if number == 0 || number == 1 => Ok(number == 1),
            _ => Err(must_be(name, "true or false")),
        }
    }

    /// From one to `most`.
    pub fn inputs(&mut self, name: &str, most: usize) -> Result<Vec<Input>, ApiError> {
        let expected = format!("a string, a list of tokens, or a list of 1 to {most} of either");
        let inputs: Vec<_> = match self.take(name, &expected)? {
            None => Vec::new(),
            Some(Inputs::Text(one)) => vec![Input::Text(one)],
            Some(Inputs::Texts(texts)) => texts.into_iter().map(Input::Text).collect(),
            Some(Inputs::Tokens(tokens)) => vec![Input::Tokens(tokens)],
            Some(Inputs::ListsOfTokens(lists)) => lists.into_iter().map(Input::Tokens).collect(),
        };
        if (1..=most).contains(&inputs.len()) { Ok(inputs) } else { Err(must_be(name, expected)) }
    }

    /// Clients often send such a field with a value that changes nothing, which is fine.
    pub fn refuse(&mut self, name: &str, harmless: &[Value], advice: &str) -> Result<(), ApiError> {
        match plain(self.value(name)) {
            value if value.is_null() || harmless.contains(&value) => Ok(()),
            _ => Err(unsupported(name, advice)),
        }
    }
}

/// Other servers take `64.0` and `"64"` for 64, and `"true"` for true.
fn plain(value: Value) -> Value {
    let unquoted = value.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let value = unquoted.filter(|it| it.is_number() || it.is_boolean()).unwrap_or(value);
    match value.as_f64() {
        Some(number) if value.is_f64() && number.fract() == 0.0 => (number as i64).into(),
        _ => value,
    }
}

pub fn unsupported(name: &str, advice: &str) -> ApiError {
    ApiError::invalid_field(name, format_args!("is not supported by this engine. {advice}"))
}

pub fn must_be(name: &str, expected: impl Display) -> ApiError {
    ApiError::invalid_field(name, format_args!("must be {expected}."))
}
