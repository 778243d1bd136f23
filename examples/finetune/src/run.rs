//! The folder of a run: its settings, its tokens, and burn-train's logs and checkpoints.

use anyhow::{Context, Result, bail, ensure};
use burn::{
    module::Lora,
    optim::{OptimizerRecord, lr_scheduler::LrSchedulerRecord},
    prelude::*,
    store::ModuleRecord,
    train::checkpoint::Checkpoint,
};
use kerf_examples::hub::Files;
use kerf_finetune::{Gpt2, projections};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;

const FORMAT: u64 = 1;
const SETTINGS: &str = "run.json";
const TOKENS: &str = "tokens.json";
const PARTS: [&str; 3] = ["model", "optim", "scheduler"];

/// All that a checkpoint depends on. Each field has the name of its flag.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    pub model: String,
    pub lora: Option<usize>,
    pub dtype: String,
    pub steps: usize,
    pub batch: usize,
    pub context: usize,
    pub learning_rate: f64,
    pub dropout: f64,
    /// That of a model from the hub, which may change there. It has no flag, and an older run lacks it.
    #[serde(default)]
    pub commit: Option<String>,
}

impl Settings {
    // ANCHOR: lora
    /// With LoRA, only two thin matrices beside each projection are trained.
    pub fn adapt(&self, model: Gpt2) -> Gpt2 {
        match self.lora {
            Some(rank) => model.apply_lora(Lora::new(rank, rank as f64).set_param_group(projections())),
            None => model,
        }
    }
    // ANCHOR_END: lora
}

pub struct Run<'a>(pub &'a Path);

impl Run<'_> {
    fn checkpoint(&self, part: &str, epoch: usize) -> PathBuf {
        self.0.join(format!("checkpoint/{part}-{epoch}.bpk"))
    }

    /// The last epoch that was saved whole.
    pub fn last_epoch(&self) -> Option<usize> {
        let names = fs::read_dir(self.0.join("checkpoint")).ok()?.flatten().map(|file| file.file_name());
        names
            .filter_map(|name| name.to_str()?.strip_prefix("model-")?.strip_suffix(".bpk")?.parse().ok())
            .filter(|&epoch| PARTS.iter().all(|part| self.checkpoint(part, epoch).is_file()))
            .max()
    }

    pub fn settings(&self) -> Result<Settings> {
        let saved: Value = Files::Folder(self.0.into()).json(SETTINGS)?;
        let (path, format) = (self.0.join(SETTINGS), &saved["format"]);
        ensure!(*format == FORMAT, "{} has format {format}, and this program reads {FORMAT}", path.display());
        Settings::deserialize(saved).with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn load<R: Checkpoint>(&self, part: &str, epoch: usize) -> Result<R> {
        let path = self.checkpoint(part, epoch);
        R::load(path.clone()).with_context(|| format!("cannot load {}", path.display()))
    }

    /// Begins a run, or checks that this is the one in the folder. Returns the epochs that are done.
    pub fn open(&self, settings: &Settings, tokens: &[u32]) -> Result<usize> {
        let (folder, mut wanted) = (self.0.display(), json!(settings));
        let Some(epoch) = self.last_epoch() else {
            fs::create_dir_all(self.0).with_context(|| format!("cannot make the folder {folder}"))?;
            let is_free = self.settings().is_ok() || fs::read_dir(self.0)?.next().is_none();
            ensure!(is_free, "{folder} holds other files: give --out a new folder");
            wanted["format"] = FORMAT.into();
            self.write(SETTINGS, &serde_json::to_vec_pretty(&wanted)?)?;
            self.write(TOKENS, &serde_json::to_vec(tokens)?)?;
            return Ok(0);
        };

        let saved = json!(self.settings()?);
        for (flag, before) in saved.as_object().expect("settings are a struct") {
            let now = &wanted[flag];
            if now != before && flag != "commit" {
                let before = if before.is_null() {
                    format!("without --{flag}")
                } else {
                    format!("with --{flag} {before}")
                };
                bail!("the run in {folder} began {before}: keep to that, or give --out a new folder");
            }
        }
        let same_text = Files::Folder(self.0.into()).json::<Vec<u32>>(TOKENS)? == tokens;
        ensure!(same_text, "the run in {folder} began on another text: give --out a new folder");
        // burn-train panics on a file that it cannot load.
        self.load::<ModuleRecord>(PARTS[0], epoch)?;
        self.load::<OptimizerRecord>(PARTS[1], epoch)?;
        self.load::<LrSchedulerRecord>(PARTS[2], epoch)?;
        Ok(epoch)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let write = || {
            let mut file = NamedTempFile::new_in(self.0)?;
            file.write_all(bytes)?;
            anyhow::Ok(file.persist(self.0.join(name))?)
        };
        write().map(drop).with_context(|| format!("cannot write {name} in {}", self.0.display()))
    }
}
