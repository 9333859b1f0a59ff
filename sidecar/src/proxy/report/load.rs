//! The load report, which the operator polls.

use weir_protocol::adapters::AdapterState;
use weir_protocol::report::{LoadReport, VERSION};
use weir_relay::http::lifecycle::Phase;

use super::grade::{Facts, grade};
use crate::proxy::watch::pod::Pod;

pub fn load_report(pod: &Pod) -> LoadReport {
    let settings = pod.settings();
    let load = pod.ledger.lock().load(pod.now());
    let resources = pod.sample.get();
    let adapters: Vec<_> =
        pod.adapters.iter().flat_map(|all| settings.adapters.iter().map(|it| all.report(it))).collect();
    let facts = Facts {
        failed_adapter: adapters.iter().find(|adapter| adapter.state == AdapterState::Failed),
        engine: pod.engine.state(),
        draining: pod.lifecycle.phase() != Phase::Serving,
        keys_missing: settings.keys.are_missing(),
        load: &load,
        resources: resources.as_ref(),
        kv_cache_usage: pod.engine.metrics.figures().kv_cache_usage,
    };
    LoadReport {
        version: VERSION,
        boot_id: pod.boot_id.clone(),
        verdict: grade(&facts, settings.thresholds),
        slots: load.usable_slots,
        running: load.running,
        queued: load.queued,
        flex: load.flex,
        is_paced: load.is_paced,
        peak_in_flight: load.peak_in_flight,
        tokens_per_second: load.tokens_per_second,
        totals: load.totals,
        statistics: pod.history.lock().statistics(&load),
        resources,
        settings: settings.id.clone(),
        adapters,
    }
}
