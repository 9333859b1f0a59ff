//! `proxy`: admits requests to the engine's slots, meters the answers, and grades the pod.
//!
//! Each folder imports only those after it: `http`, `report`, `watch`, then `slots` and `engine`, then `config`.

pub mod config;
pub mod engine;
mod http;
mod report;
mod slots;
mod watch;

use std::sync::Arc;

use weir_protocol::usage::Line;
use weir_relay::http::lifecycle::Phase;
use weir_relay::http::listener;

use self::config::args::ProxyArgs;
use self::config::keys::KeyFolder;
use self::config::live::LiveSettings;
use self::config::settings_file::SettingsFile;
use self::http::admin;
use self::http::state::Proxy;
use self::watch::{adapters, drain, health, orders, scrape, stall};

pub async fn run(args: ProxyArgs) -> anyhow::Result<()> {
    let termination = weir_runtime::termination()?;
    weir_runtime::raise_open_file_limit()?;
    let proxy = configure(&args)?;
    let pod = proxy.pod.clone();
    let inference = weir_runtime::listen("inference", args.listen).await?;
    let admin = weir_runtime::listen("admin", args.admin_listen).await?;
    if let Some(path) = &args.control_socket {
        tokio::spawn(orders::serve(orders::bind(path)?, pod.clone()));
    }
    pod.sample.follow(args.resources_file, args.sampler);
    tokio::spawn(health::watch(pod.clone()));
    let counting = proxy.clone();
    tokio::spawn(scrape::watch(pod.clone(), args.engine, move |account, tokens| {
        let series = counting.metrics.requests.series(Some(&account.caller), account.kind);
        series.add_prompt(tokens.prompt);
        series.add_generated(tokens.generated);
        let line = Line { prompt_tokens: tokens.prompt, generated_tokens: tokens.generated, ..Line::default() };
        counting.pod.add_usage(account.payer.as_ref(), line);
    }));
    tokio::spawn(adapters::watch(pod.clone()));
    tokio::spawn(stall::watch(pod.clone()));
    tokio::spawn(weir_relay::http::admin::serve(admin, admin::router(proxy.clone())?));
    tokio::spawn(listener::serve(inference, proxy.clone(), proxy.connections.clone(), args.reader_timeout));

    termination.await;
    pod.lifecycle.advance(Phase::Closing);
    pod.lifecycle.reached(Phase::Drained).await;
    drain::await_collection(&pod).await;
    Ok(())
}

/// Makes a proxy that follows the settings file, or that has its flags' settings if there is no file.
fn configure(args: &ProxyArgs) -> anyhow::Result<Arc<Proxy>> {
    let key_folder = match &args.api_keys_dir {
        Some(folder) => KeyFolder::follow(folder.clone())?,
        None => KeyFolder::default(),
    };
    let Some(path) = &args.settings_file else {
        return Ok(Arc::new(Proxy::new(args, LiveSettings::from_flags(args, key_folder))?));
    };
    let (file, settings) = SettingsFile::open(path.clone(), key_folder)?;
    let proxy = Arc::new(Proxy::new(args, settings)?);
    let follower = proxy.clone();
    file.follow(move |settings| follower.apply(settings));
    Ok(proxy)
}
