//! The table of requests in flight, and the only authority on slots. Time is passed in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use weir_protocol::health::CALM_PERIOD;
use weir_protocol::peak::RecentPeak;
use weir_protocol::report::Totals;

use super::priority::Priority;
use super::window::TokenWindow;

pub type TaskId = u64;

#[derive(Default)]
pub struct Arrival {
    pub caller: Arc<str>,
    pub priority: Priority,
    pub streamed: bool,
    pub body_bytes: u32,
}

pub struct Task {
    pub arrival: Arrival,
    pub arrived: Duration,
    /// When it got a slot.
    pub started: Option<Duration>,
    pub tokens: u64,
    /// False while its client is slow to read.
    pub awaiting_engine: bool,
}

/// `Waker` is what tells a waiting request that it has a slot.
pub struct Ledger<Waker> {
    slots: u32,
    max_queue: u32,
    tasks: BTreeMap<TaskId, Task>,
    /// In the order of service.
    waiting: BTreeMap<(Duration, TaskId), Waker>,
    next_id: TaskId,
    totals: Totals,
    /// The time up to which `totals` counts the use of slots.
    counted_until: Duration,
    /// Time with every slot taken that no token has yet followed. If the engine is stuck, it says nothing of capacity.
    unproven_full_micros: u64,
    /// From a verdict of a stall to the next progress.
    stuck: bool,
    /// Tokens that were counted and that the engine's `usage` then denied.
    overcounted: u64,
    /// The longest prompt whose client has left since the last progress. The engine may still be reading it.
    abandoned_bytes: u32,
    peak: RecentPeak,
    generated: TokenWindow,
    prompts: TokenWindow,
    last_progress: Duration,
    last_arrival: Duration,
    last_refusal: Option<Duration>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Running(TaskId),
    Waiting(TaskId),
    QueueFull,
}

#[derive(Debug, Default)]
pub struct Load {
    pub slots: u32,
    pub running: u32,
    pub queued: u32,
    pub peak_in_flight: u32,
    pub refusing: bool,
    pub tokens_per_second: f64,
    pub prompt_tokens_per_second: f64,
    pub totals: Totals,
}

impl<Waker> Ledger<Waker> {
    pub fn new(slots: u32, max_queue: u32) -> Self {
        Self {
            slots,
            max_queue,
            tasks: BTreeMap::new(),
            waiting: BTreeMap::new(),
            next_id: 1,
            totals: Totals::default(),
            counted_until: Duration::ZERO,
            peak: RecentPeak::default(),
            unproven_full_micros: 0,
            stuck: false,
            overcounted: 0,
            abandoned_bytes: 0,
            generated: TokenWindow::default(),
            prompts: TokenWindow::default(),
            last_progress: Duration::ZERO,
            last_arrival: Duration::ZERO,
            last_refusal: None,
        }
    }

    /// `waker` is called only if the request has to wait.
    pub fn arrive(&mut self, now: Duration, arrival: Arrival, waker: impl FnOnce() -> Waker) -> Admission {
        self.last_arrival = now;
        let waits = self.is_full();
        if waits && self.queued() >= self.max_queue {
            self.refuse(now);
            return Admission::QueueFull;
        }
        self.count_slot_time(now);
        let id = self.next_id;
        self.next_id += 1;
        let place = (arrival.priority.queue_time(now), id);
        self.tasks.insert(
            id,
            Task { arrival, arrived: now, started: (!waits).then_some(now), tokens: 0, awaiting_engine: !waits },
        );
        self.peak.set(now, self.in_flight());
        if waits {
            self.waiting.insert(place, waker());
            Admission::Waiting(id)
        } else {
            Admission::Running(id)
        }
    }

    /// Removes a request, whether it runs or waits. Returns the waker of the one that takes its slot.
    pub fn leave(&mut self, now: Duration, id: TaskId) -> Option<Waker> {
        self.count_slot_time(now);
        let task = self.tasks.remove(&id)?;
        self.peak.set(now, self.in_flight());
        self.totals.answered += u64::from(task.tokens > 0);
        if self.waiting.remove(&(task.arrival.priority.queue_time(task.arrived), id)).is_some() {
            return None;
        }
        if task.tokens == 0 {
            self.abandoned_bytes = self.abandoned_bytes.max(task.arrival.body_bytes);
        }
        let ((_, next), waker) = self.waiting.pop_first()?;
        self.tasks.entry(next).and_modify(|task| (task.started, task.awaiting_engine) = (Some(now), true));
        Some(waker)
    }

    /// Counts a request that was turned away for lack of room. It is demand all the same.
    pub fn refuse(&mut self, now: Duration) {
        self.totals.refused += 1;
        self.last_refusal = Some(now);
    }

    /// Drops the waiting requests' wakers, so that their clients can try another pod.
    pub fn give_up_on_engine(&mut self, now: Duration) {
        self.count_slot_time(now);
        (self.unproven_full_micros, self.stuck) = (0, true);
        self.waiting.clear();
        self.tasks.retain(|_, task| task.started.is_some());
        self.peak.set(now, self.in_flight());
    }

    pub fn add_generated(&mut self, now: Duration, id: TaskId, tokens: u64) {
        self.tasks.entry(id).and_modify(|task| task.tokens += tokens);
        self.generated.add(now, tokens);
        self.note_progress(now);
        let repaid = self.overcounted.min(tokens);
        self.overcounted -= repaid;
        self.totals.generated_tokens += tokens - repaid;
        self.totals.full_micros += std::mem::take(&mut self.unproven_full_micros);
        if self.is_full() {
            self.totals.full_tokens += tokens;
        }
    }

    /// A total cannot fall, so the next tokens go uncounted in their place.
    pub fn take_back_generated(&mut self, tokens: u64) {
        self.overcounted += tokens;
    }

    pub fn add_prompt(&mut self, now: Duration, tokens: u64) {
        self.prompts.add(now, tokens);
        self.totals.prompt_tokens += tokens;
    }

    pub fn note_progress(&mut self, now: Duration) {
        self.count_slot_time(now);
        (self.last_progress, self.stuck, self.abandoned_bytes) = (now, false, 0);
    }

    pub fn abandoned_bytes(&self) -> u32 {
        self.abandoned_bytes
    }

    pub fn last_progress(&self) -> Duration {
        self.last_progress
    }

    pub fn set_awaiting_engine(&mut self, id: TaskId, awaiting: bool) {
        self.tasks.entry(id).and_modify(|task| task.awaiting_engine = awaiting);
    }

    pub fn add_first_token(&mut self, since_arrival: Duration) {
        self.totals.first_tokens += 1;
        self.totals.first_token_micros += since_arrival.as_micros() as u64;
    }

    pub fn load(&self, now: Duration) -> Load {
        Load {
            slots: self.slots,
            running: self.running(),
            queued: self.queued(),
            peak_in_flight: self.peak.within(now, CALM_PERIOD),
            refusing: self.last_refusal.is_some_and(|refused| now < refused + CALM_PERIOD),
            tokens_per_second: self.generated.per_second(now),
            prompt_tokens_per_second: self.prompts.per_second(now),
            totals: Totals { slot_micros: self.slot_micros_at(now), ..self.totals },
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = (TaskId, &Task)> {
        self.tasks.iter().map(|(&id, task)| (id, task))
    }

    pub fn last_arrival(&self) -> Duration {
        self.last_arrival
    }

    pub fn in_flight(&self) -> u32 {
        self.tasks.len() as u32
    }

    fn queued(&self) -> u32 {
        self.waiting.len() as u32
    }

    fn running(&self) -> u32 {
        self.in_flight() - self.queued()
    }

    fn is_full(&self) -> bool {
        self.running() >= self.slots
    }

    fn slot_micros_at(&self, now: Duration) -> u64 {
        self.totals.slot_micros + self.uncounted_micros(now) * u64::from(self.running())
    }

    fn uncounted_micros(&self, now: Duration) -> u64 {
        now.as_micros().saturating_sub(self.counted_until.as_micros()) as u64
    }

    fn count_slot_time(&mut self, now: Duration) {
        self.totals.slot_micros = self.slot_micros_at(now);
        self.unproven_full_micros += self.uncounted_micros(now) * u64::from(self.is_full() && !self.stuck);
        self.counted_until = now;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn requests_run_then_wait_in_order_then_are_refused() {
        let mut ledger = Ledger::new(1, 2);
        let admissions = ["a", "b", "c", "d"].map(|name| ledger.arrive(at(0), Arrival::default(), || name));
        assert_eq!(
            admissions,
            [Admission::Running(1), Admission::Waiting(2), Admission::Waiting(3), Admission::QueueFull]
        );
        assert_eq!([1, 2, 3].map(|id| ledger.leave(at(1), id)), [Some("b"), Some("c"), None]);
        assert_eq!([4, 5].map(|time| ledger.load(at(time)).refusing), [true, false]);
        assert_eq!([5, 6].map(|time| ledger.load(at(time)).peak_in_flight), [3, 0]);
    }

    #[test]
    fn slot_time_and_tokens_are_split_by_whether_the_pod_was_full() {
        let mut ledger = Ledger::new(2, 0);
        ledger.arrive(at(1), Arrival::default(), || ());
        ledger.add_generated(at(2), 1, 10);
        ledger.arrive(at(3), Arrival::default(), || ());
        ledger.add_generated(at(4), 1, 7);
        ledger.leave(at(6), 1);
        ledger.add_generated(at(7), 2, 1);
        let expected = Totals {
            answered: 1,
            generated_tokens: 18,
            slot_micros: 12_000_000,
            full_micros: 3_000_000,
            full_tokens: 7,
            ..Totals::default()
        };
        assert_eq!(ledger.load(at(10)).totals, expected);
    }

    #[test]
    fn a_higher_priority_overtakes_only_those_that_came_shortly_before() {
        let mut ledger = Ledger::new(1, 9);
        let arrivals =
            [(0, Priority::Low), (0, Priority::Low), (1, Priority::Normal), (20, Priority::High), (61, Priority::High)];
        for (id, (time, priority)) in (1..).zip(arrivals) {
            ledger.arrive(at(time), Arrival { priority, ..Arrival::default() }, || id);
        }
        assert_eq!(std::iter::successors(Some(1), |&id| ledger.leave(at(99), id)).collect::<Vec<_>>(), [1, 4, 3, 2, 5]);
    }

    #[test]
    fn a_stall_empties_the_queue_and_does_not_lower_the_measured_capacity() {
        let mut ledger = Ledger::new(1, 9);
        ledger.arrive(at(0), Arrival::default(), || ());
        ledger.arrive(at(0), Arrival::default(), || ());
        ledger.add_generated(at(1), 1, 50);
        ledger.give_up_on_engine(at(61));
        assert_eq!((ledger.leave(at(61), 2), ledger.in_flight()), (None, 1));
        ledger.add_generated(at(90), 1, 1);
        ledger.add_generated(at(91), 1, 49);
        let Totals { full_tokens, full_micros, .. } = ledger.load(at(91)).totals;
        assert_eq!((full_tokens, full_micros), (100, 2_000_000));
    }

    #[test]
    fn an_overcount_is_taken_from_the_next_tokens() {
        let mut ledger = Ledger::<()>::new(1, 0);
        ledger.add_generated(at(0), 1, 5);
        ledger.take_back_generated(2);
        ledger.add_generated(at(0), 2, 1);
        ledger.add_generated(at(0), 2, 3);
        assert_eq!(ledger.load(at(0)).totals.generated_tokens, 7);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_slot_is_lost_or_granted_twice(
            slots in 1..4_u32,
            steps in prop::collection::vec(any::<(Option<prop::sample::Index>, u8)>(), 0..200),
        ) {
            let mut ledger = Ledger::new(slots, 3);
            let (mut present, mut granted) = (Vec::new(), Vec::new());
            for (time, (step, dice)) in (0..).zip(steps) {
                match step {
                    _ if dice > 250 => {
                        ledger.give_up_on_engine(at(time));
                        for id in present.extract_if(.., |id| !granted.contains(id)) {
                            prop_assert_eq!(ledger.leave(at(time), id), None);
                        }
                    }
                    Some(index) if !present.is_empty() => {
                        let id = present.swap_remove(index.index(present.len()));
                        granted.retain(|&other| other != id);
                        granted.extend(ledger.leave(at(time), id));
                    }
                    _ => {
                        let id = ledger.next_id;
                        let priority = [Priority::Low, Priority::Normal, Priority::High][usize::from(dice % 3)];
                        match ledger.arrive(at(time), Arrival { priority, ..Arrival::default() }, || id) {
                            Admission::Running(id) => {
                                present.push(id);
                                granted.push(id);
                            }
                            Admission::Waiting(id) => present.push(id),
                            Admission::QueueFull => prop_assert_eq!(present.len(), slots as usize + 3),
                        }
                    }
                }
                prop_assert_eq!(granted.len(), present.len().min(slots as usize));
                prop_assert!(granted.iter().all(|id| present.contains(id)));
                prop_assert_eq!(ledger.running() as usize, granted.len());
            }
        }
    }
}
