//! The rollouts that have ended, with the spec of each that its ReplicaSet still holds.

use std::collections::HashMap;

use anyhow::{Context, bail};
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::ResourceExt;
use serde::Serialize;
use weir_crds::{PastRollout, PodsSpec, REVISION_ANNOTATION, SPEC_ANNOTATION};

use crate::output::{columns, plain};
use crate::service::Service;

/// By the revision's hash.
pub struct Specs(HashMap<String, PodsSpec>);

impl Specs {
    pub fn of(sets: &[ReplicaSet]) -> Self {
        let entry = |set: &ReplicaSet| {
            let of_pods = set.spec.as_ref()?.template.as_ref()?.metadata.as_ref()?.annotations.as_ref()?;
            Some((
                of_pods.get(REVISION_ANNOTATION)?.clone(),
                serde_json::from_str(set.annotations().get(SPEC_ANNOTATION)?).ok()?,
            ))
        };
        Self(sets.iter().filter_map(entry).collect())
    }

    /// A restart adds a suffix to the name.
    fn get(&self, revision: &str) -> Option<&PodsSpec> {
        self.0.get(hash(revision))
    }
}

fn hash(revision: &str) -> &str {
    revision.split('-').next().unwrap_or_default()
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    rollout: PastRollout,
    spec: Option<PodsSpec>,
}

pub fn rows(service: &Service, specs: &Specs) -> Vec<Row> {
    service
        .status
        .history
        .iter()
        .map(|it| Row { spec: specs.get(&it.revision).cloned(), rollout: it.clone() })
        .collect()
}

pub fn table(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "No rollout has ended yet.\n".into();
    }
    let mut lines = vec![["REVISION", "ENDED", "RESULT", "RAN", "NOTE"].map(String::from).into()];
    lines.extend(rows.iter().map(|Row { rollout, spec }| {
        vec![
            plain(&rollout.revision),
            rollout.time.0.to_string(),
            if rollout.rolled_back { "RolledBack" } else { "Completed" }.into(),
            spec.as_ref().map_or("-".into(), summary),
            plain(rollout.message.as_deref().unwrap_or_default()),
        ]
    }));
    columns(&lines, |_| false)
}

/// A URL's query may hold credentials.
pub fn summary(spec: &PodsSpec) -> String {
    let source = spec.model.source.split('?').next().unwrap_or_default();
    plain(&format!("{source} on {}", spec.engine.image.clone().unwrap_or_else(|| spec.engine.kind.to_string())))
}

/// The latest revision that replaced all older pods, and whose spec is not the present one.
pub fn last_good<'a>(service: &Service, specs: &'a Specs) -> anyhow::Result<(String, &'a PodsSpec)> {
    let present = service.spec.as_ref().map(|spec| spec.of_pods());
    let own_hash = service.status.revisions.first().filter(|_| service.is_observed()).map(|it| hash(&it.name));
    for PastRollout { revision, .. } in service.status.history.iter().rev().filter(|past| !past.rolled_back) {
        match specs.get(revision) {
            Some(spec) if Some(spec) == present.as_ref() => {}
            None if Some(hash(revision)) == own_hash => {}
            kept => {
                let advice = "Kubernetes keeps the last 10, each up to 12 KiB. Apply it from your own files";
                let spec =
                    kept.with_context(|| format!("the spec of revision {} is not kept. {advice}", plain(revision)))?;
                return Ok((revision.clone(), spec));
            }
        }
    }
    bail!("{} has no earlier revision to go back to", service.key())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::testing::service;

    #[test]
    fn undo_passes_over_what_failed_and_what_is_asked_for_now_and_never_skips_a_good_revision() {
        let with_slots = |slots: u32| service(&format!("engine: {{slots: {slots}}}"), "").spec.unwrap().of_pods();
        let specs = Specs([("a", 1), ("b", 2), ("c", 3)].map(|(name, slots)| (name.into(), with_slots(slots))).into());
        for (slots, history, expected) in [
            (2, "a b b-restart", Ok("a")),
            (3, "a b", Ok("b")),
            (3, "a b !c", Ok("b")),
            (2, "a !c b", Ok("a")),
            (1, "a", Err("no earlier revision")),
            (2, "a gone b", Err("gone is not kept")),
        ] {
            let entry = |word: &str| {
                let (name, rolled_back) = (word.trim_start_matches('!'), word.starts_with('!'));
                format!("{{revision: {name}, rolledBack: {rolled_back}, time: '2030-01-01T00:00:00Z'}}, ")
            };
            let history: String = history.split(' ').map(entry).collect();
            let service = service(&format!("engine: {{slots: {slots}}}"), &format!("history: [{history}]"));
            match (last_good(&service, &specs), expected) {
                (Ok((revision, _)), Ok(expected)) => assert_eq!(revision, expected),
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (found, _) => panic!("{history}: {found:?}"),
            }
        }
    }
}
