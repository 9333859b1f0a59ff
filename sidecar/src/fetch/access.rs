//! How downloads reach their servers: the hub's address, a proxy, a private CA, and credentials.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use url::Url;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::ModelSource;

use super::failures::failed;

pub const USER_AGENT: &str = concat!("weir/", env!("CARGO_PKG_VERSION"));
pub const CONNECT_LIMIT: Duration = Duration::from_secs(10);
pub const SILENCE_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct AccessArgs {
    /// The hub behind hf:// sources
    #[arg(long, env = "WEIR_HUB_URL", value_name = "URL", default_value = "https://huggingface.co")]
    hub_url: Url,
    /// A bearer token for the source's own host. It does not follow a redirect to another
    #[arg(long, env = "WEIR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A folder with a file for each key of model.secretName
    #[arg(long, env = "WEIR_CREDENTIALS_DIR", value_name = "DIR")]
    credentials_dir: Option<PathBuf>,
    /// An HTTP proxy for all but the hosts in NO_PROXY. It may hold a user and a password
    #[arg(long, env = "WEIR_PROXY", value_name = "URL", hide_env_values = true)]
    proxy: Option<String>,
    /// Certificates in PEM to trust beside the public authorities
    #[arg(long, env = "WEIR_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub struct Access {
    pub hub_url: Url,
    pub proxy: Option<String>,
    pub no_proxy: String,
    /// Each is one certificate in PEM.
    pub authorities: Vec<String>,
    /// By their keys in the Secret.
    pub credentials: BTreeMap<String, Credential>,
    token: Option<String>,
    /// The only one that gets the token.
    token_origin: url::Origin,
}

pub struct Credential {
    pub value: String,
    pub file: PathBuf,
}

impl Access {
    /// `model` is the source that the token is meant for. Unless that is a URL, it is meant for the hub.
    pub fn read(args: &AccessArgs, model: &ModelSource) -> Result<Self, Failure> {
        let proxy = args.proxy.as_deref().map(as_meant);
        // A client's own error would quote the password.
        if proxy.is_some_and(|proxy| reqwest::Proxy::all(proxy).is_err()) {
            return Err(Failure::new(Reason::DownloadFailed, "Write the proxy as http://USER:PASSWORD@HOST:PORT."));
        }
        let credentials = args.credentials_dir.as_deref().map(read_credentials).transpose();
        let credentials =
            credentials.map_err(|error| failed("Cannot read model.secretName", error))?.unwrap_or_default();
        let token = args.token.as_deref().map(as_meant).or(credentials.get("token").map(|it| &*it.value));
        Ok(Self {
            hub_url: args.hub_url.clone(),
            proxy: proxy.map(Into::into),
            no_proxy: std::env::var("NO_PROXY").unwrap_or_default(),
            authorities: args.ca_file.as_deref().map(read_authorities).transpose()?.unwrap_or_default(),
            token: token.map(Into::into),
            token_origin: if let ModelSource::Web(url) = model { url.origin() } else { args.hub_url.origin() },
            credentials,
        })
    }

    pub fn token_for(&self, url: &Url) -> Option<&str> {
        self.token.as_deref().filter(|_| url.origin() == self.token_origin)
    }
}

fn read_credentials(folder: &Path) -> std::io::Result<BTreeMap<String, Credential>> {
    let mut credentials = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let (key, file) = entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
        // The kubelet keeps folders of its own there.
        if file.is_file() {
            let value = as_meant(&String::from_utf8_lossy(&fs::read(&file)?)).into();
            credentials.insert(key, Credential { value, file });
        }
    }
    Ok(credentials)
}

fn read_authorities(file: &Path) -> Result<Vec<String>, Failure> {
    let text = fs::read_to_string(file).map_err(|error| failed("Cannot read the private CA", error))?;
    let certificates = as_meant(&text).split_inclusive("-----END CERTIFICATE-----").map(str::trim);
    let is_certificate =
        |pem: &&str| reqwest::Certificate::from_pem_bundle(pem.as_bytes()).is_ok_and(|it| it.len() == 1);
    let certificates: Vec<_> = certificates.filter(is_certificate).map(Into::into).collect();
    if certificates.is_empty() {
        return Err(Failure::new(Reason::DownloadFailed, "Put certificates in PEM in the ca.crt of hub.caConfigMap."));
    }
    Ok(certificates)
}

/// A Secret or a ConfigMap made from a file usually ends in a newline, and may begin with a byte-order mark.
fn as_meant(secret: &str) -> &str {
    secret.trim_start_matches('\u{feff}').trim()
}
