//! Adapts a tool's schema to what llama.cpp's grammars enforce rightly, and to what templates can show.

use serde_json::{Map, Value, json};

/// References are copied in until a schema has this many parts. Beyond that, a value may be anything.
const MAX_PARTS: usize = 2000;
/// Names and listed values count by their length.
const BYTES_PER_PART: usize = 32;
const MAX_DEPTH: usize = 32;
/// A grammar spells out each repetition.
const MAX_COUNT: u64 = 256;
const MAX_BOUND: f64 = 1e15;
const TYPES: [&str; 7] = ["object", "array", "string", "integer", "number", "boolean", "null"];

/// What is cut out is left to the model, which still reads all of the schema.
/// With `keeps_limits`, it keeps patterns, lengths and bounds, which can make a grammar too large.
pub fn enforceable(root: &Value, keeps_limits: bool) -> Value {
    if root.as_object().is_none_or(|keywords| keywords.is_empty()) {
        return json!({"type": "object", "properties": {}});
    }
    let mut cutter = Cutter { root, keeps_limits, parts: 0, path: Vec::new() };
    let mut branches = vec![cutter.cut(root, 0)];
    if let Some(alternatives) = branches[0]["anyOf"].as_array() {
        branches.clone_from(&alternatives.clone());
    }
    // Families that write each argument apart know only the properties that are listed at the top.
    let combined = ["allOf", "anyOf", "oneOf"].iter().filter_map(|name| root[name].as_array()).flatten();
    let is_plain = branches.len() == 1 && branches[0]["properties"].is_object() && combined.clone().next().is_none();
    if is_plain {
        return branches.remove(0);
    }
    branches.extend(combined.map(|part| cutter.cut(part, 1)));
    let mut properties = Map::new();
    for (name, schema) in branches.iter().filter_map(|branch| branch["properties"].as_object()).flatten() {
        let schemas = properties.entry(name).or_insert(json!({"anyOf": []}));
        if let Some(schemas) = schemas["anyOf"].as_array_mut().filter(|schemas| !schemas.contains(schema)) {
            schemas.push(schema.clone());
        }
    }
    json!({"type": "object", "properties": properties, "additionalProperties": true})
}

/// For a template that fails on a schema with no single `type`, or on an array with no `items`.
pub fn make_presentable(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return *schema = json!({"type": "object"}) };
    for (keyword, value) in keywords.iter_mut() {
        match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(make_presentable)
            }
            ("anyOf" | "oneOf", Value::Array(listed)) => listed.iter_mut().for_each(make_presentable),
            ("items", item) => make_presentable(item),
            _ => {}
        }
    }
    let alternatives =
        ["anyOf", "oneOf"].iter().filter_map(|name| schema[name].as_array()).flatten().map(|it| &it["type"]);
    let types =
        [&schema["type"]].into_iter().chain(schema["type"].as_array().into_iter().flatten()).chain(alternatives);
    let first = types.into_iter().find(|name| name.is_string() && *name != "null").cloned();
    schema["type"] = first.unwrap_or("object".into());
    if schema["type"] == "array" && schema["items"].is_null() {
        schema["items"] = json!({"type": "object"});
    }
}

struct Cutter<'a> {
    root: &'a Value,
    keeps_limits: bool,
    parts: usize,
    /// The references that are being copied in.
    path: Vec<&'a str>,
}

impl<'a> Cutter<'a> {
    fn cut(&mut self, schema: &'a Value, depth: usize) -> Value {
        let copied = ["const", "enum", "required"].iter().filter_map(|name| schema.get(name));
        self.parts += 1;
        if self.parts <= MAX_PARTS {
            self.parts += copied.map(|value| value.to_string().len() / BYTES_PER_PART).sum::<usize>();
            self.parts += schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, _)| name.len() / BYTES_PER_PART)
                .sum::<usize>();
        }
        if !schema.is_object() || self.parts > MAX_PARTS || depth > MAX_DEPTH {
            return json!({});
        }
        let cut = self.cut_keywords(schema, depth);
        if schema["nullable"] == true { json!({"anyOf": [cut, {"type": "null"}]}) } else { cut }
    }

    fn cut_keywords(&mut self, schema: &'a Value, depth: usize) -> Value {
        if let Some(reference) = schema["$ref"].as_str().filter(|_| schema["properties"].is_null()) {
            return self.follow(reference, depth);
        }
        if let Some(constant) = schema.get("const") {
            return json!({"const": constant});
        }
        if schema["enum"].as_array().is_some_and(|values| !values.is_empty()) {
            return json!({"enum": schema["enum"]});
        }
        let alternatives =
            ["anyOf", "oneOf"].iter().find_map(|name| schema[name].as_array().filter(|it| !it.is_empty()));
        match (alternatives, schema["allOf"].as_array().map(Vec::as_slice)) {
            _ if schema["properties"].is_object() => self.by_type(schema, depth),
            (Some(alternatives), _) => {
                json!({"anyOf": alternatives.iter().map(|it| self.cut(it, depth + 1)).collect::<Value>()})
            }
            (None, Some([only])) => self.cut(only, depth + 1),
            (None, _) => self.by_type(schema, depth),
        }
    }

    fn follow(&mut self, reference: &'a str, depth: usize) -> Value {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let Some(target) = target.filter(|_| !self.path.contains(&reference)) else { return json!({}) };
        self.path.push(reference);
        let schema = self.cut(target, depth + 1);
        self.path.pop();
        schema
    }

    fn by_type(&mut self, schema: &'a Value, depth: usize) -> Value {
        let types = match &schema["type"] {
            Value::Null if schema["properties"].is_object() => vec!["object"],
            Value::Array(types) => types.iter().map(|name| name.as_str().unwrap_or_default()).collect(),
            other => vec![other.as_str().unwrap_or_default()],
        };
        if types.is_empty() || types.len() > TYPES.len() || !types.iter().all(|name| TYPES.contains(name)) {
            return json!({});
        }
        let mut schemas: Vec<_> = types.into_iter().map(|name| self.of_type(name, schema, depth)).collect();
        if schemas.len() == 1 { schemas.remove(0) } else { json!({"anyOf": schemas}) }
    }

    fn of_type(&mut self, name: &str, schema: &'a Value, depth: usize) -> Value {
        let mut kept = json!({"type": name});
        let limits: &[&str] = match name {
            "object" => return self.object(schema, depth),
            "array" => {
                if schema["prefixItems"].is_null() {
                    kept["items"] = self.cut(&schema["items"], depth + 1);
                }
                &["minItems", "maxItems"]
            }
            "string" => &["minLength", "maxLength", "pattern", "format"],
            "integer" => &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
            _ => &[],
        };
        for &limit in limits.iter().filter(|limit| self.keeps_limits && is_enforceable(limit, &schema[limit])) {
            kept[limit] = schema[limit].clone();
        }
        if has_crossed_limits(&kept) {
            limits.iter().for_each(|&limit| drop(kept.as_object_mut().and_then(|kept| kept.remove(limit))));
        }
        kept
    }

    fn object(&mut self, schema: &'a Value, depth: usize) -> Value {
        let mut kept = json!({"type": "object"});
        let listed = schema["properties"].as_object();
        let required: Vec<_> = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        if listed.is_some() || !required.is_empty() {
            let mut properties = Map::new();
            for (name, property) in listed.into_iter().flatten() {
                properties.insert(name.clone(), self.cut(property, depth + 1));
            }
            for &name in &required {
                properties.entry(name).or_insert(json!({}));
            }
            kept["properties"] = properties.into();
            kept["required"] = required.into();
        }
        // A schema that lists properties allows others by default, but nobody who writes one wants them.
        let names_others =
            ["allOf", "anyOf", "oneOf", "$ref", "patternProperties"].iter().any(|keyword| !schema[keyword].is_null());
        kept["additionalProperties"] = match &schema["additionalProperties"] {
            _ if names_others => true.into(),
            Value::Null => listed.is_none().into(),
            Value::Bool(allowed) => (*allowed).into(),
            other => self.cut(other, depth + 1),
        };
        kept
    }
}

/// llama.cpp would count from the least to the most until its memory is gone.
fn has_crossed_limits(schema: &Value) -> bool {
    let first = |names: [&str; 3]| names.iter().find_map(|name| schema[name].as_f64());
    let least = first(["minItems", "minLength", "minimum"])
        .map(f64::ceil)
        .or(schema["exclusiveMinimum"].as_f64().map(|it| it.floor() + 1.0));
    let most = first(["maxItems", "maxLength", "maximum"])
        .map(f64::floor)
        .or(schema["exclusiveMaximum"].as_f64().map(|it| it.ceil() - 1.0));
    least.zip(most).is_some_and(|(least, most)| least > most)
}

fn is_enforceable(keyword: &str, value: &Value) -> bool {
    match keyword {
        "pattern" => value.as_str().is_some_and(is_plain_pattern),
        "format" => ["date", "uuid"].contains(&value.as_str().unwrap_or_default()),
        "minItems" | "maxItems" | "minLength" | "maxLength" => value.as_u64().is_some_and(|count| count <= MAX_COUNT),
        _ => value.as_f64().is_some_and(|bound| bound.abs() <= MAX_BOUND),
    }
}

/// The grammar matches a pattern against the JSON text, so it must allow no character that JSON escapes.
fn is_plain_pattern(pattern: &str) -> bool {
    let Some(inner) = pattern.strip_prefix('^').and_then(|rest| rest.strip_suffix('$')) else { return false };
    let without_ranges = ["a-z", "A-Z", "0-9", "a-f", "A-F", "1-9", "-]"]
        .iter()
        .fold(inner.to_owned(), |it, range| it.replace(range, ""));
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "_ []{},+*?()|:@#".contains(character);
    without_ranges.chars().all(is_plain) && !inner.contains("(?") && inner.split('{').skip(1).all(begins_with_a_count)
}

/// As `3}`, `3,}` or `3,5}` does.
fn begins_with_a_count(text: &str) -> bool {
    let Some((count, _)) = text.split_once('}') else { return false };
    let count = count.strip_suffix(',').unwrap_or(count);
    let (least, most) = count.split_once(',').unwrap_or((count, count));
    least
        .parse()
        .ok()
        .zip(most.parse().ok())
        .is_some_and(|(least, most): (u64, u64)| least <= most && most <= MAX_COUNT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_property(property: &Value) -> Value {
        let definitions =
            json!({"Unit": {"enum": ["c", "f"]}, "Tree": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}});
        enforceable(&json!({"properties": {"a": property}, "$defs": definitions}), true)["properties"]["a"].take()
    }

    #[test]
    fn what_a_grammar_would_refuse_or_get_wrong_is_left_to_the_model() {
        let [string, integer] = ["string", "integer"].map(|name| json!({"type": name}));
        for (property, expected) in [
            (json!({"type": "string", "pattern": "^(?!-)[a-z-]+$", "maxLength": 100_000, "format": "uri"}), &string),
            (json!({"type": "string", "pattern": "^.*$"}), &string),
            (json!({"type": "string", "pattern": "^[ -z]+$"}), &string),
            (json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX, "exclusiveMinimum": true}), &integer),
            (json!({"allOf": [{"type": "string"}], "description": "Old Pydantic"}), &string),
            (json!({"allOf": [{"$ref": "#/$defs/Unit"}]}), &json!({"enum": ["c", "f"]})),
            (json!({"$ref": "#/$defs/Tree"}), &json!({"type": "array", "items": {}})),
            (json!({"type": "array", "prefixItems": [{"type": "string"}], "items": false}), &json!({"type": "array"})),
            (json!({"type": ["string", "integer"]}), &json!({"anyOf": [string, integer]})),
            (json!({"type": "string", "nullable": true}), &json!({"anyOf": [string, {"type": "null"}]})),
            (json!({"type": "string", "minLength": 5, "maxLength": 2}), &string),
            (json!({"type": "string", "pattern": "^a{5,2}$"}), &string),
            (json!({"type": "string", "pattern": "^a{1,99999}$"}), &string),
            (json!({"type": "integer", "exclusiveMinimum": 2, "maximum": 2.5}), &integer),
            (json!({"type": "array", "minItems": 3, "maxItems": 2}), &json!({"type": "array", "items": {}})),
            (json!({"$ref": "https://example.com/schema"}), &json!({})),
            (json!({"type": "any", "enum": []}), &json!({})),
            (json!(true), &json!({})),
        ] {
            assert_eq!(&of_property(&property), expected, "{property}");
        }
    }

    #[test]
    fn ordinary_limits_are_kept() {
        for property in [
            json!({"type": "string", "minLength": 2, "pattern": "^[A-Z]{3}[0-9a-z-]*$"}),
            json!({"type": "integer", "minimum": -5, "exclusiveMaximum": 100}),
            json!({"type": "array", "items": {"type": "string", "format": "date"}, "maxItems": 3}),
            json!({"type": "object", "properties": {"b": {"const": null}}, "required": ["b"], "additionalProperties": false}),
        ] {
            assert_eq!(of_property(&property), property);
        }
    }

    #[test]
    fn a_union_at_the_top_offers_the_properties_of_every_branch() {
        let branch = |kind: &str| json!({"properties": {"kind": {"const": kind}, kind: {"type": "string"}}, "required": ["kind"]});
        for keyword in ["anyOf", "oneOf", "allOf"] {
            let schema = enforceable(&json!({"type": "object", keyword: [branch("a"), branch("b")]}), true);
            let kinds = json!({"anyOf": [{"const": "a"}, {"const": "b"}]});
            assert_eq!((&schema["properties"]["kind"], schema["properties"].as_object().unwrap().len()), (&kinds, 3));
        }
    }

    #[test]
    fn a_long_list_is_not_copied_for_each_reference() {
        let properties = Value::from_iter((0..500).map(|name| (name.to_string(), json!({"$ref": "#/$defs/Long"}))));
        let schema = json!({"properties": properties, "$defs": {"Long": {"enum": Vec::from_iter(0..2000)}}});
        assert!(enforceable(&schema, true).to_string().len() < 100 * MAX_PARTS);
    }

    #[test]
    fn references_that_double_at_each_step_give_a_small_schema() {
        let level = |level: u32| {
            let next = json!({"$ref": format!("#/$defs/{}", level + 1)});
            (level.to_string(), json!({"properties": {"a": next, "b": next}}))
        };
        let schema = json!({"$ref": "#/$defs/0", "$defs": Value::from_iter((0..60).map(level))});
        assert!(enforceable(&schema, true).to_string().len() < 100 * MAX_PARTS);
    }
}
