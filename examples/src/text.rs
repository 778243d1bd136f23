//! Reading a text as any editor saves it.

use anyhow::{Context, Result, anyhow};
use std::path::Path;

/// A UTF-8 file, with no byte-order mark and with LF at the end of each line.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8(bytes).map_err(|_| {
        anyhow!("{} is not UTF-8 text: save it again, with UTF-8 as its encoding", path.display())
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
