//! The books of the KV pool: which lane holds which cells. llama.cpp does not say how many are in use.

use crate::backend::Lane;
use crate::vocabulary::Token;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Use {
    #[default]
    Free,
    Working,
    /// Kept for its prefix, since this count of rests.
    Resting(u64),
}

#[derive(Clone, Default)]
struct Holding {
    state: Use,
    is_shared: bool,
    tokens: Vec<Token>,
    cells: Vec<u32>,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    holders: u16,
    workers: u16,
}

pub struct Pool {
    lanes: Vec<Holding>,
    cells: Vec<Cell>,
    free: Vec<u32>,
    working: usize,
    rests: u64,
}

pub fn common_prefix(a: &[Token], b: &[Token]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Pool {
    pub fn new(lanes: usize, cells: usize) -> Self {
        let (lanes, free) = (vec![Holding::default(); lanes], (0..cells as u32).collect());
        Self { lanes, cells: vec![Cell::default(); cells], free, working: 0, rests: 0 }
    }

    pub fn free_cells(&self) -> usize {
        self.free.len()
    }

    pub fn working_cells(&self) -> usize {
        self.working
    }

    /// Those that only resting lanes hold.
    pub fn resting_cells(&self) -> usize {
        self.cells.len() - self.free.len() - self.working
    }

    pub fn tokens(&self, lane: Lane) -> &[Token] {
        &self.lanes[lane].tokens
    }

    pub fn is_shared(&self, lane: Lane) -> bool {
        self.lanes[lane].is_shared
    }

    /// Those that no other lane shares.
    pub fn own_cells(&self, lane: Lane) -> usize {
        self.lanes[lane].cells.iter().filter(|&&cell| self.cells[cell as usize].holders == 1).count()
    }

    /// The lane that shares the most with `tokens`, and how much.
    pub fn best_match(&self, tokens: &[Token], only_working: bool) -> Option<(Lane, usize)> {
        let may_match = |lane: &Holding| lane.is_shared && (!only_working || lane.state == Use::Working);
        let lanes = self.lanes.iter().enumerate().filter(|(_, lane)| may_match(lane));
        let matches =
            lanes.map(|(index, lane)| (common_prefix(&lane.tokens, tokens), lane.state == Use::Working, index));
        matches.max().filter(|&(length, ..)| length > 0).map(|(length, _, lane)| (lane, length))
    }

    /// The lane that has rested longest.
    pub fn stalest(&self) -> Option<Lane> {
        let resting = self.lanes.iter().enumerate().filter_map(|(index, lane)| match lane.state {
            Use::Resting(since) => Some((since, index)),
            Use::Free | Use::Working => None,
        });
        resting.min().map(|(_, lane)| lane)
    }

    pub fn open(&mut self, is_shared: bool) -> Option<Lane> {
        let lane = self.lanes.iter().position(|lane| lane.state == Use::Free)?;
        (self.lanes[lane].state, self.lanes[lane].is_shared) = (Use::Working, is_shared);
        Some(lane)
    }

    /// Adds to a working lane. `None` when no cell is free.
    pub fn push(&mut self, lane: Lane, token: Token) -> Option<()> {
        let cell = self.free.pop()?;
        self.hold(lane, token, cell);
        Some(())
    }

    pub fn share(&mut self, from: Lane, to: Lane, length: usize) {
        for position in 0..length {
            self.hold(to, self.lanes[from].tokens[position], self.lanes[from].cells[position]);
        }
    }

    fn hold(&mut self, lane: Lane, token: Token, index: u32) {
        let cell = &mut self.cells[index as usize];
        self.working += usize::from(cell.workers == 0);
        cell.holders += 1;
        cell.workers += 1;
        self.lanes[lane].tokens.push(token);
        self.lanes[lane].cells.push(index);
    }

    pub fn truncate(&mut self, lane: Lane, length: usize) {
        self.stop_working(lane, length);
        self.lanes[lane].tokens.truncate(length);
        for index in self.lanes[lane].cells.drain(length..) {
            let cell = &mut self.cells[index as usize];
            cell.holders -= 1;
            self.free.extend((cell.holders == 0).then_some(index));
        }
    }

    pub fn rest(&mut self, lane: Lane) {
        self.stop_working(lane, 0);
        self.rests += 1;
        self.lanes[lane].state = Use::Resting(self.rests);
    }

    pub fn close(&mut self, lane: Lane) {
        self.truncate(lane, 0);
        self.lanes[lane].state = Use::Free;
    }

    fn stop_working(&mut self, lane: Lane, from: usize) {
        if self.lanes[lane].state == Use::Working {
            for &index in &self.lanes[lane].cells[from..] {
                let cell = &mut self.cells[index as usize];
                cell.workers -= 1;
                self.working -= usize::from(cell.workers == 0);
            }
        }
    }
}
