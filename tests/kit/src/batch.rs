//! The fake engine's batched mode: requests share steps, prompts are read one at a time, and prefixes are cached.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};

const BLOCK_TOKENS: usize = 512;

#[derive(Clone, Copy, clap::Args)]
#[group(id = "batch")]
pub struct Args {
    /// Batch the requests: each step takes this long and gives each a token, in place of --tokens-per-second
    #[arg(long, value_parser = humantime::parse_duration)]
    step: Option<Duration>,
    #[arg(long, default_value = "1ms", value_parser = humantime::parse_duration)]
    step_per_request: Duration,
    /// The most prefill in one step
    #[arg(long, default_value = "200ms", value_parser = humantime::parse_duration)]
    chunk: Duration,
    /// The size of the prefix cache
    #[arg(long, default_value_t = 0)]
    cache_tokens: usize,
}

struct Sequence {
    blocks: Vec<u64>,
    prompt_tokens: usize,
    /// Known once its turn to be read has come.
    unread: Option<Duration>,
    cached_tokens: u32,
    tokens_left: u32,
    tokens: UnboundedSender<u32>,
}

pub struct Batch(UnboundedSender<Sequence>);

impl Batch {
    pub fn start(args: Args, prefill_tokens_per_second: f64) -> Option<Self> {
        let (sender, receiver) = unbounded_channel();
        tokio::spawn(run(args, args.step?, prefill_tokens_per_second, receiver));
        Some(Self(sender))
    }

    /// Each message is a token, and tells how many of the prompt's were cached.
    pub fn submit(&self, prompt: &str, tokens_left: u32) -> UnboundedReceiver<u32> {
        let (words, mut hasher) = (prompt.split_whitespace().collect::<Vec<_>>(), DefaultHasher::new());
        let blocks = words.chunks_exact(BLOCK_TOKENS).map(|block| {
            block.hash(&mut hasher);
            hasher.finish()
        });
        let (tokens, receiver) = unbounded_channel();
        let _ = self.0.send(Sequence {
            blocks: blocks.collect(),
            prompt_tokens: words.len(),
            unread: None,
            cached_tokens: 0,
            tokens_left,
            tokens,
        });
        receiver
    }
}

async fn run(args: Args, step: Duration, prefill_tokens_per_second: f64, mut arrivals: UnboundedReceiver<Sequence>) {
    let (mut reading, mut generating) = (VecDeque::<Sequence>::new(), Vec::<Sequence>::new());
    // When each block was last used.
    let (mut cache, mut clock) = (HashMap::<u64, Instant>::new(), Instant::now());
    loop {
        if reading.is_empty() && generating.is_empty() {
            let Some(first) = arrivals.recv().await else { return };
            reading.push_back(first);
            clock = Instant::now();
        }
        reading.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
        reading.retain(|sequence| !sequence.tokens.is_closed());
        clock += step + args.step_per_request * generating.len() as u32;
        if let Some(first) = reading.front_mut() {
            let unread = first.unread.get_or_insert_with(|| {
                let cached = BLOCK_TOKENS * first.blocks.iter().take_while(|block| cache.contains_key(block)).count();
                first.cached_tokens = cached as u32;
                Duration::from_secs_f64((first.prompt_tokens - cached) as f64 / prefill_tokens_per_second)
            });
            clock += args.chunk.min(*unread);
            *unread = unread.saturating_sub(args.chunk);
        }
        sleep_until(clock).await;
        if let Some(read) = reading.pop_front_if(|first| first.unread == Some(Duration::ZERO)) {
            cache.extend(read.blocks.iter().map(|&block| (block, clock)));
            while cache.len() * BLOCK_TOKENS > args.cache_tokens {
                let oldest = cache.values().min().copied();
                cache.retain(|_, used| Some(*used) != oldest);
            }
            generating.push(read);
        }
        generating.retain_mut(|sequence| {
            sequence.tokens_left = sequence.tokens_left.saturating_sub(1);
            sequence.tokens.send(sequence.cached_tokens).is_ok() && sequence.tokens_left > 0
        });
    }
}
