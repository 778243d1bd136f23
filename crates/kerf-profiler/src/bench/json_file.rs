//! The file that `--json` names. It is replaced in one step, so it is whole whenever the run is stopped.

use crate::results::Results;
use anyhow::{Context, Result, ensure};
use std::path::{Path, is_separator};
use tempfile::NamedTempFile;

pub struct JsonFile<'a>(&'a Path);

impl<'a> JsonFile<'a> {
    /// Tries the path now, so that a bad one costs no measurement.
    pub fn new(path: &'a Path) -> Result<Self> {
        let name = path.display();
        ensure!(
            !path.is_dir() && !name.to_string().ends_with(is_separator),
            "{name} is a folder: name a file, such as --json {}",
            path.join("results.json").display()
        );
        ensure!(
            path.is_file() || !path.exists(),
            "{name} is not an ordinary file: name one, such as --json results.json"
        );
        let file = Self(path);
        ensure!(file.folder().is_dir(), "there is no folder {}: make it first", file.folder().display());
        file.replacement().map(|_| file)
    }

    pub fn save(&self, results: &Results) -> Result<()> {
        let replacement = self.replacement()?;
        std::fs::write(&replacement, serde_json::to_vec_pretty(results)?).with_context(|| self.failure())?;
        replacement.persist(self.0).with_context(|| self.failure()).map(drop)
    }

    fn folder(&self) -> &Path {
        self.0.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
    }

    fn replacement(&self) -> Result<NamedTempFile> {
        // This gets the usual permissions, while a temporary file is its owner's alone.
        let file = tempfile::Builder::new().make_in(self.folder(), |path| std::fs::File::create_new(path));
        file.with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot write {}", self.0.display())
    }
}
