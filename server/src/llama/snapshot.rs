//! A lane's state in host memory.

use anyhow::{Result, ensure};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::session::LlamaStateSeqFlags;
use memmap2::MmapMut;

use crate::backend::Lane;

/// Each has pages of its own. On the heap, their ever new sizes would leave holes, and memory would creep up.
pub struct Snapshot(MmapMut);

#[expect(unsafe_code, reason = "llama-cpp-2's safe calls keep the bytes on the heap")]
impl Snapshot {
    pub fn bytes_for(context: &LlamaContext, lane: Lane) -> usize {
        context.state_seq_get_size_ext(lane as i32, LlamaStateSeqFlags::empty())
    }

    pub fn take(context: &LlamaContext, lane: Lane) -> Result<Self> {
        let bytes = Self::bytes_for(context, lane);
        // Even an empty lane has a header, so 0 is a failure.
        ensure!(bytes > 0, "llama.cpp could not measure a lane");
        let mut pages = MmapMut::map_anon(bytes)?;
        // SAFETY: llama.cpp checks no bound, but it has just measured the lane, which cannot change while it is borrowed.
        let written =
            unsafe { context.state_seq_get_data_ext(pages.as_mut_ptr(), lane as i32, LlamaStateSeqFlags::empty()) };
        ensure!(written == bytes, "llama.cpp saved {written} of a lane's {bytes} bytes");
        Ok(Self(pages))
    }

    pub fn restore(&self, context: &mut LlamaContext, lane: Lane) -> Result<()> {
        // SAFETY: llama.cpp wrote all of these bytes, in `take`.
        let is_restored = unsafe { context.state_seq_set_data_ext(&self.0, lane as i32, LlamaStateSeqFlags::empty()) };
        ensure!(is_restored, "llama.cpp could not restore a lane of {} bytes", self.0.len());
        Ok(())
    }
}
