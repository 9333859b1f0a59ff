//! The APIService, by which the API server finds this provider.
//!
//! The operator writes it, and not the chart, because only a running program can see another provider. Argo CD and
//! `helm template` would overwrite that one's.

use k8s_openapi::ByteString;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::{APIService, APIServiceSpec, ServiceReference};
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::group::{GROUP, VERSION};
use crate::model::names::OPERATOR;

/// A ClusterRole of the chart. It owns the APIService, so that both go when Weir is uninstalled.
const OWNER: &str = "weir-custom-metrics";
/// HPAs use the version with the highest priority. This is the lowest allowed, so a provider of `v1beta1` keeps them.
const VERSION_PRIORITY: i32 = 1;

/// The APIService as it was read. A write holds only for that version, so a slow replica cannot put an older bundle back.
pub struct Registration {
    live: Option<APIService>,
    owner: OwnerReference,
    namespace: String,
}

#[derive(Debug, PartialEq)]
enum Change {
    Apply(Box<APIService>),
    /// Another provider has overwritten Weir's. It must not be deleted along with Weir.
    Disown(Vec<OwnerReference>),
}

impl Registration {
    pub async fn read(client: &Client) -> anyhow::Result<Self> {
        let role = Api::<ClusterRole>::all(client.clone()).get(OWNER).await?;
        let owner = role.owner_ref(&()).unwrap_or_default();
        let live = Api::<APIService>::all(client.clone()).get_opt(&name()).await?;
        Ok(Self { live, owner, namespace: client.default_namespace().into() })
    }

    /// The other provider that has this version of the API, if there is one.
    pub fn other_provider(&self) -> Option<String> {
        let service = self.live.as_ref()?.spec.as_ref()?.service.clone().unwrap_or_default();
        let provider = format!("{}/{}", service.namespace.unwrap_or_default(), service.name.unwrap_or_default());
        (provider != format!("{}/{OPERATOR}", self.namespace)).then_some(provider)
    }

    /// Makes the API server trust `bundle`, unless another provider has the API.
    pub async fn write(&self, client: &Client, bundle: &[u8]) -> kube::Result<()> {
        let api = Api::<APIService>::all(client.clone());
        match self.change(bundle) {
            Some(Change::Apply(wanted)) => {
                let mut options = PatchParams::apply(OPERATOR);
                // Without force, the write fails if another provider has come since the read.
                options.force = self.live.is_some();
                api.patch(&name(), &options, &Patch::Apply(wanted)).await?;
            }
            Some(Change::Disown(owners)) => {
                let patch = json!({"metadata": {"resourceVersion": self.version(), "ownerReferences": owners}});
                api.patch(&name(), &PatchParams::default(), &Patch::Merge(patch)).await?;
            }
            None => {}
        }
        Ok(())
    }

    fn change(&self, bundle: &[u8]) -> Option<Change> {
        let owners = self.live.as_ref().map_or(&[][..], ResourceExt::owner_references);
        let is_owned = owners.contains(&self.owner);
        if self.other_provider().is_some() {
            let others = owners.iter().filter(|owner| **owner != self.owner).cloned();
            return is_owned.then(|| Change::Disown(others.collect()));
        }
        let wanted = self.wanted(bundle);
        let is_current = is_owned && self.live.as_ref().is_some_and(|live| live.spec == wanted.spec);
        (!is_current).then(|| Change::Apply(wanted.into()))
    }

    fn wanted(&self, bundle: &[u8]) -> APIService {
        let namespace = Some(self.namespace.clone());
        APIService {
            metadata: ObjectMeta {
                name: Some(name()),
                resource_version: self.version(),
                owner_references: Some(vec![self.owner.clone()]),
                ..ObjectMeta::default()
            },
            spec: Some(APIServiceSpec {
                group: Some(GROUP.into()),
                version: Some(VERSION.into()),
                group_priority_minimum: 100,
                version_priority: VERSION_PRIORITY,
                service: Some(ServiceReference { name: Some(OPERATOR.into()), namespace, port: Some(443) }),
                ca_bundle: Some(ByteString(bundle.into())),
                insecure_skip_tls_verify: None,
            }),
            status: None,
        }
    }

    fn version(&self) -> Option<String> {
        self.live.as_ref()?.resource_version()
    }
}

fn name() -> String {
    format!("{VERSION}.{GROUP}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(live: Option<APIService>) -> Registration {
        Registration {
            live,
            owner: OwnerReference { uid: "role".into(), ..Default::default() },
            namespace: "weir".into(),
        }
    }

    #[test]
    fn it_is_written_when_missing_unowned_or_outdated_and_only_then() {
        let current = reading(None).wanted(b"new");
        let from_chart = APIService { metadata: ObjectMeta::default(), ..current.clone() };
        for live in [None, Some(from_chart), Some(reading(None).wanted(b"old"))] {
            assert_eq!(reading(live).change(b"new"), Some(Change::Apply(current.clone().into())));
        }
        assert_eq!(reading(Some(current)).change(b"new"), None);
    }

    #[test]
    fn another_providers_is_left_alone_and_is_not_deleted_with_weir() {
        let mut overwritten = reading(None).wanted(b"");
        overwritten.spec.as_mut().unwrap().service.as_mut().unwrap().name = Some("adapter".into());
        let theirs = reading(Some(APIService { metadata: ObjectMeta::default(), ..overwritten.clone() }));
        assert_eq!((theirs.change(b"new"), theirs.other_provider().unwrap()), (None, "weir/adapter".into()));
        assert_eq!(reading(Some(overwritten)).change(b"new"), Some(Change::Disown(Vec::new())));
    }
}
