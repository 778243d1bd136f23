//! Reading a text as any editor saves it.

use anyhow::{Context, Result};
use std::path::Path;

/// A UTF-8 file, with no byte-order mark and with LF at the end of each line.
pub fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
