//! Keys, limits and shares, at two gateways.

use std::time::{Duration, SystemTime};

use serde_json::json;
use tokio::time::sleep;
use weir_protocol::settings::key_digest;

use crate::harness::callers::{Platform, plugin, tally};
use crate::harness::commands::{PATIENCE, testkit};
use crate::harness::disruption::signal_api_server;
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

const KEY_CHANGE_LIMIT: Duration = Duration::from_secs(2);

async fn statuses(urls: &[String; 2], key: &str) -> [u16; 2] {
    let status = async |url| {
        testkit(&["send", "--key", key, &format!("{url}/chat/completions"), "{}"]).await.unwrap()[..3].parse().unwrap()
    };
    tokio::join!(status(&urls[0]), status(&urls[1])).into()
}

/// Returns the Caller's own key.
async fn start(platform: &Platform<'_>, slots: u32, caller: &str, spec: serde_json::Value) -> String {
    platform
        .0
        .apply(&fake("chat", json!({"access": "Callers", "engine": {"slots": slots}, "queue": {"maxLength": 32}})))
        .await;
    let key = platform.add_caller(caller, spec).await;
    platform.0.until_serving("chat", 1).await;
    key
}

#[tokio::test]
async fn keys_change_within_two_seconds_and_work_while_the_operator_and_the_api_server_are_down() {
    let namespace = Namespace::alone("caller-keys").await;
    let platform = Platform(&namespace);
    let first = start(&platform, 2, "team", json!({})).await;
    let urls = platform.urls("chat").await;
    let expired = json!({"name": "old", "sha256": hex::encode(key_digest("", b"old")), "expires": humantime::format_rfc3339_seconds(SystemTime::now()).to_string()});
    platform.apply("Caller", "late", json!({"models": ["*"], "keys": [expired]})).await;
    platform.until_reason("caller/late", "NoKey").await;
    assert_eq!(namespace.codes_for_key("chat", "old").await, [Some(401); 2]);
    for url in [namespace.gateway_url("chat"), namespace.url("chat")] {
        assert!(testkit(&["send", &format!("{url}/chat/completions"), "{}"]).await.unwrap().starts_with("401"));
    }

    namespace.kubectl("-n weir-system scale deployment weir-operator --replicas 0").await;
    let second = plugin("key create team --name second").await.trim_end().to_owned();
    sleep(KEY_CHANGE_LIMIT / 2).await;
    assert_eq!([statuses(&urls, &second).await, statuses(&urls, &first).await], [[200; 2]; 2]);
    plugin("key revoke team second").await;
    sleep(KEY_CHANGE_LIMIT / 2).await;
    assert_eq!(statuses(&urls, &second).await, [401; 2]);

    // `kubectl exec` has its connection before the API server stops, and prints once that has gone on.
    let flags = format!("--key {first} --clients 2 --tokens 10 --duration 30s");
    let outage = async {
        sleep(Duration::from_secs(3)).await;
        signal_api_server("STOP").await;
        sleep(Duration::from_secs(25)).await;
        signal_api_server("CONT").await;
    };
    let (during, ()) = tokio::join!(tally(&urls, &flags), outage);
    namespace.kubectl("-n weir-system scale deployment weir-operator --replicas 2").await;
    namespace.settle("operator").await;
    assert!(during.refused == 0 && during.longest_wait < Duration::from_secs(5), "{during:?}");
    assert_eq!(statuses(&urls, &second).await, [401; 2]);
    namespace.kubectl("-n weir-system delete caller team").await;
    eventually(PATIENCE, async || statuses(&urls, &first).await, |statuses| *statuses == [401; 2]).await;
}

/// The limit needs five minutes, so the shares are tried meanwhile, on another service.
#[tokio::test]
async fn limits_and_shares_hold_however_the_load_falls_on_the_gateways() {
    let namespace = Namespace::alone("shares").await;
    let platform = Platform(&namespace);
    let flood = start(&platform, 4, "flood", json!({"maxPriority": "high"})).await;
    namespace.apply(&fake("limited", json!({"access": "Callers", "engine": {"slots": 16}}))).await;
    let quiet = platform.add_caller("quiet", json!({})).await;
    let large = platform.add_caller("large", json!({"share": 3})).await;
    let limit = json!({"limits": {"requestsPerMinute": 600}});
    let limited = [platform.add_caller("even", limit.clone()).await, platform.add_caller("uneven", limit).await];
    namespace.until_serving("limited", 1).await;
    let (urls, [one, other]) = (platform.urls("chat").await, platform.urls("limited").await);

    let sharing = async {
        let floods = format!("--key {flood} --clients 80 --priority high --tokens 100 --duration 60s");
        let quietly = async {
            sleep(Duration::from_secs(5)).await;
            let mut tallies = Vec::new();
            for url in urls.chunks(1) {
                tallies.push(tally(url, &format!("--key {quiet} --clients 1 --tokens 10 --duration 25s")).await);
            }
            tallies
        };
        let (flooded, quiet) = tokio::join!(tally(&urls, &floods), quietly);
        println!("The flood: {flooded:?}. The quiet caller: {quiet:?}");
        // A request of the flood holds its slot for a second.
        assert!(
            flooded.refused > 0
                && quiet.iter().all(|it| it.refused == 0 && it.longest_wait < Duration::from_millis(1200))
        );

        for (of_large, of_flood) in [(&urls[..], &urls[..]), urls.split_at(1)] {
            let flags = |key, tokens| format!("--key {key} --clients 80 --tokens {tokens} --duration 60s");
            let (for_large, for_flood) = (flags(&large, 20), flags(&flood, 50));
            let (large, flood) = tokio::join!(tally(of_large, &for_large), tally(of_flood, &for_flood));
            let ratio = large.tokens_in_time as f64 / flood.tokens_in_time as f64;
            println!("Shares of 3 and 1 at {} gateways each got {ratio:.2} to 1.", of_large.len());
            assert!((2.7..3.3).contains(&ratio));
        }
    };
    let admitted = async |urls: &[String], key: &str| {
        tally(urls, &format!("--key {key} --clients 5 --tokens 1 --duration 5m")).await.answered
    };
    let (even, uneven) = ([one.clone(), other.clone()], [one.clone(), one.clone(), one.clone(), one, other]);
    let ((), even, uneven) = tokio::join!(sharing, admitted(&even, &limited[0]), admitted(&uneven, &limited[1]));
    println!("A limit of 600 a minute admitted {even} and {uneven} in five minutes.");
    assert!([even, uneven].iter().all(|count| (2700..=3300).contains(count)));
}
