//! Settings that change while the proxy runs.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use weir_protocol::health::{Level, Reason, Verdict};
use weir_protocol::offer::KEY_ROUTE;
use weir_protocol::priority::Priority;
use weir_protocol::settings::{self, Keys, Settings, TokenTarget, key_digest};
use weir_protocol::token::token_digest;
use weir_testkit::engine::Faults;

use crate::harness::{PATIENCE, Pod, command, refusal, text};
use crate::support::{eventually, metric};

pub fn defaults() -> Settings {
    Settings {
        adapters: Vec::new(),
        max_queue: 256,
        max_wait_millis: 300_000,
        max_priority: Priority::High,
        warning_load_percent: 100,
        critical_load_percent: 700,
        stall_timeout_millis: 600_000,
        probe_callers: Vec::new(),
        keys: Keys::Open,
        service_uid: Some("own".into()),
        gateway_token_digest: None,
        token_target: None,
    }
}

fn listed(keys: &[&str]) -> Keys {
    let digests = keys.iter().map(|key| hex::encode(key_digest("pepper", key.as_bytes()))).collect();
    Keys::Listed { secret: "keys".into(), salt: "pepper".into(), digests }
}

/// A file that changes as one in a downward-API volume does: it is behind a link to a folder, and the link is swapped.
pub struct Volume(TempDir);

impl Volume {
    fn new(text: &str) -> Self {
        let volume = Self(tempfile::tempdir().unwrap());
        volume.write(text);
        std::os::unix::fs::symlink("..data/settings", volume.file()).unwrap();
        volume
    }

    pub fn file(&self) -> PathBuf {
        self.0.path().join("settings")
    }

    fn write(&self, text: &str) {
        let version = tempfile::tempdir_in(&self.0).unwrap().keep();
        fs::write(version.join("settings"), text).unwrap();
        let link = self.0.path().join("..data_tmp");
        std::os::unix::fs::symlink(version, &link).unwrap();
        fs::rename(link, self.0.path().join("..data")).unwrap();
    }

    fn remove(&self) {
        fs::remove_file(self.0.path().join("..data")).unwrap();
    }

    /// Writes settings, and waits until the pod says that they are in force.
    pub async fn change(&self, pod: &Pod, settings: Settings) {
        let text = serde_json::to_string(&settings).unwrap() + "\n";
        self.write(&text);
        pod.until(|report| report.settings == Some(settings::id(&text))).await;
    }
}

pub async fn start(flags: &str) -> (Pod, Volume) {
    let volume = Volume::new(&serde_json::to_string(&defaults()).unwrap());
    let pod = Pod::start("", &format!("--settings-file {} {flags}", volume.file().display())).await;
    (pod, volume)
}

/// Checks that the pod's first request, a stream, is still getting tokens.
async fn assert_first_stream_runs(pod: &Pod) {
    let tokens = async || pod.health().await["task_queue_status"]["running_tasks"]["1"]["tokens"].as_u64().unwrap();
    let before = tokens().await;
    eventually(PATIENCE, tokens, |&now| now > before).await;
}

#[tokio::test]
async fn limits_thresholds_and_the_stall_timeout_change_under_a_running_stream() {
    let (pod, volume) = start("--slots 1 --max-queue 0 --max-wait 1ms").await;
    let _stream = pod.hold_endless().await;
    let _waiting = [pod.hold_endless().await, pod.hold_endless().await];
    assert_eq!(pod.report().await.verdict.reason, Reason::HighLoad);

    volume.change(&pod, Settings { warning_load_percent: 300, ..defaults() }).await;
    assert_eq!(pod.report().await.verdict.reason, Reason::Serving);
    volume.change(&pod, Settings { critical_load_percent: 300, ..defaults() }).await;
    assert_eq!(pod.report().await.verdict.reason, Reason::Overloaded);

    volume.change(&pod, Settings { max_queue: 1, ..defaults() }).await;
    assert_eq!(refusal(pod.chat(json!({}))).await, (429, "queue_full".into()));
    volume.change(&pod, Settings { max_wait_millis: 100, ..defaults() }).await;
    assert_eq!(refusal(pod.chat(json!({}))).await, (503, "queue_timeout".into()));
    assert_eq!(pod.report().await.queued, 2, "those that were waiting stay");
    assert_first_stream_runs(&pod).await;

    pod.set_faults(Faults { frozen: true, ..Faults::default() }).await;
    volume.change(&pod, Settings { stall_timeout_millis: 500, ..defaults() }).await;
    pod.until(|report| report.verdict.reason == Reason::EngineStalled).await;
}

#[tokio::test]
async fn an_offer_without_the_gateways_token_waits_its_turn_as_any_request_does() {
    let (pod, volume) = start("--slots 1").await;
    let blocker = pod.hold_endless().await;
    let offer = |user: &str, token: &str| {
        let offer = json!({"waitedMillis": 9_000_000, "token": token});
        pod.chat(json!({"user": user, "max_tokens": 1})).header("Weir-Offer", offer.to_string())
    };
    // An offer that is not patient is refused by a full pod. Any other request waits its turn.
    let _first = pod.hold(pod.chat(json!({"user": "first", "max_tokens": 1}))).await;
    let _early = pod.hold(offer("early", "right")).await;
    volume.change(&pod, Settings { gateway_token_digest: Some(token_digest("right")), ..defaults() }).await;
    let _digest = pod.hold(offer("digest", &token_digest("right"))).await;
    assert!(offer("gateway", "right").send().await.unwrap().headers().contains_key("weir-refusal"));
    drop(blocker);
    pod.until(|report| report.in_flight() == 0).await;
    assert_eq!(pod.seen().await.users, ["first", "early", "digest"]);
}

#[tokio::test]
async fn an_offer_that_was_meant_for_another_service_reaches_no_engine() {
    let (pod, _volume) = start("--slots 1").await;
    for (uid, refusal) in [("other", Some(r#""unavailable""#)), ("own", None)] {
        let offer = pod.chat(json!({"user": uid})).header("Weir-Offer", json!({"serviceUid": uid}).to_string());
        let response = offer.send().await.unwrap();
        assert_eq!(response.headers().get("weir-refusal").map(|value| value.to_str().unwrap()), refusal);
    }
    assert_eq!(pod.seen().await.users, ["own"]);
}

#[tokio::test]
async fn a_lower_max_priority_applies_to_the_next_request() {
    let (pod, volume) = start("--slots 1").await;
    let blocker = pod.hold_endless().await;
    let ask = |user: &str, priority| pod.chat(json!({"user": user, "max_tokens": 1})).header("Weir-Priority", priority);
    let _normal = pod.hold(ask("normal", "normal")).await;
    let _high = pod.hold(ask("high", "high")).await;
    volume.change(&pod, Settings { max_priority: Priority::Normal, ..defaults() }).await;
    let _capped = pod.hold(ask("capped", "high")).await;
    drop(blocker);
    pod.until(|report| report.in_flight() == 0).await;
    assert_eq!(pod.seen().await.users, ["high", "normal", "capped"]);
}

#[tokio::test]
async fn a_probe_caller_added_later_has_its_own_label_and_stays_out_of_the_means() {
    let (pod, volume) = start("--slots 1").await;
    for number in 0..65 {
        let malformed = pod.sidecar.post("/v1/chat/completions").header("Weir-Caller", format!("team-{number}"));
        assert_eq!(refusal(malformed).await.0, 400);
    }
    volume.change(&pod, Settings { probe_callers: vec!["canary".into()], ..defaults() }).await;
    text(pod.chat(json!({"ai_service": "canary", "max_tokens": 2}))).await;
    let metrics = pod.metrics().await;
    assert_eq!(metric(&metrics, "weir_requests_total", r#"ai_service="other""#), Some(1.0));
    assert_eq!(metric(&metrics, "weir_generated_tokens_total", "canary"), Some(2.0));
    assert_eq!(pod.report().await.statistics.mean_output_tokens, None);
}

/// The statuses of a request with no key, one with the key `listed`, and one with the key `mounted`.
async fn statuses(pod: &Pod) -> [u16; 3] {
    let chat = || pod.chat(json!({"max_tokens": 1}));
    let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status().as_u16();
    [status(chat()).await, status(chat().bearer_auth("listed")).await, status(chat().bearer_auth("mounted")).await]
}

#[tokio::test]
async fn keys_go_from_open_to_listed_to_mounted_and_back_under_a_running_stream() {
    let secret = tempfile::tempdir().unwrap();
    fs::write(secret.path().join("key"), "mounted\n").unwrap();
    let (pod, volume) = start(&format!("--slots 2 --api-keys-dir {}", secret.path().display())).await;
    let _stream = pod.hold_endless().await;
    assert_eq!(statuses(&pod).await, [200, 200, 200]);
    for (keys, expected) in
        [(listed(&["another", "listed"]), [401, 200, 401]), (Keys::Mounted, [401, 401, 200]), (Keys::Open, [200; 3])]
    {
        volume.change(&pod, Settings { keys, ..defaults() }).await;
        assert_eq!(statuses(&pod).await, expected);
    }
    assert_first_stream_runs(&pod).await;
}

#[tokio::test]
async fn a_pod_that_needs_a_key_and_has_none_stays_ready_refuses_all_and_says_why() {
    let message = "The Secret that apiKeySecret names is missing or holds no key, so every request is refused. \
                   Create it in this namespace, or correct its name.";
    let assert_refuses_all = async |pod: &Pod| {
        assert_eq!(statuses(pod).await, [401; 3]);
        assert_eq!(pod.report().await.verdict, Verdict::new(Level::Critical, Reason::SecretNotFound, message));
        assert_eq!(pod.admin("/readyz").await.status(), 200);
    };
    let (no_folder, volume) = start("--slots 1").await;
    for keys in [listed(&[]), Keys::Mounted] {
        volume.change(&no_folder, Settings { keys, ..defaults() }).await;
        assert_refuses_all(&no_folder).await;
    }

    let secret = tempfile::tempdir().unwrap();
    let (pod, volume) = start(&format!("--slots 1 --api-keys-dir {}", secret.path().display())).await;
    assert_eq!(pod.report().await.verdict.reason, Reason::Serving);
    volume.change(&pod, Settings { keys: Keys::Mounted, ..defaults() }).await;
    assert_refuses_all(&pod).await;
    fs::write(secret.path().join("key"), "mounted").unwrap();
    pod.until(|report| report.verdict.reason == Reason::Serving).await;
    assert_eq!(statuses(&pod).await, [401, 401, 200]);
}

#[tokio::test]
async fn asking_whether_a_key_is_needed_is_not_counted_as_unauthorized() {
    let (pod, volume) = start("--slots 1").await;
    let unauthorized = async || metric(&pod.metrics().await, "weir_unauthorized_requests_total", "");
    assert_eq!(pod.sidecar.get(KEY_ROUTE).send().await.unwrap().status(), 200);
    volume.change(&pod, Settings { keys: listed(&["listed"]), ..defaults() }).await;
    assert_eq!(refusal(pod.sidecar.get(KEY_ROUTE)).await.0, 401);
    assert_eq!(pod.sidecar.get(KEY_ROUTE).bearer_auth("listed").send().await.unwrap().status(), 200);
    assert_eq!(unauthorized().await, Some(0.0));
    assert_eq!(refusal(pod.sidecar.get(KEY_ROUTE).bearer_auth("wrong")).await.0, 401);
    assert_eq!(unauthorized().await, Some(1.0));
}

/// Texts that hold no good settings. The last would open the pod, were it not too large.
fn broken_texts() -> [String; 4] {
    let too_large = serde_json::to_string(&defaults()).unwrap() + &" ".repeat(256 << 10);
    [String::new(), "{".into(), r#"{"keys": "open"}"#.into(), too_large]
}

#[tokio::test]
async fn a_broken_file_keeps_the_last_settings_and_is_warned_of_once() {
    let (pod, volume) = start("--slots 1").await;
    volume.change(&pod, Settings { keys: listed(&["listed"]), ..defaults() }).await;
    let in_force = pod.report().await.settings;
    let warnings = async || pod.sidecar.log().matches("keeping the last ones").count();

    volume.remove();
    eventually(PATIENCE, warnings, |&count| count == 1).await;
    for text in broken_texts() {
        volume.write(&text);
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert_eq!(pod.report().await.settings, in_force);
        assert_eq!(statuses(&pod).await, [401, 200, 401]);
    }
    assert_eq!(warnings().await, 1);

    volume.change(&pod, defaults()).await;
    volume.remove();
    eventually(PATIENCE, warnings, |&count| count == 2).await;
}

#[tokio::test]
async fn a_broken_file_at_the_start_is_fatal_and_without_a_file_no_settings_are_reported() {
    let assert_fatal = async |volume: Volume| {
        let file = volume.file().display().to_string();
        let flags = "--upstream http://127.0.0.1:1 --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --slots 1";
        let run = command("weir-sidecar", &format!("proxy {flags} --settings-file {file}")).output();
        let output = tokio::time::timeout(PATIENCE, run).await.unwrap().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && log.contains(&format!("cannot read the settings in {file}: ")), "{log}");
    };
    for text in broken_texts() {
        assert_fatal(Volume::new(&text)).await;
    }
    let missing = Volume::new("");
    missing.remove();
    assert_fatal(missing).await;

    assert_eq!(Pod::start("", "--slots 1").await.report().await.settings, None);
}

#[tokio::test]
async fn a_time_between_tokens_lowers_the_slots_until_it_is_taken_away() {
    let volume = Volume::new(&serde_json::to_string(&defaults()).unwrap());
    let flags = format!("--settings-file {} --slots 8", volume.file().display());
    let pod = Pod::start("--slots 8 --step 1ms --step-per-request 10ms", &flags).await;
    volume
        .change(&pod, Settings { token_target: TokenTarget::new(Duration::from_millis(35), 0.95), ..defaults() })
        .await;
    futures::future::join_all((0..8).map(|_| text(pod.chat(json!({"stream": true, "max_tokens": 40}))))).await;
    let report = pod.report().await;
    assert!(report.is_paced && (1..=3).contains(&report.slots), "{}", report.slots);
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(pod.hold_endless().await);
    }
    assert_eq!(pod.report().await.running, report.slots);

    volume.change(&pod, defaults()).await;
    pod.until(|report| report.running == 4 && !report.is_paced).await;
}
