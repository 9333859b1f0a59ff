//! Starts the engine and each proxy. A proxy has a core to itself; the engine and the load share another.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use weir_testkit::authority::Issued;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Nginx,
    Haproxy,
    BareHyper,
    Weir,
}

pub struct Server {
    child: Child,
    pub address: SocketAddr,
    _files: TempDir,
}

/// Keeps this process, and so the engines that it starts, on one core. Returns another for the proxies.
pub fn divide_cores() -> anyhow::Result<usize> {
    let allowed = sched_getaffinity(None)?;
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    let [own, .., other] = cores[..] else { anyhow::bail!("the benchmark needs two cores") };
    let mut set = CpuSet::new();
    set.set(own);
    sched_setaffinity(None, &set)?;
    Ok(other)
}

impl Server {
    pub async fn engine(tokens_per_second: f64) -> anyhow::Result<Self> {
        Self::engine_at(free_address()?, tokens_per_second).await
    }

    pub async fn engine_at(address: SocketAddr, tokens_per_second: f64) -> anyhow::Result<Self> {
        let flags =
            format!("engine --slots 9999 --tokens-per-second {tokens_per_second} --prefill-tokens-per-second 1e12");
        Self::ours_at(address, "weir-testkit", &flags, tempfile::tempdir()?).await
    }

    /// One of Weir's programs. It is told where to listen.
    pub async fn ours(program: &str, flags: &str, files: TempDir) -> anyhow::Result<Self> {
        Self::ours_at(free_address()?, program, flags, files).await
    }

    async fn ours_at(address: SocketAddr, program: &str, flags: &str, files: TempDir) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name(program));
        command.args(flags.split(' ')).args(["--listen", &address.to_string()]).env("WEIR_ADMIN_LISTEN", "127.0.0.1:0");
        Self::start(command, address, files).await.with_context(|| format!("cannot start {program}"))
    }

    /// `service` is the one entry of its services file.
    pub async fn gateway(service: serde_json::Value) -> anyhow::Result<Self> {
        let files = tempfile::tempdir()?;
        let path = files.path().join("services.json");
        std::fs::write(&path, serde_json::json!({crate::replay::MODEL: service}).to_string())?;
        Self::ours("weir-gateway", &format!("--services-file {}", path.display()), files).await
    }

    /// `backend` is the lines that name its servers and how to choose among them.
    pub async fn balancer(backend: &str, connections: usize) -> anyhow::Result<Self> {
        let (listen, files) = (free_address()?, tempfile::tempdir()?);
        std::fs::write(files.path().join("configuration"), haproxy(listen, backend, connections))?;
        let mut command = Command::new("haproxy");
        command.args(["-q", "-db", "-f"]).arg(files.path().join("configuration"));
        Self::start(command, listen, files).await.context("cannot start HAProxy")
    }

    pub async fn proxy(contender: Contender, engine: &Self, core: usize) -> anyhow::Result<Self> {
        let (listen, upstream, files) = (free_address()?, engine.address, tempfile::tempdir()?);
        let (own, configuration) = (std::env::current_exe()?, files.path().join("configuration"));
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &core.to_string()]);
        match contender {
            Contender::Nginx => {
                std::fs::write(&configuration, nginx(&nginx_proxy(listen, upstream), files.path()))?;
                command.args(["nginx", "-e", "stderr", "-c"]).arg(configuration)
            }
            Contender::Haproxy => {
                std::fs::write(&configuration, haproxy(listen, &format!("server engine {upstream}"), 1024))?;
                command.args(["haproxy", "-db", "-f"]).arg(configuration)
            }
            Contender::BareHyper => command.arg(own).args(format!("bare-proxy {listen} {upstream}").split(' ')),
            Contender::Weir => {
                let flags = format!(
                    "proxy --listen {listen} --admin-listen 127.0.0.1:0 --upstream http://{upstream} --slots 4096"
                );
                command.arg(own.with_file_name("weir-sidecar")).args(flags.split(' '))
            }
        };
        Self::start(command, listen, files).await.with_context(|| format!("cannot start {contender:?}"))
    }

    /// nginx, serving `/file` to clients with a certificate from `ca`.
    pub async fn file_over_tls(file: &[u8], own: &Issued, ca: &str) -> anyhow::Result<Self> {
        let (listen, files) = (free_address()?, tempfile::tempdir()?);
        let server = format!(
            "server {{
                listen {listen} ssl; root {}; ssl_certificate own; ssl_certificate_key own;
                ssl_client_certificate ca; ssl_verify_client on;
            }}",
            files.path().display()
        );
        let (own, configuration) = (own.identity(), nginx(&server, files.path()));
        for (name, content) in [
            ("file", file),
            ("own", own.as_bytes()),
            ("ca", ca.as_bytes()),
            ("configuration", configuration.as_bytes()),
        ] {
            std::fs::write(files.path().join(name), content)?;
        }
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-c"]).arg(files.path().join("configuration"));
        Self::start(command, listen, files).await.context("cannot start nginx")
    }

    pub async fn start(mut command: Command, address: SocketAddr, files: TempDir) -> anyhow::Result<Self> {
        let mut child = command.env("WEIR_LOG_LEVEL", "warn").stdin(Stdio::null()).kill_on_drop(true).spawn()?;
        for _ in 0..4000 {
            anyhow::ensure!(child.try_wait()?.is_none(), "it exited");
            if tokio::net::TcpStream::connect(address).await.is_ok() {
                return Ok(Self { child, address, _files: files });
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        anyhow::bail!("it never listened")
    }

    pub async fn kill(&mut self) -> std::io::Result<()> {
        self.child.kill().await
    }

    pub fn cpu_time(&self) -> anyhow::Result<Duration> {
        weir_testkit::usage::cpu_time(self.child.id().context("it exited")?)
    }

    pub fn peak_resident_bytes(&self) -> anyhow::Result<f64> {
        Ok(weir_testkit::usage::peak_resident_bytes(self.child.id().context("it exited")?)? as f64)
    }

    pub fn resident_bytes(&self) -> anyhow::Result<f64> {
        Ok(weir_testkit::usage::resident_bytes(self.child.id().context("it exited")?)? as f64)
    }
}

pub fn free_address() -> std::io::Result<SocketAddr> {
    TcpListener::bind("127.0.0.1:0")?.local_addr()
}

/// One worker, and no log.
fn nginx(server: &str, files: &Path) -> String {
    let files = files.display();
    let folders =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {files};")).concat();
    format!(
        "daemon off; master_process off; pid {files}/pid;
        events {{ worker_connections 2048; }}
        http {{ access_log off; keepalive_requests 1000000; {folders} {server} }}"
    )
}

/// No buffering, and connections to the engine that are kept.
fn nginx_proxy(listen: SocketAddr, upstream: SocketAddr) -> String {
    format!(
        "upstream engine {{ server {upstream}; keepalive 512; keepalive_requests 1000000; }}
        server {{
            listen {listen};
            location / {{
                proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection '';
                proxy_buffering off; proxy_request_buffering off;
            }}
        }}"
    )
}

fn haproxy(listen: SocketAddr, backend: &str, connections: usize) -> String {
    format!(
        "global\n nbthread 1\n no strict-limits\n maxconn {connections}\n\
        listen proxy\n mode http\n bind {listen}\n option http-no-delay\n http-reuse always\n\
         timeout connect 5s\n timeout queue 5m\n timeout client 5m\n timeout server 5m\n {backend}\n"
    )
}
