//! The aliases, and the order in which a request tries an alias's services.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use weir_crds::{ModelAlias, ModelAliasSpec, Seniority};

#[derive(Default)]
pub struct Aliases(RwLock<Index>);

#[derive(Default)]
struct Index {
    /// By what clients write. The first of each has the name.
    claims: BTreeMap<String, BTreeMap<Seniority, Arc<ModelAliasSpec>>>,
    /// What clients write, by the resource's name.
    names: HashMap<String, String>,
}

impl Index {
    fn remove(&mut self, resource: &str) {
        let Some(name) = self.names.remove(resource) else { return };
        let claims = self.claims.entry(name.clone()).or_default();
        claims.retain(|seniority, _| seniority.name != resource);
        if claims.is_empty() {
            self.claims.remove(&name);
        }
    }
}

impl Aliases {
    pub fn set(&self, alias: ModelAlias) {
        let (name, seniority) = (alias.model_name(), Seniority::of(&alias.metadata));
        let mut index = self.0.write();
        index.remove(&seniority.name);
        index.names.insert(seniority.name.clone(), name.clone());
        index.claims.entry(name).or_default().insert(seniority, Arc::new(alias.spec));
    }

    pub fn remove(&self, resource: &str) {
        self.0.write().remove(resource);
    }

    pub fn is_empty(&self) -> bool {
        self.0.read().claims.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<Arc<ModelAliasSpec>> {
        self.0.read().claims.get(name)?.values().next().cloned()
    }

    /// What clients write, in order.
    pub fn names(&self) -> Vec<String> {
        self.0.read().claims.keys().cloned().collect()
    }

    pub fn resources(&self) -> Vec<String> {
        self.0.read().names.keys().cloned().collect()
    }
}

/// The targets in the order that a conversation prefers them, and then the fallbacks. `opening` stands for the conversation.
///
/// Each target draws a lot from its name and the opening. So all gateways agree, and a change of weights moves only the
/// conversations that it must.
pub fn order(alias: &ModelAliasSpec, opening: impl FnOnce() -> Option<String>) -> Vec<&str> {
    let mut targets: Vec<_> = alias.targets.iter().filter(|target| target.weight > 0).map(|it| (0.0, it)).collect();
    if targets.len() > 1 {
        let seed = Sha256::new_with_prefix(opening().unwrap_or_else(|| fastrand::u64(..).to_string()));
        for (lot, target) in &mut targets {
            let digest = seed.clone().chain_update(&target.service).finalize();
            let drawn = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]);
            let uniform = (f64::from(drawn) + 1.0) / (f64::from(u32::MAX) + 2.0);
            *lot = -uniform.ln() / f64::from(target.weight);
        }
        targets.sort_by(|one, other| one.0.total_cmp(&other.0));
    }
    let mut services: Vec<&str> = targets.into_iter().map(|(_, target)| target.service.as_str()).collect();
    for fallback in &alias.fallback {
        if !services.contains(&fallback.as_str()) {
            services.push(fallback);
        }
    }
    services
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn weighted(weights: [u32; 3]) -> ModelAliasSpec {
        let targets = [0, 1, 2].map(|index| json!({"service": format!("team/{index}"), "weight": weights[index]}));
        serde_json::from_value(json!({"targets": targets, "fallback": ["team/0", "team/spare"]})).unwrap()
    }

    #[test]
    fn conversations_follow_the_weights_and_a_new_weight_moves_them_one_way() {
        let (before, after) = (weighted([9, 1, 0]), weighted([7, 3, 0]));
        let mut moved = 0;
        let mut on_second = 0;
        for conversation in 0..5000 {
            let [before, after] = [&before, &after].map(|alias| order(alias, || Some(conversation.to_string())));
            assert!(before.len() == 3 && before[2] == "team/spare");
            assert!(before[0] == after[0] || after[0] == "team/1");
            on_second += u32::from(before[0] == "team/1");
            moved += u32::from(before[0] != after[0]);
        }
        assert!((440..560).contains(&on_second) && (900..1100).contains(&moved), "{on_second} {moved}");
    }

    #[test]
    fn the_oldest_alias_has_a_name_until_it_lets_go() {
        let aliases = Aliases::default();
        let set = |resource: &str, year: u32, name: &str| {
            let metadata = json!({"name": resource, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            let spec = json!({"name": name, "targets": [{"service": resource}]});
            aliases.set(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap());
        };
        set("a-new", 2026, "big");
        set("old", 2025, "big");
        assert_eq!(aliases.get("big").unwrap().targets[0].service, "old");
        set("old", 2025, "small");
        assert_eq!(aliases.get("big").unwrap().targets[0].service, "a-new");
        aliases.remove("a-new");
        assert_eq!(aliases.names(), ["small"]);
    }
}
