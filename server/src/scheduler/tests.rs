use std::sync::Arc;
use std::time::Instant;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::model::{Model, next_token};
use super::*;
use crate::backend::MAX_BATCH;
use crate::cache::Layout;
use crate::job::{Tally, Update};
use crate::output::Output;
use crate::sampling::Sampler;
use crate::sampling::settings::Sampling;
use crate::vocabulary::Token;

const ROOMY: Layout =
    Layout { lanes: 8, cells: 4096, cell_bytes: 1, resting_cells: 4096, host_bytes: 4096, rewinds: true };
const PLAIN: Settings = Settings { slots: 4, prefill_chunk: 64, drafts: false };

struct Client {
    updates: UnboundedReceiver<(usize, Update)>,
    expected: String,
}

impl Client {
    /// Its answer must be the one that the model gives with no scheduler.
    fn tally(mut self) -> Tally {
        let mut text = String::new();
        loop {
            match self.updates.try_recv().unwrap().1 {
                Update::Output(piece, _) => text += &piece,
                Update::Finished(_, tally) => {
                    assert_eq!(text, self.expected);
                    return tally;
                }
                Update::Failed(error) => panic!("{error:?}"),
            }
        }
    }
}

impl Answers<'_, Model> {
    fn ask(&mut self, prompt: &str, max_tokens: u32) -> Client {
        let prompt: Vec<_> = prompt.bytes().map(Token::from).collect();
        let mut text = prompt.clone();
        (0..max_tokens).for_each(|_| text.push(next_token(&text)));
        let expected = text[prompt.len()..].iter().map(|&token| token as u8 as char).collect();
        let (updates, receiver) = unbounded_channel();
        let sampler = Sampler::new(Arc::new(Sampling::default()), 0, Default::default());
        let output = Output::new(Arc::default());
        let job =
            Job { choice: 0, prompt, max_tokens, uses_cache: true, sampler, output, arrived: Instant::now(), updates };
        self.waiting.push_back((job, Ticket::new(&self.metrics.waiting)));
        Client { updates: receiver, expected }
    }

    fn steps(&mut self, count: usize) {
        (0..count).for_each(|_| self.step().unwrap());
    }

    fn finish(&mut self) {
        for _ in 0..10_000 {
            if self.is_empty() {
                let gauges =
                    [&self.metrics.running, &self.metrics.waiting, &self.metrics.swapped].map(|gauge| gauge.get());
                return assert_eq!((gauges, self.cache.room()), ([0; 3], self.cache.layout.cells));
            }
            self.step().unwrap();
        }
        panic!("it never ends");
    }

    fn answer(&mut self, prompt: &str, max_tokens: u32) -> Tally {
        let client = self.ask(prompt, max_tokens);
        self.finish();
        client.tally()
    }

    fn batch_sizes(&self) -> Vec<usize> {
        self.cache.backend.batches.iter().map(Vec::len).collect()
    }
}

fn with(layout: Layout, settings: Settings, test: impl FnOnce(&mut Answers<'_, Model>)) {
    let (vocabulary, metrics) = (Vocabulary::ascii(), Metrics::new().unwrap());
    test(&mut Answers::new(Cache::new(Model::new(layout), layout), settings, &vocabulary, &metrics));
}

#[test]
fn a_waiting_request_joins_as_soon_as_a_slot_frees() {
    with(ROOMY, Settings { slots: 2, ..PLAIN }, |answers| {
        let clients = [("a", 6), ("x", 3), ("p", 4)].map(|(prompt, tokens)| answers.ask(prompt, tokens));
        answers.finish();
        assert_eq!(answers.batch_sizes(), [2, 2, 2, 2, 2, 2, 1]);
        assert_eq!(clients.map(|client| client.tally().completion_tokens), [6, 3, 4]);
    });
}

#[test]
fn a_long_prompt_is_read_in_small_pieces_while_answers_go_on_and_in_large_ones_after() {
    with(ROOMY, PLAIN, |answers| {
        let _streaming = answers.ask("a", 4);
        answers.steps(1);
        let _long = answers.ask(&"b".repeat(1000), 1);
        answers.finish();
        assert_eq!(answers.batch_sizes(), [1, 64, 64, 64, MAX_BATCH, 1000 - 3 * 63 - MAX_BATCH]);
    });
}

#[test]
fn a_client_that_leaves_frees_its_slot_within_a_step_and_one_that_left_never_starts() {
    with(ROOMY, Settings { slots: 1, ..PLAIN }, |answers| {
        let clients = [answers.ask("a", 9), answers.ask("b", 9)];
        answers.steps(3);
        drop(clients);
        answers.steps(1);
        assert!(answers.is_empty());
        assert_eq!(answers.batch_sizes(), [1, 1, 1]);
    });
}

#[test]
fn requests_that_arrive_together_read_their_common_prefix_once_and_hold_it_once() {
    with(Layout { cells: 800, ..ROOMY }, PLAIN, |answers| {
        let clients = ["a", "b", "c", "d"].map(|question| answers.ask(&("s".repeat(600) + question), 5));
        answers.steps(3);
        assert_eq!(answers.running.len(), 4);
        answers.finish();
        assert_eq!(clients.map(|client| client.tally().cached_tokens), [0, 600, 600, 600]);
        assert_eq!(answers.cache.backend.computed(), 600 + 4 * 5);
    });
}

#[test]
fn a_prefix_that_leaves_the_pool_comes_back_from_host_memory_if_that_had_room() {
    for (host_bytes, cached) in [(4096, 99), (50, 0)] {
        with(Layout { cells: 128, host_bytes, ..ROOMY }, PLAIN, |answers| {
            let tallies = ["a", "a", "b", "a"].map(|letter| answers.answer(&letter.repeat(100), 3));
            assert_eq!(tallies.map(|tally| tally.cached_tokens), [0, 99, 0, cached]);
            let hits = ["device", "host"].map(|tier| answers.metrics.cache_hits.with_label_values(&[tier]).get());
            assert_eq!(hits, [99, cached.into()]);
        });
    }
}

#[test]
fn a_swapped_request_resumes_with_nothing_computed_twice_unless_host_memory_is_full() {
    for (host_bytes, rewinds) in [(4096, true), (4096, false), (0, true)] {
        with(Layout { cells: 128, host_bytes, rewinds, ..ROOMY }, PLAIN, |answers| {
            let clients = [answers.ask("a", 100), answers.ask("b", 100)];
            answers.steps(70);
            assert_eq!((answers.metrics.swapped.get(), answers.metrics.preemptions.get()), (1, 1));
            answers.finish();
            assert_eq!(clients.map(|client| client.tally().completion_tokens), [100, 100]);
            assert_eq!(answers.cache.backend.computed(), if host_bytes > 0 { 200 } else { 264 });
        });
    }
}

#[test]
fn a_prompt_that_is_kept_out_of_the_cache_is_found_neither_while_it_runs_nor_after_a_swap() {
    with(Layout { cells: 200, ..ROOMY }, PLAIN, |answers| {
        let secret = "s".repeat(60);
        let clients = [answers.ask("a", 130), answers.ask(&secret, 100)];
        answers.waiting[1].0.uses_cache = false;
        answers.steps(3);
        let meanwhile = answers.ask(&secret[..30], 1);
        answers.finish();
        assert!(answers.metrics.preemptions.get() > 0);
        assert_eq!((meanwhile.tally().cached_tokens, clients.map(|client| client.tally().cached_tokens)), (0, [0, 0]));
        assert!(answers.answer(&secret, 1).cached_tokens <= 30);
    });
}

#[test]
fn a_copy_from_host_memory_never_takes_cells_that_only_sharing_left_free() {
    with(Layout { cells: 300, resting_cells: 0, ..ROOMY }, PLAIN, |answers| {
        let [common, own, new] = [("c", 100), ("o", 40), ("n", 60)].map(|(letter, count)| letter.repeat(count));
        answers.answer(&format!("{common}{own}"), 1);
        let running = answers.ask(&format!("{common}x"), 30);
        answers.steps(2);
        assert!(answers.answer(&format!("{common}{own}{new}"), 1).cached_tokens >= 100);
        running.tally();
    });
}

#[test]
fn accepted_drafts_save_steps() {
    with(ROOMY, Settings { drafts: true, ..PLAIN }, |answers| {
        let tally = answers.answer("the quick brown fox", 300);
        assert!(tally.accepted > 10 && tally.drafted > tally.accepted, "{tally:?}");
        assert_eq!(answers.batch_sizes().len() as u32, 300 - tally.accepted);
    });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_mix_of_lengths_cancels_and_pressure_changes_an_answer_or_leaks_a_cell(
        (slots, spare_lanes, prefill_chunk) in (1..6_usize, 0..3_usize, 1..80_usize),
        (cells, resting_cells, host_bytes) in (160..400_usize, 0..300_usize, 0..500_usize),
        rewinds in prop::bool::weighted(0.9),
        requests in prop::collection::vec(("[ab]", 0..80_usize, "[a-e]{1,20}", 1..=60_u32, 0..12_usize, 0..5_u8), 1..20),
    ) {
        let layout = Layout { lanes: slots + spare_lanes, cells, cell_bytes: 1, resting_cells, host_bytes, rewinds };
        with(layout, Settings { slots, prefill_chunk, drafts: true }, |answers| {
            let mut clients = Vec::new();
            for (letter, repeats, question, max_tokens, pause, dice) in &requests {
                clients.push(answers.ask(&(letter.repeat(*repeats) + question), *max_tokens));
                answers.waiting.back_mut().unwrap().0.uses_cache = *dice != 1;
                answers.steps(*pause);
                assert!(answers.cache.host_bytes() <= host_bytes);
                assert!(answers.running.len() + answers.swapped.len() <= slots);
                if *dice == 0 {
                    clients.remove(pause % clients.len());
                }
            }
            answers.finish();
            clients.into_iter().for_each(|client| assert!(client.tally().completion_tokens > 0));
        });
    }
}
