//! Whatever an engine's metrics hold, Weir's own are well formed, finite and not negative.

use prometheus::TextEncoder;
use weir_sidecar::proxy::config::args::EngineKind;
use weir_sidecar::proxy::engine::translate::translate;

pub fn check(text: &[u8]) -> bool {
    let translation = translate(&String::from_utf8_lossy(text), EngineKind::Custom);
    assert!(translation.figures.kv_cache_usage.is_none_or(|usage| (0.0..=1.0).contains(&usage)));
    assert!(translation.progress.is_none_or(f64::is_finite));
    let published = TextEncoder::new().encode_to_string(&translation.families).unwrap();
    let mut all_series = Vec::new();
    for line in published.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let value: f64 = value.parse().unwrap();
        assert!(series.starts_with("weir_engine_") && value.is_finite() && value.is_sign_positive(), "{line}");
        assert!(!all_series.contains(&series), "{series} is published twice");
        all_series.push(series);
    }
    all_series.len() > 1
}
