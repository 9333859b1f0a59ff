//! The KV cache: one pool for all slots, in which lanes share their common prefixes, and host memory behind it.

mod host;
mod pool;

use std::rc::Rc;

use anyhow::{Context, Result};

use crate::backend::{Backend, Entry, Lane};
use crate::vocabulary::Token;
use host::Host;
pub use host::Stored;
use pool::Pool;
pub use pool::common_prefix;

/// About how many tokens can be copied to or from host memory in the time that computing one takes.
const COPIES_PER_TOKEN: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// At least one for each slot.
    pub lanes: usize,
    /// At least one request's context.
    pub cells: usize,
    pub cell_bytes: usize,
    /// Prefixes beyond this many cells move to host memory before the pool is full.
    pub resting_cells: usize,
    pub host_bytes: usize,
    /// Whether a lane can be cut short. If not, there is no prefix cache and no drafts.
    pub rewinds: bool,
}

/// A lane that holds the first tokens of a prompt, and how many of them came from each tier.
pub struct Placed {
    pub lane: Lane,
    pub from_device: usize,
    pub from_host: usize,
}

pub struct Cache<B: Backend> {
    pub backend: B,
    pub layout: Layout,
    pool: Pool,
    host: Host<B::State>,
}

impl<B: Backend> Cache<B> {
    pub fn new(backend: B, layout: Layout) -> Self {
        Self { backend, layout, pool: Pool::new(layout.lanes, layout.cells), host: Host::new(layout.host_bytes) }
    }

    /// How many tokens the model has seen in this lane.
    pub fn length(&self, lane: Lane) -> usize {
        self.pool.tokens(lane).len()
    }

    /// Cells that no running request holds.
    pub fn room(&self) -> usize {
        self.layout.cells - self.pool.working_cells()
    }

    pub fn host_bytes(&self) -> usize {
        self.host.used_bytes()
    }

    /// Opens a lane with as much of `known` as is cached, or else as `own` holds. `None` if all of it would take more
    /// than `room` cells. A lane that is not shared finds nobody's prefix, and nobody finds its own.
    pub fn place(
        &mut self,
        known: &[Token],
        is_shared: bool,
        own: Option<&Rc<Stored<B::State>>>,
        room: usize,
    ) -> Result<Option<Placed>> {
        // The cells of a working lane are paid for already.
        let only_working = known.len() > room;
        let shares = is_shared && self.layout.rewinds;
        let on_device = |pool: &Pool| pool.best_match(known, only_working).filter(|_| shares);
        if known.len() - on_device(&self.pool).map_or(0, |(_, length)| length) > room {
            return Ok(None);
        }
        let lane = loop {
            match self.pool.open(is_shared) {
                Some(lane) => break lane,
                None => self.evict_stalest()?,
            }
        };
        let source = on_device(&self.pool);
        let mut placed = Placed { lane, from_device: source.map_or(0, |(_, length)| length), from_host: 0 };
        let may_read =
            |stored: &Rc<Stored<_>>| is_shared && stored.is_shared || own.is_some_and(|own| Rc::ptr_eq(own, stored));
        // A copy shares no cell, so it needs room for all of `known`.
        if !only_working && let Some((stored, length)) = self.better_on_host(known, may_read, placed.from_device, room)
        {
            self.restore(lane, &stored)?;
            self.truncate(lane, length)?;
            placed.from_host = length - placed.from_device;
        } else if let Some((source, length)) = source {
            self.backend.share(source, lane, length)?;
            self.pool.share(source, lane, length);
        }
        // Now, so that the new lane takes the freed cells and the part of the pool in use stays short.
        while self.pool.resting_cells() > self.layout.resting_cells
            && self.pool.stalest().is_some_and(|stalest| self.host.can_take(self.backend.state_bytes(stalest)))
        {
            self.evict_stalest()?;
        }
        Ok(Some(placed))
    }

    fn better_on_host(
        &self,
        known: &[Token],
        may_read: impl Fn(&Rc<Stored<B::State>>) -> bool,
        on_device: usize,
        room: usize,
    ) -> Option<(Rc<Stored<B::State>>, usize)> {
        let usable = self.host.matches(known).filter(|&(stored, length)| {
            let size = stored.tokens.len();
            // A copy also gives up the cells that would have been shared.
            let is_worth_it = length.saturating_sub(on_device) * COPIES_PER_TOKEN >= size + on_device;
            may_read(stored) && is_worth_it && size <= room && (self.layout.rewinds || length == size)
        });
        usable.max_by_key(|&(_, length)| length).map(|(stored, length)| (stored.clone(), length))
    }

    fn restore(&mut self, lane: Lane, stored: &Rc<Stored<B::State>>) -> Result<()> {
        self.host.touch(stored);
        self.take_cells(stored.tokens.iter().map(|&token| (lane, token)))?;
        self.backend.restore(lane, &stored.state)
    }

    /// The batch must fit in [`Self::room`].
    pub fn decode(&mut self, batch: &[Entry]) -> Result<()> {
        self.take_cells(batch.iter().map(|entry| (entry.lane, entry.token)))?;
        self.backend.decode(batch)
    }

    fn take_cells(&mut self, mut tokens: impl ExactSizeIterator<Item = (Lane, Token)>) -> Result<()> {
        while self.pool.free_cells() < tokens.len() {
            self.evict_stalest()?;
        }
        tokens.try_for_each(|(lane, token)| self.pool.push(lane, token)).context("the KV pool is overdrawn")
    }

    pub fn truncate(&mut self, lane: Lane, length: usize) -> Result<()> {
        if length < self.length(lane) {
            self.pool.truncate(lane, length);
            self.backend.truncate(lane, length)?;
        }
        Ok(())
    }

    /// Ends a lane's work. If it `stays`, its prefix can be found again until its cells are needed.
    pub fn release(&mut self, lane: Lane, stays: bool) -> Result<()> {
        if stays && self.layout.rewinds {
            self.pool.rest(lane);
            return Ok(());
        }
        self.pool.close(lane);
        self.backend.truncate(lane, 0)
    }

    /// Moves a lane to host memory, where [`Self::place`] finds it for as long as the result is held.
    /// With no room there, it will be computed again.
    pub fn swap_out(&mut self, lane: Lane) -> Result<Option<Rc<Stored<B::State>>>> {
        let stored = match self.pool.tokens(lane) {
            [] => None,
            tokens => self
                .host
                .keep(tokens, self.pool.is_shared(lane), self.backend.state_bytes(lane), || self.backend.save(lane))?,
        };
        self.release(lane, false)?;
        Ok(stored)
    }

    fn evict_stalest(&mut self) -> Result<()> {
        let lane = self.pool.stalest().context("the KV pool is overdrawn")?;
        if self.pool.own_cells(lane) * COPIES_PER_TOKEN >= self.length(lane) {
            self.swap_out(lane).map(drop)
        } else {
            self.release(lane, false)
        }
    }
}
