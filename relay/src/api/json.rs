//! Reads and edits single fields of a JSON text, leaving every other byte as it was.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use weir_protocol::error::ApiError;

/// No API has a fifth as many.
const MAX_MEMBERS: usize = 512;

/// The members of a JSON object, with their values unparsed: as a tree, one could take a hundred times its size.
pub struct Object<'a>(Vec<(Name<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Object<'a> {
    /// No error quotes the body.
    pub fn parse(body: &'a [u8]) -> Result<Self, ApiError> {
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(ApiError::invalid("The request body must be a JSON object."));
        }
        // As text, so that each field is not checked for UTF-8 again.
        let text = str::from_utf8(body).map_err(|_| ApiError::invalid("The request body is not UTF-8."))?;
        serde_json::from_str(text)
            .map_err(|error| ApiError::invalid(format!("The request body is not valid JSON: {error}.")))
    }

    /// Even if it is `null`. Of two with one name, engines take the last.
    pub fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|(known, _)| known.0 == name).map(|&(_, value)| value)
    }

    /// Its JSON text, unless it is missing or `null`.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.raw(name).map(RawValue::get).filter(|text| *text != "null")
    }

    pub fn get<T: Deserialize<'a>>(&self, name: &str, expected: &str) -> Result<Option<T>, ApiError> {
        let parsed = self.text(name).map(serde_json::from_str).transpose();
        parsed.map_err(|_| ApiError::invalid_field(name, format_args!("must be {expected}.")))
    }

    pub fn string(&self, name: &str) -> Result<Option<Cow<'a, str>>, ApiError> {
        Ok(self.get::<Name<'a>>(name, "a string")?.map(|name| name.0))
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members)
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Object<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut members = Vec::with_capacity(8);
        while let Some(member) = map.next_entry()? {
            if members.len() == MAX_MEMBERS {
                return Err(M::Error::custom(format_args!("it has more than {MAX_MEMBERS} fields")));
            }
            members.push(member);
        }
        Ok(Object(members))
    }
}

/// A replacement of some bytes of a text.
#[derive(Debug)]
pub struct Edit {
    pub span: Range<usize>,
    pub text: Cow<'static, str>,
}

impl Edit {
    /// `value` was parsed from `text`.
    pub fn of_value(text: &[u8], value: &RawValue, replacement: impl Into<Cow<'static, str>>) -> Self {
        Self { span: span(text, value), text: replacement.into() }
    }

    /// Adds `member`, such as `"a":1`, at the end of the JSON object at `object` in `text`.
    pub fn appending(text: &[u8], object: Range<usize>, member: &str) -> Self {
        let closing_brace = text[..object.end].trim_ascii_end().len() - 1;
        let is_empty = text[..closing_brace].trim_ascii_end().ends_with(b"{");
        let separator = if is_empty { "" } else { "," };
        Self { span: closing_brace..closing_brace, text: [separator, member].concat().into() }
    }

    pub fn apply(&self, text: &[u8]) -> Vec<u8> {
        [&text[..self.span.start], self.text.as_bytes(), &text[self.span.end..]].concat()
    }
}

/// Where `value`, which was parsed from `text`, lies in it.
pub fn span(text: &[u8], value: &RawValue) -> Range<usize> {
    let start = value.get().as_ptr().addr() - text.as_ptr().addr();
    start..start + value.get().len()
}
