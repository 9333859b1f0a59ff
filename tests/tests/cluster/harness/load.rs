//! Requests to a service, sent from a pod.

use std::time::Duration;

use tokio::task::JoinHandle;

use crate::harness::commands::testkit;
use crate::harness::namespace::Namespace;

/// A Service with no pod may leave a connection unanswered for minutes.
const ANSWER_LIMIT: Duration = Duration::from_secs(15);

impl Namespace {
    /// As in `status.url`.
    pub fn gateway_url(&self, name: &str) -> String {
        format!("http://weir-gateway.weir-system.svc/{}/{name}/v1", self.name)
    }

    /// Of its own Service.
    pub fn url(&self, name: &str) -> String {
        format!("http://{name}.{}.svc/v1", self.name)
    }

    /// Sends load in the background. The task fails if any request does.
    pub fn load(&self, name: &str, flags: &str) -> JoinHandle<String> {
        self.load_at(&self.url(name), flags)
    }

    pub fn load_at(&self, url: &str, flags: &str) -> JoinHandle<String> {
        let arguments = format!("load --url {url} {flags}");
        tokio::spawn(async move { testkit(&arguments.split_whitespace().collect::<Vec<_>>()).await.unwrap() })
    }

    /// Sends load until it is told to stop.
    pub fn steady_load(&self, url: &str, flags: &str) -> SteadyLoad {
        let (stop, stopped) = tokio::sync::watch::channel(());
        let arguments = format!("load --url {url} --duration 6s {flags}");
        let task = tokio::spawn(async move {
            let mut batches = tokio::task::JoinSet::new();
            // Each batch starts before the last has ended, so that the load has no gap.
            for _ in (0..100).take_while(|_| stopped.has_changed().is_ok()) {
                let arguments = arguments.clone();
                batches.spawn(async move { testkit(&arguments.split_whitespace().collect::<Vec<_>>()).await.unwrap() });
                tokio::time::sleep(Duration::from_secs(6)).await;
            }
            batches.join_all().await;
        });
        SteadyLoad { stop, task }
    }

    /// The status codes that a request with this key gets at the gateway and at the service's own Service.
    /// `None` stands for no answer.
    pub async fn codes_for_key(&self, name: &str, key: &str) -> [Option<u16>; 2] {
        let code_at = async |base: String| {
            let url = format!("{base}/chat/completions");
            let answer = tokio::time::timeout(ANSWER_LIMIT, testkit(&["send", "--key", key, &url, "{}"])).await.ok()?;
            Some(answer.ok()?[..3].parse::<u16>().unwrap())
        };
        tokio::join!(code_at(self.gateway_url(name)), code_at(self.url(name))).into()
    }
}

pub struct SteadyLoad {
    stop: tokio::sync::watch::Sender<()>,
    task: JoinHandle<()>,
}

impl SteadyLoad {
    /// Fails if any request did.
    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap();
    }
}
