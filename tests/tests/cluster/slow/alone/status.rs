//! How soon status is written.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;

#[tokio::test]
async fn a_change_of_level_reaches_status_within_three_seconds() {
    let namespace = Namespace::alone("level").await;
    let history = namespace.watch();
    namespace.apply(&fake("chat", json!({}))).await;
    namespace.until_serving("chat", 1).await;
    namespace.load("chat", "--clients 1 --duration 0s --tokens 1").await.unwrap();

    // The clock starts before kubectl does, and the first burst is over between two polls.
    for (clients, level) in [(2, "Warning"), (7, "Critical")] {
        let began = Instant::now();
        namespace.load("chat", &format!("--clients {clients} --duration 0s --tokens 10")).await.unwrap();
        let ended = Instant::now();
        let rose = history.first(began, |status| status["health"] == level).await;
        let fell = history.first(rose, |status| status["health"] == "OK").await;
        println!("{level} after {:?}, and OK {:?} after the load", rose - began, fell - ended);
        assert!(rose - began < Duration::from_secs(3));
        assert!(fell - began > Duration::from_secs(5) && fell - ended < Duration::from_secs(5 + 3));
    }
}
