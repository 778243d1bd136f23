//! A model's files, in a folder or on the Hugging Face hub.

use anyhow::{Context, Result, anyhow, bail};
use hf_hub::{HFClientSync, HFRepositorySync, RepoTypeModel};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};
use tokenizers::Tokenizer;

/// Where a model is.
pub enum Files {
    /// On this machine.
    Folder(PathBuf),
    /// Under a name on the hub.
    Hub(HFRepositorySync<RepoTypeModel>),
}

impl Files {
    /// `model` is a folder or a name on the hub.
    pub fn new(model: &str) -> Result<Self> {
        if Path::new(model).is_dir() {
            return Ok(Self::Folder(model.into()));
        }
        match model.split('/').collect::<Vec<_>>()[..] {
            [owner, name] if !matches!(owner, "" | "." | "..") => {
                Ok(Self::Hub(HFClientSync::new()?.model(owner, name)))
            }
            _ => bail!("`{model}` is neither a folder nor the OWNER/NAME of a model on the hub"),
        }
    }

    /// Where the file is on this machine. The hub's are downloaded once, into its usual cache.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) => Some(folder.join(name))
                .filter(|path| path.is_file())
                .with_context(|| format!("{} has no {name}", folder.display())),
            Self::Hub(model) => model
                .download_file()
                .filename(name)
                .send()
                .with_context(|| format!("cannot get {name} of {} from the hub", model.repo_path())),
        }
    }

    /// What a JSON file holds.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.path(name)?;
        serde_json::from_str(&crate::text::read(&path)?)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    /// The model's `tokenizer.json`.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let path = self.path("tokenizer.json")?;
        Tokenizer::from_file(&path)
            .map_err(|error| anyhow!(error))
            .with_context(|| format!("cannot use {}", path.display()))
    }
}
