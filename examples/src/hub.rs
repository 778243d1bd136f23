//! A model's files, in a folder or on the Hugging Face hub.

use anyhow::{Context, Result, anyhow, bail};
use hf_hub::{HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use serde::de::DeserializeOwned;
use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};
use tokenizers::Tokenizer;

/// Where a model is.
pub enum Files {
    /// On this machine.
    Folder(PathBuf),
    /// Under a name on the hub. All files come from one commit: that of the first file, unless it was given.
    Hub(HFRepositorySync<RepoTypeModel>, OnceLock<String>),
}

impl Files {
    /// `model` is a folder or a name on the hub.
    pub fn new(model: &str) -> Result<Self> {
        Self::at(model, None)
    }

    /// The same, at a [`commit`](Self::commit) if one is given.
    pub fn at(model: &str, commit: Option<String>) -> Result<Self> {
        if Path::new(model).is_dir() {
            return Ok(Self::Folder(model.into()));
        }
        match model.split('/').collect::<Vec<_>>()[..] {
            [owner, name] if !matches!(owner, "" | "." | "..") => Ok(Self::Hub(
                HFClientSync::new()?.model(owner, name),
                commit.map(OnceLock::from).unwrap_or_default(),
            )),
            _ => bail!("`{model}` is neither a folder nor the OWNER/NAME of a model on the hub"),
        }
    }

    /// The hub's commit that the files so far came from.
    pub fn commit(&self) -> Option<String> {
        if let Self::Hub(_, commit) = self { commit.get().cloned() } else { None }
    }

    /// Where the file is on this machine. The hub is asked only for a file that its usual cache lacks.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        let (model, commit) = match self {
            Self::Folder(folder) => {
                let path = Some(folder.join(name)).filter(|path| path.is_file());
                return path.with_context(|| format!("{} has no {name}", folder.display()));
            }
            Self::Hub(model, commit) => (model, commit),
        };
        let get = |is_local| {
            model
                .download_file()
                .filename(name)
                .maybe_revision(commit.get())
                .local_files_only(is_local)
                .send()
        };
        let mut found = get(true);
        // The lock times out while another process downloads the same file.
        while let Err(HFError::LocalEntryNotFound { .. } | HFError::CacheLockTimeout { .. }) = found {
            found = get(false);
        }
        let path =
            found.with_context(|| format!("cannot get {name} of {} from the hub", model.repo_path()))?;
        // The cache has a folder for each commit.
        let folder = path.ancestors().nth(Path::new(name).components().count()).and_then(Path::file_name);
        commit.get_or_init(|| folder.expect("the file lies in the cache").to_string_lossy().into_owned());
        Ok(path)
    }

    /// What a JSON file holds.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.path(name)?;
        serde_json::from_str(&crate::text::read(&path)?)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    /// The model's `tokenizer.json`, without the truncation and the padding that the file may store.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let mut tokenizer: Tokenizer = self.json("tokenizer.json")?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;
        Ok(tokenizer)
    }
}
