//! What the process and cluster tests share.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A file of the repository.
pub fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

/// One of those that `scripts/common.sh` sets.
pub fn test_path(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set: run the tests with `make test`")).into()
}

pub fn test_model() -> PathBuf {
    test_path("WEIR_TEST_MODEL")
}

/// Looks again and again until what it sees passes, and returns that. Fails with the last thing seen.
pub async fn eventually<T: Debug>(limit: Duration, mut look: impl AsyncFnMut() -> T, passes: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + limit;
    loop {
        let seen = look().await;
        if passes(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "after {limit:?}, still {seen:#?}");
        sleep(limit / 400).await;
    }
}

/// The sum of a metric's series whose labels contain `labels`, or `None` if it has none.
pub fn metric(exposition: &str, name: &str, labels: &str) -> Option<f64> {
    let series = exposition.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    let matching = series.filter(|(rest, _)| (rest.is_empty() || rest.starts_with('{')) && rest.contains(labels));
    matching.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
}
