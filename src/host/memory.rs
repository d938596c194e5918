//! The helper's own use of memory.

/// Call before the first thread starts. Left alone, glibc keeps large freed buffers in each thread's heap, and a huge
/// token file then counts three or four times over.
pub fn give_back_large_buffers() {
    #[cfg(target_env = "gnu")]
    {
        use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
        // Above the blocks of a download, which are better reused.
        const LARGE: i32 = 1 << 20;
        // SAFETY: these only set two numbers in the allocator.
        unsafe {
            mallopt(M_MMAP_THRESHOLD, LARGE);
            mallopt(M_TRIM_THRESHOLD, 4 * LARGE);
        }
    }
}
