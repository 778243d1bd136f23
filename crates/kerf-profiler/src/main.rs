//! Times, verifies and explains Kerf's kernels.

fn main() -> anyhow::Result<()> {
    // Rust ignores SIGPIPE, so `kerf-profiler explain | head` would end in a panic.
    #[cfg(unix)]
    // SAFETY: this restores the default, and no other thread exists yet.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
    }
    kerf_profiler::run()
}
