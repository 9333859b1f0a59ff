//! JSON as models have seen it in training.

use serde_json::Value;

/// The value on one line, with Python's spaces.
pub fn spaced_json(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Array(items) => format!("[{}]", joined(items.iter().map(spaced_json).collect())),
        Value::Object(fields) => {
            let field = |(name, value): (&String, _)| format!("{}: {}", Value::from(name.as_str()), spaced_json(value));
            format!("{{{}}}", joined(fields.iter().map(field).collect()))
        }
        scalar => scalar.to_string(),
    }
}
