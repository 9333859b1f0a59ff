//! The prompts that a replica has yet to read.

use std::collections::VecDeque;
use std::time::Duration;

/// Until a replica's pace is known: 2,500 tokens a second, of 4 bytes each.
pub const ASSUMED_SECONDS_PER_BYTE: f64 = 1e-4;
/// No replica has more slots. An estimate that is too high must not pile up.
const MOST_PROMPTS: usize = 4096;
/// A stream's prompt is not taken for more than this share read before its first token has come.
const MOST_READ_UNSEEN: f64 = 0.9;
/// But after this many times as long as it should take, the engine is keeping its output back, as for a tool call.
const OVERDUE: f64 = 2.5;
/// Other requests' steps come between a prompt's chunks. Where no first token corrects the clock, this allows for them.
const UNSEEN_SLOWDOWN: f64 = 1.25;

/// A prompt that a replica has been sent.
#[derive(Clone, Copy, Debug)]
pub struct Prompt {
    pub id: u64,
    /// A stream's first token tells when its prompt has been read. For any other, only the clock can.
    pub streamed: bool,
    pub is_flex: bool,
    pub bytes: u32,
    pub seconds_per_byte: f64,
}

impl Prompt {
    pub fn seconds(&self) -> f64 {
        f64::from(self.bytes) * self.seconds_per_byte * if self.streamed { 1.0 } else { UNSEEN_SLOWDOWN }
    }
}

/// A prompt, and the share of it that is still to be read.
struct Unread<'a> {
    prompt: &'a Prompt,
    share: f64,
}

/// A replica's unread prompts, in the order in which it reads them.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    prompts: VecDeque<Prompt>,
    /// When the replica began on the first of them.
    began: f64,
}

impl Backlog {
    pub fn add(&mut self, now: Duration, prompt: Prompt) {
        self.drop_read(now);
        if self.prompts.is_empty() {
            self.began = now.as_secs_f64();
        }
        self.prompts.drain(..self.prompts.len().saturating_sub(MOST_PROMPTS));
        self.prompts.push_back(prompt);
    }

    /// Records that a request has made a token. Unstreamed prompts that came before it have been read too.
    pub fn read(&mut self, now: Duration, id: u64) {
        self.drop_read(now);
        let Some(position) = self.prompts.iter().position(|prompt| prompt.id == id) else { return };
        let streams: Vec<_> =
            self.prompts.drain(..=position).filter(|prompt| prompt.streamed && prompt.id != id).collect();
        for stream in streams.into_iter().rev() {
            self.prompts.push_front(stream);
        }
        self.began = now.as_secs_f64();
    }

    /// Records that a request has gone. If the clock has read its prompt, the next began when that ended.
    pub fn withdraw(&mut self, now: Duration, id: u64) {
        self.drop_read(now);
        self.prompts.retain(|prompt| prompt.id != id);
    }

    pub fn seconds_ahead(&self, now: Duration) -> f64 {
        self.unread(now).map(|Unread { prompt, share }| prompt.seconds() * share).sum()
    }

    /// The flex prompts that are still being read, each with the seconds that are left of it.
    pub fn flex_ahead(&self, now: Duration) -> impl Iterator<Item = (u64, f64)> {
        let flex = self.unread(now).filter(|unread| unread.prompt.is_flex);
        flex.map(|Unread { prompt, share }| (prompt.id, prompt.seconds() * share))
    }

    /// Leaves out flex prompts, which are nearly read or else make way.
    pub fn ordinary_seconds_ahead(&self, now: Duration) -> f64 {
        let ordinary = self.unread(now).filter(|unread| !unread.prompt.is_flex);
        ordinary.map(|Unread { prompt, share }| prompt.seconds() * share).sum()
    }

    pub fn unstreamed_bytes_ahead(&self, now: Duration) -> f64 {
        self.unread(now)
            .filter(|unread| !unread.prompt.streamed)
            .map(|Unread { prompt, share }| f64::from(prompt.bytes) * share)
            .sum()
    }

    fn drop_read(&mut self, now: Duration) {
        let now = now.as_secs_f64();
        while let Some(read) = self.prompts.pop_front_if(|first| !first.streamed && self.began + first.seconds() <= now)
        {
            self.began += read.seconds();
        }
    }

    fn unread(&self, now: Duration) -> impl Iterator<Item = Unread<'_>> {
        let mut elapsed = (now.as_secs_f64() - self.began).max(0.0);
        self.prompts.iter().map(move |prompt| {
            let seconds = prompt.seconds().max(1e-9);
            let lasts = if prompt.streamed { seconds * OVERDUE } else { seconds };
            let read = if elapsed >= lasts {
                1.0
            } else {
                (elapsed / seconds).min(if prompt.streamed { MOST_READ_UNSEEN } else { 1.0 })
            };
            elapsed = (elapsed - lasts).max(0.0);
            Unread { prompt, share: 1.0 - read }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_reads_unstreamed_prompts_and_a_stream_waits_long_for_its_first_token() {
        let mut backlog = Backlog::default();
        let at = Duration::from_secs;
        for (id, streamed, bytes) in [(0, false, 4), (1, true, 10), (2, true, 5)] {
            backlog.add(at(100), Prompt { id, streamed, is_flex: false, bytes, seconds_per_byte: 1.0 });
        }
        assert_eq!([100, 106, 125, 999].map(|now| backlog.seconds_ahead(at(now)).round()), [20.0, 14.0, 6.0, 0.0]);
        backlog.read(at(107), 1);
        assert_eq!(backlog.seconds_ahead(at(108)), 4.0);
        backlog.read(at(108), 2);
        assert_eq!(backlog.seconds_ahead(at(108)), 0.0);
    }
}
