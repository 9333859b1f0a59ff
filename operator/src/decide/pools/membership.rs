//! Which pool a service is in, and as which member.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use kube::core::{Selector, SelectorExt};
use weir_crds::{GpuPool, Seniority, is_gpu};
use weir_protocol::text::one_line;

use crate::model::pool::GpuClaim;
use crate::model::resource::Resource;

/// A pool, with its members ready to be looked up.
pub struct Roll<'a> {
    pub pool: &'a GpuPool,
    seniority: Seniority,
    /// By namespace: each member's place in the spec, and its selector.
    members: HashMap<&'a str, Vec<(usize, Selector)>>,
}

/// Places among the pools, and among that pool's members.
pub struct Seat {
    pub pool: usize,
    pub member: usize,
}

/// A service in its pool.
pub struct Seated<'a> {
    pub name: &'a Arc<str>,
    pub member: usize,
    pub gpus: &'a GpuClaim,
}

impl<'a> Roll<'a> {
    /// Fails with what is wrong.
    pub fn of(pool: &'a GpuPool) -> Result<Self, String> {
        if !is_gpu(&pool.spec.resource) {
            return Err(format!("Weir does not know {} as an accelerator", one_line(&pool.spec.resource, 100)));
        }
        let mut members = HashMap::<_, Vec<_>>::new();
        for (place, member) in pool.spec.members.iter().enumerate() {
            let selector = Selector::try_from(member.selector.clone().unwrap_or_default()).map_err(|error| {
                format!("members[{place}].selector is wrong: {}", one_line(&error.to_string(), 200))
            })?;
            members.entry(member.namespace.as_str()).or_default().push((place, selector));
        }
        Ok(Self { pool, seniority: Seniority::of(&pool.metadata), members })
    }

    /// Its member, and how many of the pool's node labels it asks for.
    fn fit(&self, resource: &Resource) -> Option<(usize, usize)> {
        let spec = resource.spec.as_ref().ok()?;
        let mut members = self.members.get(resource.namespace.as_str())?.iter();
        let (member, _) = members.find(|(_, selector)| selector.matches(&resource.labels))?;
        spec.engine.container_resources()?.limits?.get(&self.pool.spec.resource).filter(|amount| amount.0 != "0")?;
        let own_labels = spec.pod.as_ref().and_then(|pod| pod.node_selector.as_ref());
        let mut shared_labels = 0;
        for (name, value) in &self.pool.spec.node_selector {
            match own_labels.and_then(|labels| labels.get(name)) {
                Some(own) if own != value => return None,
                Some(_) => shared_labels += 1,
                None => {}
            }
        }
        Some((*member, shared_labels))
    }
}

/// Of the pools that a service fits, the one whose nodes it names most closely, and then the oldest.
pub fn seat<Error>(rolls: &[Result<Roll<'_>, Error>], resource: &Resource) -> Option<Seat> {
    let fits = rolls.iter().enumerate().filter_map(|(pool, roll)| {
        let roll = roll.as_ref().ok()?;
        let (member, shared_labels) = roll.fit(resource)?;
        Some(((Reverse(shared_labels), &roll.seniority), Seat { pool, member }))
    });
    fits.min_by(|(one, _), (other, _)| one.cmp(other)).map(|(_, seat)| seat)
}
