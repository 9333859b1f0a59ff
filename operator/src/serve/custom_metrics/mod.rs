//! Serves custom.metrics.k8s.io to the API server's aggregator, and so to any HPA.

mod api;
mod authenticate;
mod authorize;
mod certificate;
mod group;
mod registration;
mod selector;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tokio::sync::watch;

use crate::serve::snapshots::Snapshots;
pub use api::Server;
pub use authenticate::{FrontProxy, User};
pub use authorize::{Access, Authorizer};
use registration::Registration;
pub use tls::{Credentials, serve};

const REFRESH_PERIOD: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "custom-metrics")]
#[command(next_help_heading = "The custom metrics API")]
pub struct Args {
    /// Where to serve it. Without this, it is off
    #[arg(long, env = "WEIR_CUSTOM_METRICS_LISTEN", value_name = "ADDR")]
    custom_metrics_listen: Option<SocketAddr>,
    /// A Secret in the operator's namespace with your own tls.crt, tls.key and ca.crt [default: make and renew one]
    #[arg(long, env = "WEIR_TLS_SECRET", value_name = "NAME")]
    tls_secret: Option<String>,
}

impl Args {
    pub fn is_enabled(&self) -> bool {
        self.custom_metrics_listen.is_some()
    }
}

/// Starts serving in the background. The receiver turns true once it has a certificate.
pub async fn start(args: &Args, client: &Client, snapshots: &Arc<Snapshots>) -> anyhow::Result<watch::Receiver<bool>> {
    let (serving, is_serving) = watch::channel(!args.is_enabled());
    let Some(address) = args.custom_metrics_listen else { return Ok(is_serving) };
    let listener = weir_runtime::listen("custom metrics", address).await?;
    let (client, secret) = (client.clone(), args.tls_secret.clone());
    let server = Server { snapshots: snapshots.clone(), authorizer: Authorizer::by_review(client.clone()) };
    tokio::spawn(async move {
        let credentials = watch::Sender::new(load(&client, secret.as_deref()).await);
        tokio::spawn(serve(listener, credentials.subscribe(), server));
        serving.send_replace(true);
        loop {
            tokio::time::sleep(REFRESH_PERIOD).await;
            credentials.send_replace(load(&client, secret.as_deref()).await);
        }
    });
    Ok(is_serving)
}

/// Tries until it can. Meanwhile the last credentials stay in use.
async fn load(client: &Client, own_secret: Option<&str>) -> Arc<Credentials> {
    let attempt = async || {
        let settings = Api::<ConfigMap>::namespaced(client.clone(), "kube-system");
        let front_proxy =
            FrontProxy::new(&settings.get("extension-apiserver-authentication").await?.data.unwrap_or_default())?;
        let registration = Registration::read(client).await?;
        let certificate = certificate::current(client, own_secret).await?;
        registration.write(client, &certificate.bundle).await?;
        if let Some(provider) = registration.other_provider() {
            tracing::warn!("{provider} serves custom.metrics.k8s.io, so HPAs read it and not Weir");
        }
        Credentials::new(&certificate.chain, &certificate.key, front_proxy)
    };
    let mut pause = FIRST_RETRY;
    loop {
        match tokio::time::timeout(REFRESH_PERIOD, attempt()).await.map_err(anyhow::Error::from).flatten() {
            Ok(credentials) => return Arc::new(credentials),
            Err(error) => tracing::warn!("cannot load the custom metrics API's certificates; trying again: {error:#}"),
        }
        tokio::time::sleep(pause).await;
        pause = REFRESH_PERIOD.min(pause * 2);
    }
}
