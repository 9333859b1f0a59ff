//! Chooses the one operator that writes, by a Lease.
//!
//! No clocks are compared. A follower times how long the Lease has stayed the same, and the leader stops writing well
//! before that can be long enough, whether or not it can reach the API server.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::model::names::OPERATOR;

const LEASE: Duration = Duration::from_secs(12);
/// From the start of the last renewal that succeeded.
const LEADS_FOR: Duration = Duration::from_secs(9);
const RENEWAL_PERIOD: Duration = Duration::from_secs(2);
const FOLLOWING_PERIOD: Duration = Duration::from_millis(500);
const CALL_LIMIT: Duration = Duration::from_secs(3);

pub struct Election {
    api: Api<Lease>,
    identity: String,
    seen_version: Option<String>,
    /// When the Lease was first seen at that version.
    seen_at: Instant,
}

impl Election {
    pub fn new(client: Client, identity: String) -> Self {
        Self { api: Api::default_namespaced(client), identity, seen_version: None, seen_at: Instant::now() }
    }

    pub async fn run(&mut self, leading: &watch::Sender<bool>) -> Infallible {
        let mut leads_until = Instant::now();
        loop {
            let attempt = async {
                let began = Instant::now();
                let holds = timeout(CALL_LIMIT, self.try_to_hold()).await.map_err(anyhow::Error::from);
                match holds.and_then(|holds| Ok(holds?)) {
                    Ok(holds) => {
                        announce(leading, holds);
                        holds.then_some(began + LEADS_FOR)
                    }
                    Err(error) => {
                        tracing::warn!("cannot read or renew the Lease: {error:#}");
                        None
                    }
                }
            };
            let renewed = tokio::select! {
                renewed = attempt => renewed,
                () = sleep_until(leads_until), if *leading.borrow() => {
                    announce(leading, false);
                    None
                }
            };
            leads_until = renewed.unwrap_or(leads_until);
            sleep(if renewed.is_some() { RENEWAL_PERIOD } else { FOLLOWING_PERIOD }).await;
        }
    }

    async fn try_to_hold(&mut self) -> kube::Result<bool> {
        let lease = match self.api.get_opt(OPERATOR).await? {
            Some(lease) => lease,
            None => {
                let empty =
                    Lease { metadata: ObjectMeta { name: Some(OPERATOR.into()), ..Default::default() }, spec: None };
                self.api.create(&PostParams::default(), &empty).await?
            }
        };
        if self.seen_version != lease.resource_version() {
            self.seen_version = lease.resource_version();
            self.seen_at = Instant::now();
        }
        let Some(spec) = claim(&lease, &self.identity, self.seen_at.elapsed(), Timestamp::now()) else {
            return Ok(false);
        };
        match self.write(&lease, spec).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
            written => written.map(|()| true),
        }
    }

    /// Lets another take over at once. Nothing may be written after this.
    pub async fn resign(&self) -> kube::Result<()> {
        let lease = self.api.get(OPERATOR).await?;
        if holder(&lease) != Some(&self.identity) {
            return Ok(());
        }
        let none =
            json!({"holderIdentity": null, "acquireTime": null, "renewTime": null, "leaseDurationSeconds": null});
        self.write(&lease, none).await
    }

    /// Fails with a conflict if another has written since `lease` was read.
    async fn write(&self, lease: &Lease, spec: Value) -> kube::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": lease.resource_version()}, "spec": spec});
        self.api.patch(OPERATOR, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }
}

fn announce(leading: &watch::Sender<bool>, leads: bool) {
    if leading.send_if_modified(|current| std::mem::replace(current, leads) != leads) {
        tracing::info!(leads, "the leadership changed");
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// What to write in order to hold the Lease, if it may be held.
fn claim(lease: &Lease, identity: &str, unchanged_for: Duration, now: Timestamp) -> Option<Value> {
    let mut spec =
        json!({"holderIdentity": identity, "leaseDurationSeconds": LEASE.as_secs(), "renewTime": MicroTime(now)});
    match holder(lease) {
        Some(holder) if holder == identity => {}
        Some(_) if unchanged_for < LEASE => return None,
        _ => spec["acquireTime"] = spec["renewTime"].clone(),
    }
    Some(spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_lease_is_taken_only_once_it_has_stood_still_whatever_its_dates_say() {
        for (holder, unchanged_seconds, may) in
            [("", 0, true), ("me", 0, true), ("other", 11, false), ("other", 12, true)]
        {
            let lease = json!({"spec": {"holderIdentity": holder, "renewTime": "2001-01-01T00:00:00.000000Z"}});
            let lease = serde_json::from_value(lease).unwrap();
            assert_eq!(claim(&lease, "me", Duration::from_secs(unchanged_seconds), Timestamp::now()).is_some(), may);
        }
    }
}
