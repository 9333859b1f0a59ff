//! The key that the operator and the gateways share. Whichever of them finds its Secret empty makes one.

use std::time::Duration;

use anyhow::Context;
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};
use weir_protocol::token::GatewayKey;

/// The chart makes it empty, so that neither program needs the right to create Secrets.
const SECRET: &str = "weir-gateway-key";
const FIELD: &str = "key";
const KEY_BYTES: usize = 32;
const CALL_LIMIT: Duration = Duration::from_secs(5);
const TRIES: u32 = 6;
const RETRY_PERIOD: Duration = Duration::from_millis(500);
const READ_PERIOD: Duration = Duration::from_secs(10);

/// `None` if the Secret cannot be had, which must not stop requests.
pub async fn read(client: &Client) -> Option<GatewayKey> {
    for tries_left in (0..TRIES).rev() {
        match read_or_make(client).await {
            Ok(key) => return Some(key),
            Err(_) if tries_left > 0 => sleep(RETRY_PERIOD).await,
            Err(error) => tracing::warn!("sidecars will take gateways for ordinary clients: {error:#}"),
        }
    }
    None
}

/// Each key that replaces `current`. A Secret that cannot be read changes nothing.
pub fn changes(client: Client, current: Option<GatewayKey>) -> BoxStream<'static, GatewayKey> {
    let next = async |(client, current): (Client, Option<GatewayKey>)| loop {
        sleep(READ_PERIOD).await;
        if let Ok(key) = read_or_make(&client).await
            && Some(&key) != current.as_ref()
        {
            return Some((key.clone(), (client, Some(key))));
        }
    };
    stream::unfold((client, current), next).boxed()
}

async fn read_or_make(client: &Client) -> anyhow::Result<GatewayKey> {
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let calls = async {
        let secret = secrets.get(SECRET).await?;
        if let Some(key) = secret.data.as_ref().and_then(|data| data.get(FIELD)).filter(|key| !key.0.is_empty()) {
            return Ok(GatewayKey(key.0.clone()));
        }
        let mut key = ByteString(vec![0; KEY_BYTES]);
        getrandom::fill(&mut key.0)?;
        // At the version that was read, so that of two who race only one succeeds.
        let patch = json!({"metadata": {"resourceVersion": secret.resource_version()}, "data": {FIELD: key}});
        secrets.patch(SECRET, &PatchParams::default(), &Patch::Merge(patch)).await?;
        anyhow::Ok(GatewayKey(key.0))
    };
    let key = timeout(CALL_LIMIT, calls).await.map_err(anyhow::Error::from).flatten();
    key.with_context(|| format!("cannot get a key from the Secret {SECRET}"))
}
