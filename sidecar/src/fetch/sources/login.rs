//! A registry's user and password, from `model.secretName`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::Reference;
use serde::Deserialize;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use crate::fetch::access::Access;

/// One registry's entry in a Secret that `kubectl create secret docker-registry` has made.
pub struct Login {
    pub user: String,
    pub password: String,
    /// Its server is written with `http://`.
    pub is_plain: bool,
}

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, DockerAuth>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerAuth {
    username: String,
    password: String,
    /// Both, in Base64.
    auth: String,
}

impl Login {
    pub fn find(access: &Access, reference: &Reference) -> Result<Option<Self>, Failure> {
        let Some(config) = access.credentials.get(".dockerconfigjson") else { return Ok(None) };
        let malformed = |_| {
            Failure::new(
                Reason::ModelAccessDenied,
                "Make model.secretName with `kubectl create secret docker-registry`.",
            )
        };
        let config: DockerConfig = serde_json::from_str(&config.value).map_err(malformed)?;
        let is_its = |server: &str| {
            let host = server.rsplit("://").next().and_then(|rest| rest.split('/').next());
            host == Some(reference.registry()) || host == Some(reference.resolve_registry())
        };
        Ok(config.auths.into_iter().find(|(server, _)| is_its(server)).map(|(server, entry)| {
            let both = String::from_utf8_lossy(&BASE64_STANDARD.decode(&entry.auth).unwrap_or_default()).into_owned();
            let (user, password) = both.split_once(':').unwrap_or((&entry.username, &entry.password));
            Self { user: user.into(), password: password.into(), is_plain: server.starts_with("http://") }
        }))
    }
}
