//! Fake engines, of which one at a time is made to fail.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::time::sleep;
use weir_testkit::client;
use weir_testkit::engine::{ErrorFault, Faults, Seen};

use crate::contenders::Server;

/// In tokens a second.
const INSTANT: f64 = 1e12;
const FAULT_LASTS: Duration = Duration::from_secs(10);
const POLL_PERIOD: Duration = Duration::from_millis(100);

pub struct Engines {
    servers: Vec<Server>,
    http: reqwest::Client,
    /// The requests that killed engines had recorded.
    started_on_killed: Vec<String>,
    /// For each fault, how long each pod took to report it. `None` if it never did.
    notices: BTreeMap<&'static str, Vec<Option<Duration>>>,
}

pub fn faults() -> [(&'static str, Faults); 5] {
    let error =
        |status, delay, as_event| Faults { error: Some(ErrorFault { status, delay, as_event }), ..Faults::default() };
    [
        ("500 at once", error(500, Duration::ZERO, false)),
        ("An error event inside a 200", error(500, Duration::ZERO, true)),
        ("500 after 2 s", error(500, Duration::from_secs(2), false)),
        ("503 at once", error(503, Duration::ZERO, false)),
        ("A hang", Faults { frozen: true, ..Faults::default() }),
    ]
}

impl Engines {
    pub async fn start(count: usize) -> anyhow::Result<Self> {
        let mut servers = Vec::new();
        for _ in 0..count {
            servers.push(Server::engine(INSTANT).await?);
        }
        Ok(Self { servers, http: client::http(false)?, started_on_killed: Vec::new(), notices: BTreeMap::new() })
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.servers.iter().map(|server| server.address).collect()
    }

    /// Ends only with an error. `pods` are the engines' sidecars.
    pub async fn fail_in_turn(&mut self, pods: &[SocketAddr], is_killing: &Cell<bool>) -> anyhow::Result<()> {
        let mut turns = (0..pods.len()).cycle();
        loop {
            for ((name, fault), index) in faults().into_iter().zip(&mut turns) {
                sleep(FAULT_LASTS).await;
                self.set(index, &fault).await?;
                let (notice, ()) = tokio::join!(self.time_to_notice(pods[index]), sleep(FAULT_LASTS));
                self.notices.entry(name).or_default().push(notice?);
                self.set(index, &Faults::default()).await?;
            }
            sleep(FAULT_LASTS).await;
            self.kill(turns.next().unwrap_or(0), is_killing).await?;
        }
    }

    /// The `user` of each request that an engine has started.
    pub async fn started(&self) -> anyhow::Result<Vec<String>> {
        let mut started = self.started_on_killed.clone();
        for index in 0..self.servers.len() {
            started.extend(self.seen(index).await?.users);
        }
        Ok(started)
    }

    pub fn print_notices(&self) {
        println!("\n| One engine's fault | Its pod reports it after, s |\n|---|---|");
        for (name, notices) in &self.notices {
            let show =
                |notice: &Option<Duration>| notice.map_or("not in 10".into(), |it| format!("{:.1}", it.as_secs_f64()));
            println!("| {name} | {} |", notices.iter().map(show).collect::<Vec<_>>().join(", "));
        }
    }

    async fn set(&self, index: usize, faults: &Faults) -> reqwest::Result<()> {
        let url = format!("http://{}/faults", self.servers[index].address);
        self.http.put(url).json(faults).send().await?.error_for_status().map(drop)
    }

    async fn seen(&self, index: usize) -> reqwest::Result<Seen> {
        self.http.get(format!("http://{}/seen", self.servers[index].address)).send().await?.json().await
    }

    async fn time_to_notice(&self, pod: SocketAddr) -> anyhow::Result<Option<Duration>> {
        let began = Instant::now();
        while began.elapsed() < FAULT_LASTS {
            // A sidecar that is flooded may refuse the connection.
            if let Ok(response) = self.http.get(format!("http://{pod}/v1/health")).send().await {
                let health: Value = response.json().await?;
                if matches!(health["reason"].as_str(), Some("EngineFailing" | "EngineSilent")) {
                    return Ok(Some(began.elapsed()));
                }
            }
            sleep(POLL_PERIOD).await;
        }
        Ok(None)
    }

    /// What the engine starts in its last second goes unrecorded, since those requests may rightly run again.
    async fn kill(&mut self, index: usize, is_killing: &Cell<bool>) -> anyhow::Result<()> {
        let recorded = self.seen(index).await?.users;
        sleep(Duration::from_secs(1)).await;
        is_killing.set(true);
        self.servers[index].kill().await?;
        self.started_on_killed.extend(recorded);
        self.servers[index] = Server::engine_at(self.servers[index].address, INSTANT).await?;
        sleep(Duration::from_secs(1)).await;
        is_killing.set(false);
        Ok(())
    }
}
