//! What the gateway costs with keys, limits and usage on, beside nginx, which only forwards, and LiteLLM's proxy.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tokio::process::Command;
use weir_protocol::settings::key_digest;

use crate::contenders::{Contender, Server, divide_cores, free_address};
use crate::figures::median;
use crate::load::{self, Target};
use crate::replay::MODEL;

const TOKEN: &str = "proof";
const MANY_CALLERS: usize = 10_000;
/// LiteLLM gets this much less load, since it could not keep up.
const LITELLM_DIVISOR: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The program `litellm`
    litellm: Option<PathBuf>,
    /// Each figure is the median of this many turns
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..=99))]
    rounds: u32,
}

#[derive(Clone, Copy)]
enum Front<'a> {
    Nginx,
    Weir { callers: usize },
    LiteLlm(&'a Path),
}

/// A fake engine behind a real sidecar.
struct Pod {
    sidecar: Server,
    _engine: Server,
}

/// A proxy under test, and the second gateway with which Weir's shares its callers' spending.
struct Running {
    proxy: Server,
    target: Target,
    _peer: Option<Server>,
}

pub async fn run(args: &Args) -> Result<()> {
    let core = divide_cores()?;
    let (instant, paced) = (Pod::start(1e12).await?, Pod::start(50.0).await?);
    let mut fronts = vec![Front::Nginx, Front::Weir { callers: 1 }, Front::Weir { callers: MANY_CALLERS }];
    fronts.extend(args.litellm.as_deref().map(Front::LiteLlm));
    let mut turns = vec![Vec::new(); fronts.len()];
    for round in 0..args.rounds as usize {
        // Each goes first in its turn, so that drift in the machine favours none.
        for index in (0..fronts.len()).map(|offset| (round + offset) % fronts.len()) {
            // It takes long to start, and no drift could change its place.
            if round < 3 || !matches!(fronts[index], Front::LiteLlm(_)) {
                turns[index].push(turn(fronts[index], &instant, &paced, core).await?);
            }
        }
    }
    println!(
        "| | nginx | Weir | Weir, 10,000 callers | LiteLLM | Weir ÷ nginx | 10,000 callers ÷ one |\n|{}",
        "---|".repeat(7)
    );
    for (figure, name) in ["CPU per request, µs", "CPU per token, µs", "Memory, MiB"].iter().enumerate() {
        let of: Vec<_> = turns.iter().map(|turns| median(turns.iter().map(|turn| turn[figure]))).collect();
        let litellm = of.get(3).map_or("not run".into(), |figure| format!("{figure:.0}"));
        println!(
            "| {name} | {:.1} | {:.1} | {:.1} | {litellm} | {:.2} | {:.2} |",
            of[0],
            of[1],
            of[2],
            of[1] / of[0],
            of[2] / of[1]
        );
    }
    Ok(())
}

async fn turn(front: Front<'_>, instant: &Pod, paced: &Pod, core: usize) -> Result<[f64; 3]> {
    const CONNECTIONS: usize = 16;
    const TOKENS: usize = 150;
    let divisor = if matches!(front, Front::LiteLlm(_)) { LITELLM_DIVISOR } else { 1 };
    let (each, streams) = (1500 / divisor / divisor.isqrt(), 256 / divisor);
    let micros = |time: Duration| time.as_secs_f64() * 1e6;

    let running = front.start(instant, core).await?;
    load::small_answers(running.target, CONNECTIONS, each / 2).await?;
    let before = running.proxy.cpu_time()?;
    load::small_answers(running.target, CONNECTIONS, each).await?;
    let per_request = micros(running.proxy.cpu_time()? - before) / (CONNECTIONS * each) as f64;
    let memory = running.proxy.resident_bytes()? / f64::from(1 << 20);
    drop(running);

    let running = front.start(paced, core).await?;
    load::streams(running.target, 1, 1, Duration::ZERO).await?;
    let before = running.proxy.cpu_time()?;
    load::streams(running.target, streams as u32, TOKENS, Duration::from_millis(600)).await?;
    Ok([per_request, micros(running.proxy.cpu_time()? - before) / (streams * TOKENS) as f64, memory])
}

impl Pod {
    async fn start(tokens_per_second: f64) -> Result<Self> {
        let engine = Server::engine(tokens_per_second).await?;
        let flags = format!("proxy --upstream http://{} --slots 4096 --gateway-token {TOKEN}", engine.address);
        Ok(Self { sidecar: Server::ours("weir-sidecar", &flags, tempfile::tempdir()?).await?, _engine: engine })
    }
}

impl Front<'_> {
    async fn start(self, pod: &Pod, core: usize) -> Result<Running> {
        let (proxy, keys, peer) = match self {
            Self::Nginx => (Server::proxy(Contender::Nginx, &pod.sidecar, core).await?, 1, None),
            Self::Weir { callers } => {
                let admins = [free_address()?, free_address()?];
                let file = services(pod, callers, admins);
                let peer = gateway(Command::new("env"), &file, admins[1]).await?;
                (gateway(on_core(core), &file, admins[0]).await?, callers, Some(peer))
            }
            Self::LiteLlm(program) => (litellm(program, pod, core).await?, 1, None),
        };
        Ok(Running { target: Target { address: proxy.address, keys }, proxy, _peer: peer })
    }
}

fn on_core(core: usize) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core.to_string()]);
    command
}

/// Each caller has all four limits, and reaches none.
fn services(pod: &Pod, callers: usize, admins: [SocketAddr; 2]) -> Value {
    let limits = json!({"requestsPerMinute": 1e8 as u64, "tokensPerMinute": 1e10 as u64, "concurrent": 10_000, "tokensPerMonth": 1e12 as u64});
    let caller = |number| {
        let digest: String = key_digest("", load::key(number).as_bytes()).map(|byte| format!("{byte:02x}")).concat();
        (
            format!("team-{number}"),
            json!({"keys": [{"name": "main", "sha256": digest}], "models": [MODEL], "limits": limits}),
        )
    };
    json!({
        MODEL: {"slots": 4096, "pods": [pod.sidecar.address], "token": TOKEN},
        "callers": (0..callers).map(caller).collect::<Map<_, _>>(),
        "gateways": {"addresses": admins, "token": TOKEN},
    })
}

async fn gateway(mut launcher: Command, services: &Value, admin: SocketAddr) -> Result<Server> {
    let (listen, files) = (free_address()?, tempfile::tempdir()?);
    let path = files.path().join("services.json");
    std::fs::write(&path, services.to_string())?;
    launcher.arg(std::env::current_exe()?.with_file_name("weir-gateway")).arg("--services-file").arg(path);
    launcher.args(format!("--listen {listen} --admin-listen {admin}").split(' '));
    Server::start(launcher, listen, files).await
}

/// With one key and no database, which is the least work that it can do.
async fn litellm(program: &Path, pod: &Pod, core: usize) -> Result<Server> {
    let (listen, files) = (free_address()?, tempfile::tempdir()?);
    let model =
        json!({"model": "openai/fake", "api_base": format!("http://{}/v1", pod.sidecar.address), "api_key": "none"});
    let configuration = json!({
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "general_settings": {"master_key": load::key(0)},
        "litellm_settings": {"telemetry": false},
    });
    let path = files.path().join("configuration.yaml");
    std::fs::write(&path, configuration.to_string())?;
    let mut command = on_core(core);
    command.arg(program).arg("--config").arg(path).args(["--host", "127.0.0.1", "--port", &listen.port().to_string()]);
    command.envs([
        ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
        ("LITELLM_LOG", "ERROR"),
        ("LITELLM_MODE", "PRODUCTION"),
        // It takes an engine that repeats one token for a broken one.
        ("REPEATED_STREAMING_CHUNK_LIMIT", "1000"),
        ("NO_PROXY", "*"),
    ]);
    command.stdout(std::process::Stdio::null());
    Server::start(command, listen, files).await
}
