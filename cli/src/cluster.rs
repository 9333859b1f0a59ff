//! Reaches Weir's resources, with kubectl's flags and files.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::api::{ApiResource, DynamicObject, ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::runtime::reflector::Store;
use kube::runtime::reflector::store::Writer;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Config, ResourceExt};
use weir_crds::{InferenceService, SERVICE_LABEL};

use crate::service::Service;

/// A watch may be quiet for this long, and is then renewed.
const WATCH_SECONDS: u32 = 20;
const SILENCE_LIMIT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);
/// An API server is busy for a moment after it has started, or has been given the CRD.
const RETRIES_WHEN_BUSY: u32 = 3;
pub const OWN_NAMESPACE: &str = "weir-system";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "The cluster")]
pub struct Connection {
    /// The namespace [default: the context's; for key and usage, weir-system]
    #[arg(short, long, global = true, value_name = "NAME", value_parser = label)]
    namespace: Option<String>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The user to act as
    #[arg(long = "as", global = true, value_name = "USER")]
    user: Option<String>,
}

pub fn label(text: &str) -> Result<String, &'static str> {
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
    let is_label = !text.is_empty() && text.chars().all(is_allowed);
    is_label.then(|| text.into()).ok_or("a name has only lower-case letters, digits and hyphens")
}

/// Also takes what `kubectl get -o name` prints.
pub fn service_name(text: &str) -> Result<String, &'static str> {
    match text.split_once('/') {
        Some((kind, name)) if kind == "infer" || kind.starts_with("inferenceservice") => label(name),
        Some(_) => Err("write the name alone, and give its namespace with -n"),
        None => label(text),
    }
}

impl Connection {
    pub fn file(&self) -> Result<Kubeconfig, KubeconfigError> {
        self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)
    }

    pub async fn open(&self, in_all_namespaces: bool) -> anyhow::Result<Services> {
        let config = self.config().await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let (server, client) = (Server(config.cluster_url.to_string()), Client::try_from(config)?);
        let (api, scope) = match in_all_namespaces {
            true => (Api::all_with(client, &kind()), "any namespace".into()),
            false => (Api::namespaced_with(client, &namespace, &kind()), format!("the namespace {namespace}")),
        };
        Ok(Services { api, server, scope })
    }

    /// For a kind that lives in Weir's own namespace.
    pub async fn open_own<K>(&self) -> anyhow::Result<(Api<K>, Server)>
    where
        K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        let config = self.config().await?;
        let server = Server(config.cluster_url.to_string());
        Ok((Api::namespaced(Client::try_from(config)?, self.own_namespace()), server))
    }

    /// A client that waits for as long as an answer takes, and the namespace that the user works in.
    pub async fn open_patient(&self) -> anyhow::Result<(Client, String)> {
        let mut config = self.config().await?;
        config.read_timeout = None;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok((Client::try_from(config)?, namespace))
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn own_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(OWN_NAMESPACE)
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            // In a pod, that is its service account.
            (None, None) => Config::infer().await.map_err(without_sources)?,
            _ => Config::from_custom_kubeconfig(self.file().map_err(without_sources)?, &options)
                .await
                .map_err(without_sources)?,
        };
        config.auth_info.impersonate = self.user.clone().or(config.auth_info.impersonate);
        // kube would retry in silence for minutes, and wait for an answer for ever.
        config.default_retry = false;
        config.read_timeout = Some(SILENCE_LIMIT);
        config.reset_reader_on_write = true;
        // As in kubectl, HTTPS_PROXY is not for this machine. A `proxy-url` is, since it may be a tunnel.
        if config.cluster_url.host().is_some_and(is_loopback) && self.own_proxy().is_none() {
            config.proxy_url = None;
        }
        Ok(config)
    }

    /// The `proxy-url` of the context's cluster.
    fn own_proxy(&self) -> Option<String> {
        let file = self.file().ok()?;
        let name = self.context.clone().or(file.current_context)?;
        let context = file.contexts.into_iter().find(|context| context.name == name)?.context?;
        let cluster = file.clusters.into_iter().find(|cluster| cluster.name == context.cluster)?.cluster?;
        cluster.proxy_url.filter(|url| !url.is_empty())
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

fn is_busy(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 429 | 503 | 504))
}

pub async fn with_retries<T>(request: impl AsyncFn() -> kube::Result<T>) -> kube::Result<T> {
    for _ in 0..RETRIES_WHEN_BUSY {
        match request().await {
            Err(error) if is_busy(&error) => tokio::time::sleep(RETRY_PAUSE).await,
            answer => return answer,
        }
    }
    request().await
}

/// kube's errors already quote their causes.
fn without_sources(error: impl std::error::Error) -> anyhow::Error {
    anyhow!("{error}")
}

fn kind() -> ApiResource {
    ApiResource::erase::<InferenceService>(&())
}

pub struct Services {
    api: Api<DynamicObject>,
    server: Server,
    /// Such as "the namespace default".
    pub scope: String,
}

impl Services {
    pub async fn list(&self) -> anyhow::Result<Vec<Service>> {
        let listed = with_retries(async || self.api.list(&ListParams::default()).await).await;
        let listed = listed.map_err(|error| self.server.described(error))?;
        Ok(listed.into_iter().map(Service::from).collect())
    }

    pub async fn get(&self, name: &str) -> anyhow::Result<Service> {
        match with_retries(async || self.api.get(name).await).await {
            Err(kube::Error::Api(status)) if status.is_not_found() && status.message.contains(&format!("{name:?}")) => {
                Err(anyhow!("no InferenceService is named {name} in {}", self.scope))
            }
            found => Ok(found.map_err(|error| self.server.described(error))?.into()),
        }
    }

    /// Stores what `edit` makes of a service, and returns what it returns. If the service changes meanwhile, as its status
    /// often does, it is read and edited anew.
    pub async fn edit<T>(&self, name: &str, edit: impl Fn(&mut Service) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut retries = 0;
        loop {
            let mut service = self.get(name).await?;
            let result = edit(&mut service)?;
            let options = PostParams { field_manager: Some("kubectl-weir".into()), ..PostParams::default() };
            match self.api.replace(name, &options, &service.object).await {
                Err(kube::Error::Api(status)) if status.is_conflict() && retries < RETRIES_WHEN_BUSY => retries += 1,
                stored => return stored.map(|_| result).map_err(|error| self.server.described(error)),
            }
        }
    }

    pub async fn replica_sets(&self, service: &Service) -> anyhow::Result<Vec<ReplicaSet>> {
        let api = Api::<ReplicaSet>::namespaced(
            self.api.clone().into_client(),
            &service.object.namespace().unwrap_or_default(),
        );
        let options = ListParams::default().labels(&format!("{SERVICE_LABEL}={}", service.object.name_any()));
        Ok(with_retries(async || api.list(&options).await).await.map_err(|error| self.server.described(error))?.items)
    }

    /// Returns once all of them, or the one with this name, have been read.
    pub async fn follow(&self, name: Option<&str>) -> anyhow::Result<Feed> {
        let config =
            watcher::Config { field_selector: name.map(|name| format!("metadata.name={name}")), ..Default::default() };
        let writer = Writer::new(kind());
        let store = writer.as_reader();
        let mut events =
            watcher(self.api.clone(), config.timeout(WATCH_SECONDS)).default_backoff().reflect(writer).boxed();
        let mut retries = 0;
        loop {
            match events.next().await.context("the watch ended")? {
                Ok(watcher::Event::InitDone) => return Ok(Feed { events, store }),
                Ok(_) => {}
                Err(watcher::Error::InitialListFailed(error)) if is_busy(&error) && retries < RETRIES_WHEN_BUSY => {
                    retries += 1;
                }
                Err(watcher::Error::InitialListFailed(error)) => return Err(self.server.described(error)),
                Err(error) => return Err(without_sources(error)),
            }
        }
    }
}

/// The API server's address.
pub struct Server(String);

impl Server {
    pub fn described(&self, error: kube::Error) -> anyhow::Error {
        match error {
            kube::Error::Api(status) if status.is_not_found() => anyhow!("Weir is not installed on {}", self.0),
            kube::Error::Api(status) if matches!(status.code, 429 | 500..) => {
                anyhow!("{} answered {}: {}", self.0, status.code, status.message.trim())
            }
            kube::Error::Api(status) => anyhow!(status.message),
            kube::Error::SerdeError(error) => anyhow!("cannot read what {} has sent: {error}", self.0),
            error => anyhow!("cannot reach {}: {}", self.0, anyhow::Error::from(error).root_cause()),
        }
    }
}

pub struct Feed {
    events: BoxStream<'static, watcher::Result<watcher::Event<DynamicObject>>>,
    store: Store<DynamicObject>,
}

impl Feed {
    /// Returns an error that it will try to get past. Only a lack of rights ends it.
    pub async fn changed(&mut self) -> anyhow::Result<Option<String>> {
        match self.events.next().await.context("the watch ended")? {
            Err(watcher::Error::WatchStartFailed(kube::Error::Api(status)) | watcher::Error::WatchError(status))
                if status.is_forbidden() || status.code == 401 =>
            {
                Err(anyhow!(status.message))
            }
            event => Ok(event.err().map(|error| error.to_string())),
        }
    }

    pub fn services(&self) -> Vec<Service> {
        self.store.state().iter().map(|object| DynamicObject::clone(object).into()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_known_in_every_form_that_a_url_has() {
        for host in ["localhost", "127.0.0.1", "127.0.1.1", "[::1]", "[::ffff:127.0.0.1]"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["localhost.example.com", "10.0.0.1", "[fd00::1]"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
