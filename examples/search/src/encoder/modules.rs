//! What a sentence-transformers model does after its transformer. This app can only take the mean.

use anyhow::{Result, bail, ensure};
use kerf_examples::hub::Files;
use serde::Deserialize;
use serde_json::{Map, Value};

/// An entry of `modules.json`.
#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

/// Refuses a model that does anything else, since its vectors would be others.
pub fn check(files: &Files) -> Result<()> {
    let modules: Vec<Module> = files.json("modules.json")?;
    let classes: Vec<_> = modules.iter().filter_map(|module| module.class.rsplit('.').next()).collect();
    let (["Transformer", "Pooling"] | ["Transformer", "Pooling", "Normalize"]) = classes[..] else {
        bail!(
            "its modules are {}, and this app has only Transformer, Pooling and Normalize",
            classes.join(", ")
        );
    };

    let pooling: Map<String, Value> = files.json(&format!("{}/config.json", modules[1].path))?;
    let chosen = pooling.iter().filter(|(_, value)| **value == true);
    let modes: Vec<_> = chosen.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect();
    ensure!(
        modes == ["mean_tokens"],
        "its pooling is {modes:?}, and this app has only the mean of the tokens"
    );
    Ok(())
}
