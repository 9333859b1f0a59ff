//! A model for the scheduler's tests. It keeps its own cells, and fails wherever llama.cpp would.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;

use crate::backend::{Backend, Entry, Lane, MAX_BATCH};
use crate::cache::Layout;
use crate::vocabulary::Token;

/// Mostly what followed the last token before, so that drafts often hold. Otherwise it depends on every token.
pub fn next_token(text: &[Token]) -> Token {
    let hash = text.iter().fold(7_u64, |hash, &token| (hash * 31 + token as u64) % 1_000_003);
    let earlier = text[..text.len() - 1].iter().rposition(|token| Some(token) == text.last());
    earlier.filter(|_| hash % 8 > 0).map_or((hash / 8 % 26) as Token + Token::from(b'a'), |position| text[position + 1])
}

pub struct Model {
    layout: Layout,
    lanes: Vec<Vec<Rc<Token>>>,
    logits: Vec<Option<Vec<f32>>>,
    pub batches: Vec<Vec<Entry>>,
}

impl Model {
    pub fn new(layout: Layout) -> Self {
        Self { layout, lanes: vec![Vec::new(); layout.lanes], logits: Vec::new(), batches: Vec::new() }
    }

    pub fn computed(&self) -> usize {
        self.batches.iter().map(Vec::len).sum()
    }

    fn assert_it_fits(&self) {
        let cells: HashSet<_> = self.lanes.iter().flatten().map(Rc::as_ptr).collect();
        assert!(cells.len() <= self.layout.cells, "{} cells are in use", cells.len());
    }

    fn text(&self, lane: Lane) -> Vec<Token> {
        self.lanes[lane].iter().map(|cell| **cell).collect()
    }
}

impl Backend for Model {
    type State = Vec<Token>;

    fn decode(&mut self, batch: &[Entry]) -> Result<()> {
        assert!((1..=MAX_BATCH).contains(&batch.len()));
        self.logits.clear();
        for entry in batch {
            assert_eq!(self.lanes[entry.lane].len(), entry.position);
            self.lanes[entry.lane].push(Rc::new(entry.token));
            let next = entry.sampled.then(|| next_token(&self.text(entry.lane)));
            self.logits.push(next.map(|next| (0..128).map(|token| f32::from(token == next)).collect()));
        }
        self.assert_it_fits();
        self.batches.push(batch.to_vec());
        Ok(())
    }

    fn logits(&self, index: usize) -> &[f32] {
        self.logits[index].as_ref().unwrap()
    }

    fn share(&mut self, from: Lane, to: Lane, length: usize) -> Result<()> {
        assert!(self.layout.rewinds && self.lanes[to].is_empty());
        self.lanes[to] = self.lanes[from][..length].to_vec();
        Ok(())
    }

    fn truncate(&mut self, lane: Lane, length: usize) -> Result<()> {
        assert!(self.layout.rewinds || length == 0);
        self.lanes[lane].truncate(length);
        Ok(())
    }

    fn state_bytes(&self, lane: Lane) -> usize {
        self.lanes[lane].len() * self.layout.cell_bytes
    }

    fn save(&self, lane: Lane) -> Result<Self::State> {
        Ok(self.text(lane))
    }

    fn restore(&mut self, lane: Lane, state: &Self::State) -> Result<()> {
        assert!(self.lanes[lane].is_empty());
        self.lanes[lane] = state.iter().copied().map(Rc::new).collect();
        self.assert_it_fits();
        Ok(())
    }
}
