//! `status.adapters`.

use weir_crds::{AdapterStatus, InferenceServiceSpec};
use weir_protocol::adapters::AdapterState;

use super::findings::shortened;
use crate::model::replica::{Replica, how_many, serving_reports};

pub fn list(spec: &InferenceServiceSpec, replicas: &[Replica<'_>]) -> Vec<AdapterStatus> {
    spec.adapters().iter().map(|adapter| describe(&adapter.name, replicas)).collect()
}

pub fn is_any_loading(spec: &InferenceServiceSpec, replicas: &[Replica<'_>]) -> bool {
    list(spec, replicas).iter().any(|adapter| adapter.state == Some(AdapterState::Loading))
}

fn describe(name: &str, replicas: &[Replica<'_>]) -> AdapterStatus {
    let serving = how_many(replicas, Replica::is_serving) as usize;
    let loaded = serving_reports(replicas).filter(|report| report.loaded_adapters().any(|it| it == name)).count();
    let failures: Vec<_> = serving_reports(replicas).filter_map(|report| report.failed_adapter(name)).collect();
    let state = match serving {
        0 => None,
        _ if !failures.is_empty() => Some(AdapterState::Failed),
        _ if loaded == serving => Some(AdapterState::Loaded),
        _ => Some(AdapterState::Loading),
    };
    AdapterStatus {
        name: name.into(),
        state,
        loaded_replicas: loaded as i32,
        failed_replicas: failures.len() as i32,
        message: failures.first().map(|failure| shortened(&failure.message)),
    }
}
