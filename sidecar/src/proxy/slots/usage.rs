//! What each caller has used, until the operator has stored it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use weir_protocol::month::Month;
use weir_protocol::usage::{Batch, BatchId, Collection, Handover, Line, MAX_LINES, NO_CALLER, OTHERS};

/// The operator keeps no older ones.
const MAX_MONTHS: usize = 14;
/// An operator that has not asked for this long keeps no usage, and is not waited for.
const COLLECTOR_SILENCE: Duration = Duration::from_hours(1);

pub struct UsageBook {
    open: BTreeMap<Month, BTreeMap<Arc<str>, Line>>,
    /// It is offered again and again, unchanged, until it is stored.
    sealed: Option<Batch>,
    last_id: BatchId,
    last_asked: Option<Duration>,
    is_closed: bool,
}

impl UsageBook {
    pub fn new(boot_id: String) -> Self {
        let last_id = BatchId { boot_id, number: 0 };
        Self { open: BTreeMap::new(), sealed: None, last_id, last_asked: None, is_closed: false }
    }

    pub fn add(&mut self, month: Month, caller: Option<&Arc<str>>, line: Line) {
        let lines = self.open.entry(month).or_default();
        match lines.get_mut(caller.map_or(NO_CALLER, |name| name)) {
            Some(known) => known.add(line),
            None => {
                let name = match caller {
                    Some(_) if lines.len() >= MAX_LINES => OTHERS.into(),
                    Some(name) => name.clone(),
                    None => NO_CALLER.into(),
                };
                lines.entry(name).or_default().add(line);
            }
        }
        if self.open.len() > MAX_MONTHS {
            self.open.pop_first();
        }
    }

    pub fn hand_over(&mut self, now: Duration, asked: &Collection) -> Handover {
        self.last_asked = Some(now);
        self.sealed.take_if(|sealed| Some(&sealed.id) == asked.stored.as_ref());
        if asked.only_if_closing && !self.is_closed {
            return Handover::default();
        }
        if self.sealed.is_none()
            && let Some((month, lines)) = self.open.pop_first()
        {
            self.last_id.number += 1;
            self.sealed = Some(Batch { id: self.last_id.clone(), month, lines });
        }
        // A sidecar that is closing must also hear that its last batch is stored.
        let has_more = self.sealed.is_some() && (self.is_closed || !self.open.is_empty());
        Handover { batch: self.sealed.clone(), has_more }
    }

    /// No more requests will come.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Whether stopping now would lose usage that an operator wants.
    pub fn awaits_collection(&self, now: Duration) -> bool {
        let has_collector = self.last_asked.is_some_and(|asked| now < asked + COLLECTOR_SILENCE);
        has_collector && (self.sealed.is_some() || !self.open.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Line = Line { requests: 1, prompt_tokens: 0, cached_tokens: 0, generated_tokens: 0, seconds: 0.0 };

    fn ask(book: &mut UsageBook, stored: Option<&Batch>, only_if_closing: bool) -> Handover {
        let stored = stored.map(|batch| batch.id.clone());
        book.hand_over(Duration::ZERO, &Collection { token: String::new(), stored, only_if_closing })
    }

    #[test]
    fn a_batch_has_one_month_and_is_offered_unchanged_until_it_is_stored() {
        let mut book = UsageBook::new("boot".into());
        let january: Month = "2027-01".parse().unwrap();
        book.add(january, None, ONE);
        book.add(january.plus(1), None, ONE);
        assert!(!book.awaits_collection(Duration::ZERO));
        let first = ask(&mut book, None, false).batch.unwrap();
        book.add(january.plus(1), None, ONE);
        let again = ask(&mut book, None, false);
        assert_eq!((again.batch.as_ref(), again.has_more, first.month), (Some(&first), true, january));

        assert_eq!(ask(&mut book, Some(&first), true).batch, None);
        book.close();
        let last = ask(&mut book, Some(&first), true).batch.unwrap();
        assert_eq!((last.month, last.lines[NO_CALLER].requests), (january.plus(1), 2));
        assert!(book.awaits_collection(Duration::ZERO) && !book.awaits_collection(COLLECTOR_SILENCE));
        assert!(!ask(&mut book, Some(&last), true).has_more && !book.awaits_collection(Duration::ZERO));
    }

    #[test]
    fn callers_past_the_limit_are_added_up_and_the_longest_batch_fits() {
        let mut book = UsageBook::new("boot".into());
        let large = Line {
            requests: 1,
            prompt_tokens: 1 << 40,
            cached_tokens: 1 << 40,
            generated_tokens: 1 << 40,
            seconds: 0.1,
        };
        for number in 0..MAX_LINES + 3 {
            book.add("2027-01".parse().unwrap(), Some(&format!("{number:063}").into()), large);
        }
        let handover = ask(&mut book, None, false);
        assert!(serde_json::to_vec(&handover).unwrap().len() < weir_protocol::usage::MAX_BYTES);
        let batch = handover.batch.unwrap();
        assert_eq!((batch.lines[OTHERS].requests, batch.is_possible()), (3, true));
    }
}
