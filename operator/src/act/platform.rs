//! Writes the status of a Caller or an alias.

use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde_json::json;
use weir_watch::Watchable;

use super::call::{self, Setback};
use crate::model::names::OPERATOR;
use crate::model::platform::Watched;
use crate::observe::api_server::{ApiServer, Lane};

const WRITING: &str = "write the status of a Caller or an alias";

/// One that fails is logged, and is still due in the next round.
pub async fn report<K: Watchable, T, Status: Serialize>(
    server: &ApiServer,
    watched: &Watched<T, Status>,
    status: Status,
) {
    let calls = || async move {
        let refusal = |error| Setback::of(WRITING, error);
        let operations = serde_json::from_value(json!([{"op": "add", "path": "/status", "value": status}]));
        let operations = operations.map_err(|error| refusal(kube::Error::SerdeError(error)))?;
        let options = PatchParams { field_manager: Some(OPERATOR.into()), ..PatchParams::default() };
        let api = server.api::<K>(&watched.namespace);
        api.patch_status(&watched.name, &options, &Patch::<()>::Json(operations)).await.map_err(refusal)
    };
    call::write(server, Lane::Routine, WRITING, calls).await;
}
