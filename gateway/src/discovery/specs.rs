//! Checks the callers and aliases of a file, as the API server checks resources. A misspelt limit must not mean none.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weir_crds::{CallerSpec, ModelAliasSpec};

pub fn read<Spec: DeserializeOwned + Serialize>(
    written: BTreeMap<String, Value>,
    check: fn(&Spec) -> anyhow::Result<()>,
) -> anyhow::Result<BTreeMap<String, Spec>> {
    let read_one = |written: &Value| {
        let spec = Spec::deserialize(written)?;
        check_all_were_read(written, &serde_json::to_value(&spec)?)?;
        check(&spec).map(|()| spec)
    };
    let named = |(name, written): (String, Value)| {
        let spec = read_one(&written).with_context(|| format!("in {name:?}"))?;
        Ok((name, spec))
    };
    written.into_iter().map(named).collect()
}

/// The resources' types let unknown fields pass, since a newer API server may send them.
fn check_all_were_read(written: &Value, read: &Value) -> anyhow::Result<()> {
    let says_nothing = |value: &Value| value.is_null() || *value == Value::Array(Vec::new());
    match written {
        Value::Object(fields) => fields.iter().try_for_each(|(name, value)| match &read[name] {
            Value::Null if !value.is_object() && !says_nothing(value) => bail!("unknown field `{name}`"),
            read => check_all_were_read(value, read).with_context(|| format!("in `{name}`")),
        }),
        Value::Array(items) => items.iter().enumerate().try_for_each(|(at, item)| check_all_were_read(item, &read[at])),
        _ => Ok(()),
    }
}

pub fn check_caller(caller: &CallerSpec) -> anyhow::Result<()> {
    ensure!(caller.keys.iter().all(|key| key.digest().is_some()), "each sha256 must be 64 hexadecimal digits");
    ensure!(caller.share > 0, "share must be at least 1");
    Ok(())
}

pub fn check_alias(alias: &ModelAliasSpec) -> anyhow::Result<()> {
    ensure!(alias.targets.iter().any(|target| target.weight > 0), "give at least one target a weight above 0");
    ensure!(alias.services().all(|name| name.matches('/').count() == 1), "write each service as NAMESPACE/NAME");
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mistake_is_named_and_an_empty_field_is_none() {
        let digest = "a".repeat(64);
        let caller = |spec| read([("a".into(), spec)].into(), check_caller).map(drop);
        let alias = |spec| read([("a".into(), spec)].into(), check_alias).map(drop);
        caller(json!({"keys": [{"name": "a", "sha256": digest, "expires": null}], "models": [], "limits": {}}))
            .unwrap();
        for (result, words) in [
            (caller(json!({"limits": {"requestPerMinute": 1}})), "`requestPerMinute`"),
            (caller(json!({"limit": {"concurrent": 1}})), "`limit`"),
            (caller(json!({"keys": [{"name": "a", "sha256": digest, "expiresAt": "2020"}]})), "`expiresAt`"),
            (caller(json!({"keys": [{"name": "a", "sha256": digest + "  -"}]})), "64 hexadecimal"),
            (alias(json!({"targets": [{"service": "a/b"}], "fallbacks": ["c/d"]})), "`fallbacks`"),
            (alias(json!({"targets": [{"service": "b"}]})), "NAMESPACE/NAME"),
            (alias(json!({"targets": [{"service": "a/b", "weight": 0}]})), "above 0"),
        ] {
            let error = format!("{:#}", result.unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}
