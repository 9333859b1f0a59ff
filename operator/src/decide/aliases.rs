//! The status of each ModelAlias.

use std::collections::HashMap;

use weir_crds::{ModelAlias, ModelAliasStatus, Seniority};

use super::callers::unusable;
use crate::model::platform::Watched;

/// One for each of `aliases`. `is_served` tells whether the gateways know the service `NAMESPACE/NAME`.
pub fn statuses(
    aliases: &[&Watched<ModelAlias, ModelAliasStatus>],
    own_namespace: &str,
    is_served: impl Fn(&str) -> bool,
) -> Vec<ModelAliasStatus> {
    let mut owners = HashMap::<String, Seniority>::new();
    for alias in aliases.iter().filter_map(|watched| watched.usable(own_namespace)) {
        let seniority = Seniority::of(&alias.metadata);
        let owner = owners.entry(alias.model_name()).or_insert_with(|| seniority.clone());
        *owner = owner.clone().min(seniority);
    }
    let status = |watched: &&Watched<ModelAlias, ModelAliasStatus>| {
        let name = watched.resource.as_ref().map(ModelAlias::model_name).unwrap_or_default();
        let (reason, message) = match watched.usable(own_namespace) {
            Some(alias) => judge(alias, owners.get(&name).filter(|owner| owner.name != watched.name), &is_served),
            None => unusable(watched, own_namespace).unwrap_or_default(),
        };
        ModelAliasStatus { observed_generation: watched.generation, name, reason: reason.into(), message }
    };
    aliases.iter().map(status).collect()
}

fn judge(alias: &ModelAlias, rival: Option<&Seniority>, is_served: impl Fn(&str) -> bool) -> (&'static str, String) {
    let name = alias.model_name();
    let (served, missing): (Vec<_>, Vec<_>) = alias.spec.services().partition(|service| is_served(service));
    if let Some(rival) = rival {
        ("NameConflict", format!("It has no effect, since the older alias {} has the name {name}.", rival.name))
    } else if !missing.is_empty() {
        let rest = if served.is_empty() { "Its requests fail" } else { "The others get its requests" };
        ("TargetMissing", format!("Not found, or set to gateway: false: {}. {rest}.", missing.join(", ")))
    } else if is_served(&name) && !served.contains(&name.as_str()) {
        ("HidesService", format!("It works, and takes the requests whose model is the service {name}."))
    } else {
        ("Ready", format!("Its requests go to {}.", served.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn conflicts_and_missing_targets_are_named() {
        let cases = [
            (
                "weir",
                "copy",
                2026,
                json!({"name": "big", "targets": [{"service": "a/chat"}]}),
                "NameConflict",
                "alias big",
            ),
            ("weir", "big", 2025, json!({"targets": [{"service": "a/chat"}]}), "Ready", "a/chat"),
            ("tenant", "big", 2024, json!({"targets": [{"service": "a/chat"}]}), "WrongNamespace", "namespace weir"),
            (
                "weir",
                "half",
                2025,
                json!({"targets": [{"service": "a/chat"}], "fallback": ["b/gone"]}),
                "TargetMissing",
                ": b/gone.",
            ),
            (
                "weir",
                "moved",
                2025,
                json!({"name": "a/old", "targets": [{"service": "a/chat"}]}),
                "HidesService",
                "a/old",
            ),
            ("weir", "broken", 2025, json!({"targets": 7}), "Invalid", "cannot be read"),
        ];
        let aliases = cases.each_ref().map(|(namespace, name, year, spec, ..)| {
            let created = format!("{year}-01-01T00:00:00Z");
            let metadata = json!({"namespace": namespace, "name": name, "creationTimestamp": created});
            Watched::of_alias(&serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
        });
        for (status, (.., reason, words)) in
            statuses(&aliases.each_ref(), "weir", |name| name.starts_with("a/")).iter().zip(cases)
        {
            assert!(status.reason == reason && status.message.contains(words), "{status:?}");
        }
    }
}
