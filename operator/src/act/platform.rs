//! Writes the status of a Caller, an alias or a pool.

use serde::Serialize;
use serde_json::json;
use weir_watch::Watchable;

use super::call::{self, Setback};
use crate::model::platform::Watched;
use crate::observe::api_server::{ApiServer, Lane};

const WRITING: &str = "write the status of a Caller, an alias or a pool";

/// One that fails is logged, and is still due in the next round.
pub async fn report<K: Watchable, T, Status: Serialize>(
    server: &ApiServer,
    watched: &Watched<T, Status>,
    status: Status,
) {
    let calls = || async move {
        let operations = json!([{"op": "add", "path": "/status", "value": status}]);
        let written = call::patch_status(&server.api::<K>(&watched.namespace), &watched.name, operations).await;
        written.map_err(|error| Setback::of(WRITING, error))
    };
    call::write(server, Lane::Routine, WRITING, calls).await;
}
