//! Which prompts a pod is likely to have in its cache.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};

pub const BLOCK_BYTES: usize = 1024;
const MOST_BLOCKS: usize = 512;
/// A pod is taken to hold at most twice this: 16 MiB of prompts, which is more than a KV cache does.
const BLOCKS_PER_GENERATION: usize = 8192;

/// A hash of the prompt up to the end of each whole block.
#[derive(Clone, Debug, Default)]
pub struct Prefix(Box<[u64]>);

impl Prefix {
    /// Of the prompt that these parts make together.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = DefaultHasher::new();
        let mut hashes = Vec::new();
        let mut left_of_block = BLOCK_BYTES;
        for mut part in parts {
            while !part.is_empty() && hashes.len() < MOST_BLOCKS {
                let (piece, rest) = part.split_at(left_of_block.min(part.len()));
                hasher.write(piece);
                part = rest;
                left_of_block -= piece.len();
                if left_of_block == 0 {
                    hashes.push(hasher.finish());
                    left_of_block = BLOCK_BYTES;
                }
            }
        }
        Self(hashes.into())
    }
}

/// The blocks that a pod has lately been sent.
#[derive(Clone, Debug, Default)]
pub struct PrefixCache {
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl PrefixCache {
    pub fn add(&mut self, prefix: &Prefix) {
        if self.newer.len() + prefix.0.len() > BLOCKS_PER_GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.extend(&prefix.0);
    }

    /// How much of the start of a prompt is cached.
    pub fn bytes_of(&self, prefix: &Prefix) -> usize {
        BLOCK_BYTES * prefix.0.partition_point(|hash| self.newer.contains(hash) || self.older.contains(hash))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shared_beginning_counts_and_old_prompts_are_forgotten() {
        let prefix = |blocks: &[u8]| {
            Prefix::of(blocks.iter().flat_map(|&byte| [byte; BLOCK_BYTES]).collect::<Vec<_>>().chunks(700))
        };
        let mut cache = PrefixCache::default();
        cache.add(&prefix(b"abc"));
        assert_eq!([b"abcd", b"abxc", b"xbcd"].map(|blocks| cache.bytes_of(&prefix(blocks)) / BLOCK_BYTES), [3, 2, 0]);
        (0..40).for_each(|byte| cache.add(&prefix(&[byte; MOST_BLOCKS])));
        assert_eq!(cache.bytes_of(&prefix(b"abc")), 0);
        assert!(cache.newer.len() + cache.older.len() <= 2 * BLOCKS_PER_GENERATION);
    }
}
