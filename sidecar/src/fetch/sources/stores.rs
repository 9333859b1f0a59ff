//! A client for each cloud's buckets, with a Secret's credentials or else the pod's own identity.

use std::rc::Rc;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};
use weir_protocol::source::Cloud;

use crate::fetch::access::{Access, CONNECT_LIMIT, SILENCE_LIMIT};

/// Where a pod gets its cloud identity. A proxy would answer with its own, or with none.
const IDENTITY_HOSTS: &str = "169.254.0.0/16,metadata.google.internal";

pub fn open(access: &Access, cloud: Cloud, bucket: &str) -> object_store::Result<Rc<dyn ObjectStore>> {
    let options = options(access)?;
    // The download has retries of its own, which status tells of.
    let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    Ok(match cloud {
        Cloud::Amazon => {
            let builder = AmazonS3Builder::from_env().with_client_options(options).with_retry(retry);
            let builder =
                settings(access, "aws_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
            Rc::new(builder.with_bucket_name(bucket).build()?)
        }
        Cloud::Azure => {
            let builder = MicrosoftAzureBuilder::from_env().with_client_options(options).with_retry(retry);
            let builder =
                settings(access, "azure_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
            Rc::new(builder.with_container_name(bucket).build()?)
        }
        Cloud::Google => {
            let builder = GoogleCloudStorageBuilder::from_env().with_client_options(options).with_retry(retry);
            let mut builder =
                settings(access, "google_").fold(builder, |builder, (key, value)| builder.with_config(key, value));
            // A service account's key is a file, under whatever name.
            let mut files = access.credentials.values().filter(|credential| credential.value.contains("\"client_"));
            if let Some(key) = files.next() {
                builder = builder.with_application_credentials(key.file.to_string_lossy());
            }
            Rc::new(builder.with_bucket_name(bucket).build()?)
        }
    })
}

/// The Secret's keys are named as the variables of that cloud's own tools are.
fn settings<Key: std::str::FromStr>(access: &Access, prefix: &str) -> impl Iterator<Item = (Key, String)> {
    access.credentials.iter().filter_map(move |(name, credential)| {
        let key = Some(name.to_lowercase()).filter(|name| name.starts_with(prefix))?.parse().ok()?;
        Some((key, credential.value.clone()))
    })
}

fn options(access: &Access) -> object_store::Result<ClientOptions> {
    // Only an endpoint that is written with http:// goes without TLS.
    let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
    let mut options = options.with_connect_timeout(CONNECT_LIMIT).with_read_timeout(SILENCE_LIMIT);
    for authority in &access.authorities {
        options = options.with_root_certificate(Certificate::from_pem(authority.as_bytes())?);
    }
    if let Some(proxy) = &access.proxy {
        options = options.with_proxy_url(proxy).with_proxy_excludes(format!("{IDENTITY_HOSTS},{}", access.no_proxy));
    }
    Ok(options)
}

/// What a Secret must hold for this cloud.
pub fn credentials_advice(cloud: Cloud) -> &'static str {
    match cloud {
        Cloud::Amazon => "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, and any AWS_REGION or AWS_ENDPOINT_URL",
        Cloud::Google => "a service account's key file",
        Cloud::Azure => "AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCESS_KEY or AZURE_STORAGE_SAS_TOKEN",
    }
}
