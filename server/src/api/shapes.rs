//! The fields that give an answer's text a shape: OpenAI's, vLLM's and llama-server's.

use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::fields::{Fields, must_be};
use crate::outline::{Format, Shape};
use crate::schema::{MAX_EXPANDED_PARTS, expanded_parts};

/// For a schema, a pattern or a list of choices.
pub const MAX_SCHEMA_BYTES: usize = 256 << 10;

type Read = fn(&Value, &str) -> Result<Option<Shape>, ApiError>;

pub fn parse(fields: &mut Fields) -> Result<Option<Format>, ApiError> {
    let readers: [(&str, Read); 6] = [
        ("json_schema", schema),
        ("guided_json", schema),
        ("guided_regex", regex),
        ("guided_choice", choices),
        ("structured_outputs", structured_outputs),
        ("response_format", response_format),
    ];
    let mut format: Option<Format> = None;
    for (field, read) in readers {
        let value = fields.value(field);
        let Some(shape) = (if value.is_null() { None } else { read(&value, field)? }) else { continue };
        match format {
            None => format = Some(Format { field, shape }),
            // Clients send `json_object` beside a schema of another server's.
            Some(Format { shape: Shape::Json(_), .. }) if shape == any_object() => {}
            Some(first) => {
                return Err(ApiError::invalid_field(field, format_args!("cannot be combined with `{}`.", first.field)));
            }
        }
    }
    Ok(format)
}

fn any_object() -> Shape {
    Shape::Json(json!({"type": "object"}))
}

fn response_format(format: &Value, _: &str) -> Result<Option<Shape>, ApiError> {
    match format["type"].as_str() {
        Some("text") => Ok(None),
        None if *format == json!({}) => Ok(None),
        Some("json_object" | "json_schema") if !format["schema"].is_null() => {
            schema(&format["schema"], "response_format.schema")
        }
        Some("json_object") => Ok(Some(any_object())),
        Some("json_schema") => schema(&format["json_schema"]["schema"], "response_format.json_schema.schema"),
        _ => Err(must_be("response_format.type", "text, json_object or json_schema")),
    }
}

fn structured_outputs(options: &Value, field: &str) -> Result<Option<Shape>, ApiError> {
    let wrong = || must_be(field, "an object with one of `json`, `json_object`, `regex` and `choice`");
    let mut set =
        options.as_object().ok_or_else(wrong)?.iter().filter(|(_, value)| !value.is_null() && **value != false);
    let Some((name, value)) = set.next() else { return Ok(None) };
    let read: Read = match name.as_str() {
        _ if set.next().is_some() => return Err(wrong()),
        "json" => schema,
        "json_object" => return Ok(Some(any_object())),
        "regex" => regex,
        "choice" => choices,
        _ => return Err(wrong()),
    };
    read(value, &format!("{field}.{name}"))
}

fn regex(pattern: &Value, field: &str) -> Result<Option<Shape>, ApiError> {
    let pattern = pattern.as_str().filter(|pattern| (1..=MAX_SCHEMA_BYTES).contains(&pattern.len()));
    Ok(Some(Shape::Regex(pattern.ok_or_else(|| must_be(field, "a pattern of at most 256 KiB"))?.into())))
}

fn choices(choices: &Value, field: &str) -> Result<Option<Shape>, ApiError> {
    let fits = choices.to_string().len() <= MAX_SCHEMA_BYTES;
    let choices =
        serde_json::from_value::<Vec<String>>(choices.clone()).ok().filter(|choices| fits && !choices.is_empty());
    Ok(Some(Shape::OneOf(choices.ok_or_else(|| must_be(field, "a list of strings, of at most 256 KiB"))?)))
}

fn schema(schema: &Value, field: &str) -> Result<Option<Shape>, ApiError> {
    // vLLM also takes a schema's text.
    let schema = schema.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| schema.clone());
    if !schema.is_object() || schema.to_string().len() > MAX_SCHEMA_BYTES {
        return Err(must_be(field, "a JSON schema of at most 256 KiB"));
    }
    if expanded_parts(&schema) > MAX_EXPANDED_PARTS {
        let counting = "counting each `$ref` that has siblings or is in `allOf` as what its JSON pointer names";
        return Err(must_be(field, format_args!("a JSON schema of at most {MAX_EXPANDED_PARTS} parts, {counting}")));
    }
    Ok(Some(Shape::Json(schema)))
}
