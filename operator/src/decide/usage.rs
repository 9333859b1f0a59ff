//! Adds pods' time and sidecars' batches to a month's record. Adding anything a second time changes nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use weir_crds::{PodCursor, UsageLine, UsageRecordSpec};
use weir_protocol::usage::{Batch, BatchId, LineKey, MAX_LINES, OTHERS, UNMEASURED};

use crate::model::pod::Pod;

/// An operator that does not lead keeps a pod that has gone for this long, in case it comes to lead.
const GONE_POD_KEPT: SignedDuration = SignedDuration::from_mins(5);
/// A record keeps its cursor for longer, so that such an operator does not count it again.
const CURSOR_KEPT: SignedDuration = SignedDuration::from_mins(10);

/// One service's pods that are on a node, or were until lately, by uid.
#[derive(Default)]
pub struct HeldPods(pub BTreeMap<String, HeldPod>);

pub struct HeldPod {
    since: Timestamp,
    gone_at: Option<Timestamp>,
    gpus: u32,
    /// Of its whole replica, if it leads one.
    replica_pods: u32,
    replica_gpus: u32,
    /// False if its sidecar is too old to tell who has used it.
    is_measured: bool,
    pub is_deleted: bool,
    pub sidecar: Option<IpAddr>,
    pub service_uid: Option<String>,
    /// The questions in a row that its sidecar has not answered.
    pub unanswered: u32,
    /// Its last batch that this operator has stored.
    pub stored: Option<BatchId>,
}

impl HeldPods {
    /// Returns whether a sidecar has started or a pod has gone.
    pub fn observe(&mut self, pods: &[&Pod], time: Timestamp) -> bool {
        let mut has_news = false;
        let by_uid: BTreeMap<_, _> = pods.iter().map(|pod| (pod.uid.as_str(), pod)).collect();
        for (_, held) in self.0.iter_mut().filter(|(uid, _)| !by_uid.contains_key(uid.as_str())) {
            has_news |= held.gone_at.is_none();
            held.gone_at.get_or_insert(time);
            held.sidecar = None;
        }
        let mut workers = BTreeMap::<&str, u32>::new();
        for leader in pods.iter().filter_map(|pod| pod.leader_uid()) {
            *workers.entry(leader).or_default() += 1;
        }
        for pod in pods {
            let Some(since) = pod.scheduled_at else { continue };
            let held = self.0.entry(pod.uid.clone()).or_insert_with(|| HeldPod {
                since,
                gone_at: None,
                gpus: pod.gpus,
                replica_pods: 1,
                replica_gpus: pod.gpus,
                is_measured: pod.revision.takes_settings || pod.leader_uid().is_some(),
                is_deleted: false,
                sidecar: None,
                service_uid: None,
                unanswered: 0,
                stored: None,
            });
            // A worker has its leader's resources.
            held.replica_pods = held.replica_pods.max(1 + workers.get(pod.uid.as_str()).unwrap_or(&0));
            held.replica_gpus = held.gpus.saturating_mul(held.replica_pods);
            held.is_deleted = pod.is_deleted;
            held.service_uid.clone_from(&pod.service_uid);
            let sidecar = pod.sidecar.filter(|_| held.is_measured);
            has_news |= sidecar.is_some() && held.sidecar.is_none();
            held.sidecar = sidecar;
        }
        has_news
    }

    /// Once their time is stored.
    pub fn forget_gone(&mut self) {
        self.0.retain(|_, pod| pod.gone_at.is_none());
    }

    pub fn forget_long_gone(&mut self, time: Timestamp) {
        self.0.retain(|_, pod| pod.gone_at.is_none_or(|gone| time.duration_since(gone) < GONE_POD_KEPT));
    }

    /// Whether a sidecar may be waiting for its last collection.
    pub fn has_closing(&self) -> bool {
        self.0.values().any(|pod| pod.is_deleted && pod.sidecar.is_some())
    }

    /// Whether a pod that goes on running holds usage that could not be collected.
    pub fn has_silent(&self) -> bool {
        self.0.values().any(|pod| pod.unanswered > 0 && pod.sidecar.is_some() && !pod.is_deleted)
    }

    pub fn began_before(&self, time: Timestamp) -> bool {
        self.0.values().any(|pod| pod.since < time)
    }

    /// Adds what lies in the record's month. `time` is in whole seconds, as a cursor holds it.
    pub fn add_time(&self, record: &mut UsageRecordSpec, time: Timestamp) {
        let time = time.min(record.month.end());
        for (uid, pod) in self.0.iter().filter(|(_, pod)| pod.since < time) {
            let until = pod.gone_at.unwrap_or(time).min(time);
            let cursor = cursor(record, uid, pod);
            let seconds = until.duration_since(cursor.until.0).as_secs_f64();
            if seconds <= 0.0 {
                continue;
            }
            cursor.until = Time(until);
            let gpu_seconds = seconds * f64::from(pod.gpus);
            record.pod_seconds += seconds;
            record.gpu_seconds += gpu_seconds;
            if !pod.is_measured {
                let line = line(record, LineKey::parse(UNMEASURED));
                line.pod_seconds += seconds;
                line.gpu_seconds += gpu_seconds;
            }
        }
        record.pods.retain(|pod| self.0.contains_key(&pod.uid) || time.duration_since(pod.until.0) < CURSOR_KEPT);
    }

    pub fn add_batch(&self, record: &mut UsageRecordSpec, uid: &str, batch: &Batch) {
        let Some(pod) = self.0.get(uid) else { return };
        let cursor = cursor(record, uid, pod);
        if cursor.boot_id == batch.id.boot_id && cursor.batch >= batch.id.number {
            return;
        }
        cursor.boot_id.clone_from(&batch.id.boot_id);
        cursor.batch = batch.id.number;
        // The API server holds signed numbers, and long fractions would only take room.
        let count = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more).min(i64::MAX as u64);
        let time = |sum: &mut f64, more: f64| *sum = ((*sum + more) * 1e4).round() / 1e4;
        for (key, used) in &batch.lines {
            let line = line(record, LineKey::parse(key));
            count(&mut line.requests, used.requests);
            count(&mut line.prompt_tokens, used.prompt_tokens);
            count(&mut line.cached_tokens, used.cached_tokens);
            count(&mut line.generated_tokens, used.generated_tokens);
            time(&mut line.pod_seconds, used.seconds * f64::from(pod.replica_pods));
            time(&mut line.gpu_seconds, used.seconds * f64::from(pod.replica_gpus));
        }
    }
}

fn cursor<'a>(record: &'a mut UsageRecordSpec, uid: &str, pod: &HeldPod) -> &'a mut PodCursor {
    let place = record.pods.binary_search_by_key(&uid, |cursor| &cursor.uid).unwrap_or_else(|place| {
        let until = Time(pod.since.max(record.month.start()));
        record.pods.insert(place, PodCursor { uid: uid.into(), until, boot_id: String::new(), batch: 0 });
        place
    });
    &mut record.pods[place]
}

fn line<'a>(record: &'a mut UsageRecordSpec, key: LineKey<'_>) -> &'a mut UsageLine {
    let LineKey { caller, adapter, is_flex } = key;
    let is_plain = adapter.is_none() && !is_flex;
    let found = record.lines.binary_search_by_key(&key, |it| LineKey {
        caller: &it.caller,
        adapter: it.adapter.as_deref(),
        is_flex: it.flex,
    });
    let place = match found {
        Ok(place) => place,
        // Any other line takes the room of two.
        Err(_) if !is_plain && record.lines.len() >= MAX_LINES / 2 => return line(record, LineKey::parse(caller)),
        Err(_) if record.lines.len() >= MAX_LINES && !caller.starts_with('(') => {
            return line(record, LineKey::parse(OTHERS));
        }
        Err(place) => {
            let adapter = adapter.map(Into::into);
            record
                .lines
                .insert(place, UsageLine { caller: caller.into(), adapter, flex: is_flex, ..UsageLine::default() });
            place
        }
    };
    &mut record.lines[place]
}

#[cfg(test)]
mod tests {
    use weir_protocol::month::Month;
    use weir_protocol::usage::Line;

    use super::*;
    use crate::model::revision::Revision;

    fn february() -> Month {
        "2027-02".parse().unwrap()
    }

    /// Seconds from the start of February.
    fn at(seconds: i64) -> Timestamp {
        february().start() + SignedDuration::from_secs(seconds)
    }

    fn pod(uid: &str, since: i64, gpus: u32, takes_settings: bool) -> Pod {
        let revision = Revision { takes_settings, ..Revision::default() };
        Pod { uid: uid.into(), scheduled_at: Some(at(since)), gpus, revision, ..Pod::default() }
    }

    fn batch(boot_id: &str, number: u32, callers: impl IntoIterator<Item = String>) -> Batch {
        let line = Line { requests: 1, seconds: 10.0, ..Line::default() };
        let lines = callers.into_iter().map(|caller| (caller.into(), line)).collect();
        Batch { id: BatchId { boot_id: boot_id.into(), number }, month: february(), lines }
    }

    #[test]
    fn a_pods_time_is_split_at_midnight_and_counted_once_by_two_operators() {
        let mut records = [-1, 0].map(|months| UsageRecordSpec::new(february().plus(months), "team/chat".into()));
        let (new, old) = (pod("new", -100, 4, true), pod("old", 20, 1, false));
        let mut operators = [HeldPods::default(), HeldPods::default()];
        for (time, pods, leader) in
            [(-50, vec![&new], 0), (30, vec![&new, &old], 0), (70, vec![&old], 0), (90, vec![], 1)]
        {
            for operator in &mut operators {
                operator.observe(&pods, at(time));
                operator.forget_long_gone(at(time));
            }
            records.iter_mut().for_each(|record| operators[leader].add_time(record, at(time)));
            operators[leader].forget_gone();
        }
        let held = records.each_ref().map(|record| (record.pod_seconds, record.gpu_seconds));
        assert_eq!(held, [(100.0, 400.0), (140.0, 350.0)]);
        let [_, record] = &mut records;
        assert_eq!((&*record.lines[0].caller, record.lines[0].gpu_seconds), (UNMEASURED, 70.0));
        assert_eq!(record.idle().gpu_seconds, 280.0);
        operators[1].add_time(record, at(700));
        assert!(record.pods.is_empty());
    }

    #[test]
    fn a_batch_counts_once_however_often_and_late_it_comes_and_a_restarted_sidecar_counts_anew() {
        let mut pods = HeldPods::default();
        pods.observe(&[&pod("a", 0, 2, true)], at(0));
        let mut record = UsageRecordSpec::new(february(), "team/chat".into());
        for (boot_id, number) in [("first", 1), ("first", 1), ("first", 2), ("first", 1), ("second", 1)] {
            pods.add_batch(&mut record, "a", &batch(boot_id, number, ["team".into()]));
        }
        pods.add_time(&mut record, at(100));
        let line = &record.lines[0];
        assert_eq!((line.requests, line.pod_seconds, line.gpu_seconds), (3, 30.0, 60.0));
        assert_eq!(record.idle().gpu_seconds, 140.0);
    }

    #[test]
    fn each_adapter_and_tier_has_a_line_beside_its_callers_own() {
        let mut pods = HeldPods::default();
        pods.observe(&[&pod("a", 0, 1, true)], at(0));
        let mut record = UsageRecordSpec::new(february(), "team/chat".into());
        for number in [1, 2] {
            pods.add_batch(&mut record, "a", &batch("boot", number, ["a-b", "a/legal", "a:flex", "a"].map(Into::into)));
        }
        let lines: Vec<_> =
            record.lines.iter().map(|it| (&*it.caller, it.adapter.as_deref(), it.flex, it.requests)).collect();
        assert_eq!(
            lines,
            [("a", None, false, 2), ("a", None, true, 2), ("a", Some("legal"), false, 2), ("a-b", None, false, 2)]
        );
    }

    #[test]
    fn callers_past_the_limit_are_added_up_and_the_largest_record_fits_in_the_api_server() {
        let mut pods = HeldPods::default();
        pods.observe(&[&pod("a", 0, 1, true)], at(0));
        let mut record = UsageRecordSpec::new(february(), "team/chat".into());
        pods.add_batch(&mut record, "a", &batch("boot", 1, (0..MAX_LINES + 7).map(|number| format!("{number:063}"))));
        assert_eq!(line(&mut record, LineKey::parse(OTHERS)).requests, 7);
        for line in &mut record.lines {
            (line.requests, line.prompt_tokens, line.cached_tokens, line.generated_tokens) =
                (1 << 30, 1 << 40, 1 << 40, 1 << 40);
            (line.pod_seconds, line.gpu_seconds) = (12_345_678.123_4, 12_345_678.123_4);
        }
        assert!(serde_json::to_vec(&record).unwrap().len() < 1300 << 10);
    }
}
