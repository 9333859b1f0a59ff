//! The keys of an `apiKeySecret` that was named after its pods' template was made, and that they cannot mount.
//!
//! This is the only read of a tenant's Secret. Only digests are kept.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use tokio::time::{Instant, timeout};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::settings::{key_digest, key_in};

use super::api_server::{ApiServer, Lane};
use crate::model::observed::{Objects, SecretKeys};
use crate::model::resource::Resource;

const READ_PERIOD: Duration = Duration::from_secs(30);
/// While nobody can get in.
const RETRY_PERIOD: Duration = Duration::from_secs(3);
const READ_LIMIT: Duration = Duration::from_secs(2);
/// Their digests go into an annotation of each pod, beside the pod's own.
const MAX_KEYS: usize = 1024;

#[derive(Default)]
pub struct SecretReader(Option<SecretRead>);

struct SecretRead {
    name: String,
    keys: SecretKeys,
    due_at: Instant,
}

impl SecretReader {
    pub async fn read(&mut self, server: &ApiServer, resource: &Resource, objects: &Objects) -> Option<SecretKeys> {
        let wanted = unmounted_secret(resource, objects);
        self.0.take_if(|read| Some(read.name.as_str()) != wanted);
        let name = wanted?;
        // A pod is waiting for the first read.
        let lane = if self.0.is_none() { Lane::Urgent } else { Lane::Routine };
        if self.0.as_ref().is_none_or(|read| Instant::now() >= read.due_at)
            && let Some(_permit) = server.permit(lane).await
        {
            let api = server.api::<Secret>(&resource.namespace);
            let keys = match timeout(READ_LIMIT, api.get_opt(name)).await {
                Ok(Ok(secret)) => keys_of(secret.unwrap_or_default(), &resource.uid),
                Ok(Err(kube::Error::Api(status))) => unreadable(&status.message),
                Ok(Err(error)) => unreadable(&error.to_string()),
                Err(_) => unreadable("the API server did not answer"),
            };
            let has_keys = matches!(&keys, SecretKeys::Digests(digests) if !digests.is_empty());
            let due_at = Instant::now() + if has_keys { READ_PERIOD } else { RETRY_PERIOD };
            self.0 = Some(SecretRead { name: name.into(), keys, due_at });
        }
        self.0.as_ref().map(|read| read.keys.clone())
    }
}

fn unmounted_secret<'a>(resource: &'a Resource, objects: &Objects) -> Option<&'a str> {
    let secret = resource.spec.as_ref().ok()?.api_key_secret.as_deref()?;
    let mut revisions = objects.pods.values().map(|pod| &pod.revision);
    revisions.any(|revision| revision.takes_settings && !revision.mounts(secret)).then_some(secret)
}

fn keys_of(secret: Secret, salt: &str) -> SecretKeys {
    let values = secret.data.unwrap_or_default();
    let keys = values.values().filter_map(|value| key_in(&value.0));
    let digests: Vec<_> = keys.map(|key| hex::encode(key_digest(salt, key))).collect();
    if digests.len() > MAX_KEYS {
        let advice = "Run `kubectl rollout restart` on the Deployment, and new pods will mount it";
        return unreadable(&format!("it holds more than the {MAX_KEYS} keys that can reach a running pod. {advice}"));
    }
    SecretKeys::Digests(digests.into())
}

fn unreadable(cause: &str) -> SecretKeys {
    SecretKeys::Unreadable(Failure::new(Reason::KeysNotEnforced, format!("Cannot read apiKeySecret: {cause}.")))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn keys(values: impl IntoIterator<Item = String>) -> SecretKeys {
        let data = values.into_iter().enumerate().map(|(name, value)| (name.to_string(), ByteString(value.into())));
        keys_of(Secret { data: Some(data.collect()), ..Secret::default() }, "salt")
    }

    #[test]
    fn keys_are_read_as_a_sidecar_reads_them_up_to_a_limit() {
        let expected = SecretKeys::Digests([hex::encode(key_digest("salt", b"key"))].into());
        assert_eq!(keys(["\u{feff}key\r\n".into(), " \n".into()]), expected);
        assert!(matches!(keys((0..MAX_KEYS).map(|key| key.to_string())), SecretKeys::Digests(_)));
        assert!(matches!(keys((0..=MAX_KEYS).map(|key| key.to_string())), SecretKeys::Unreadable(_)));
    }
}
