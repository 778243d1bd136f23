//! What an application can choose about compiling. This is for Kerf's own crates, and may change.

use std::sync::OnceLock;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whether cubins are kept on disk.
    pub disk_cache: bool,
    /// Whether a long wait is shown.
    pub progress: bool,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

impl Settings {
    /// Only the first call counts.
    pub fn set(self) {
        SETTINGS.get_or_init(|| self);
    }

    pub(super) fn get() -> Self {
        SETTINGS.get().copied().unwrap_or(Self { disk_cache: true, progress: true })
    }
}
