//! Writes a resource's status.

use serde_json::json;
use weir_protocol::health::Level;

use super::call::{self, Setback};
use super::events;
use crate::model::outcomes::{Outcome, WrittenStatus};
use crate::model::plan::StatusWrite;
use crate::model::resource::{RawResource, Resource};
use crate::observe::api_server::{ApiServer, Lane};

const WRITING: &str = "write the status";

pub async fn report(server: &ApiServer, resource: &Resource, write: StatusWrite) -> Outcome<WrittenStatus> {
    let StatusWrite { status, is_urgent, new_level, rolled_out } = write;
    let calls = || async move {
        // The uid keeps this status off a new resource of the same name. The whole is replaced, whoever wrote its fields.
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": resource.uid},
            {"op": "add", "path": "/status", "value": *status},
        ]);
        let written =
            call::patch_status(&server.api::<RawResource>(&resource.namespace), &resource.name, operations).await;
        let written = written.map_err(|error| Setback::of(WRITING, error))?;

        if let (Some(level), Some(reason), Some(message)) = (new_level, &status.reason, &status.message) {
            let kind = if level == Level::Ok { "Normal" } else { "Warning" };
            events::record(server, resource, kind, reason, format!("Health is {level}. {message}")).await;
        }
        if let Some(message) = rolled_out {
            events::record(server, resource, "Normal", "RolledOut", message).await;
        }
        Ok(WrittenStatus {
            status: status.clone(),
            version: written.metadata.resource_version.unwrap_or_default(),
            superseded_version: Some(resource.version.clone()),
        })
    };
    let lane = if is_urgent { Lane::UrgentStatus } else { Lane::Routine };
    call::write(server, lane, WRITING, calls).await
}
