//! Times, verifies and explains Kerf's kernels.

fn main() -> anyhow::Result<()> {
    kerf_profiler::run()
}
