//! Makes glibc give freed memory back. Left alone, it keeps what one flood used while the next is added on top.
#![allow(unsafe_code, reason = "these two calls have no safe wrapper")]

/// glibc would raise this to 32 MiB as large blocks are freed. A block of its own grows with no copy and leaves no hole.
const OWN_MAPPING_BYTES: i32 = 128 << 10;
const WORTH_TRIMMING_BYTES: usize = 8 << 20;

pub struct Heap {
    /// The most that was in use since the last trim.
    peak: usize,
}

impl Heap {
    pub fn tune() -> Self {
        // SAFETY: it takes no pointer, and locks the allocator.
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, OWN_MAPPING_BYTES) };
        Self { peak: 0 }
    }

    pub fn trim_after_fall(&mut self, used: usize) {
        self.peak = self.peak.max(used);
        if self.peak - used > WORTH_TRIMMING_BYTES {
            self.peak = used;
            // SAFETY: as above.
            unsafe { libc::malloc_trim(0) };
        }
    }
}
