//! The search app, run as a user runs it.

use burn::tensor::{Device, DeviceKind};
use kerf_examples::testing::{Printed, assert_all_on_kerf, assert_quiet_without_a_reader, run};
use kerf_search::encoder::{Encoder, MINI_LM};
use serde::Deserialize;
use std::{fs, path::Path, process::Command};

/// What `scripts/reference_embeddings.py` writes.
#[derive(Deserialize)]
struct Reference {
    texts: Vec<String>,
    embeddings: Vec<Vec<f32>>,
}

/// The only test that uses Burn in this process, so the report is its own.
#[test]
fn embeddings_match_sentence_transformers_with_every_matmul_on_kerf() {
    burn_kerf::Config::default().with_force(true).install().unwrap();
    let reference: Reference = serde_json::from_str(include_str!("embeddings.json")).unwrap();
    let on_cuda = kerf_examples::choices::DeviceName::Cuda(0).open();
    let encoder =
        Encoder::load(MINI_LM, &on_cuda.unwrap_or_else(|_| Device::wgpu(DeviceKind::DefaultDevice))).unwrap();

    // The last text is cut at the model's limit, and would pad all the others to that.
    let texts: Vec<_> = reference.texts.iter().map(String::as_str).collect();
    let (short, long) = texts.split_at(texts.len() - 1);
    let found = [short, long].map(|texts| encoder.embed(texts).unwrap().into_data());
    let found: Vec<_> = found.iter().flat_map(|batch| batch.as_slice::<f32>().unwrap().chunks(384)).collect();

    assert_eq!(found.len(), reference.embeddings.len());
    let dot = |first: &[f32], second: &[f32]| first.iter().zip(second).map(|(x, y)| x * y).sum::<f32>();
    for ((found, expected), text) in found.into_iter().zip(&reference.embeddings).zip(texts) {
        let (length, cosine) =
            (dot(found, found).sqrt(), dot(found, expected) / dot(expected, expected).sqrt());
        assert!((length - 1.0).abs() < 1e-5 && cosine / length >= 0.9999, "{text}: {length}, {cosine}");
    }
    let report = burn_kerf::report();
    assert!(report.matmuls > 0 && report.on_kerf == report.matmuls, "{report}");
}

const LINES: &str =
    "The invoice is due on Friday.\r\n\r\nA puppy chased its tail.\r\nRain is expected at noon.";

/// The command that searches `text` in `folder`, under these settings.
fn command(folder: &Path, text: &str, settings: &str) -> Command {
    fs::write(folder.join("lines.txt"), text).unwrap();
    fs::write(folder.join("search.toml"), settings).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_search"));
    command
        .current_dir(folder)
        .args("lines.txt --top 1 --settings search.toml".split(' '))
        .arg("a playful dog");
    command
}

/// Searches three lines, under these settings and flags.
fn search(settings: &str, flags: &str, succeeds: bool) -> Printed {
    let folder = tempfile::tempdir().unwrap();
    run(command(folder.path(), LINES, settings).args(flags.split_whitespace()), succeeds)
}

#[test]
fn finds_the_nearest_line_on_another_device_when_the_chosen_one_is_absent() {
    let printed = search("device = 'cuda:99'\n[kerf]\nfusion = false\nforce = true", "", true);
    assert!(printed.out.contains("3: A puppy") && printed.out.lines().count() == 2, "{printed:?}");
    assert!(printed.errors.contains("instead: there is no cuda:99 device"), "{printed:?}");
    assert!(printed.errors.contains("with 0 other operations"), "{printed:?}");
    assert_all_on_kerf(&printed.errors);
}

#[test]
fn flags_override_the_settings_file() {
    let printed = search("device = 'cuda:99'\nbackend = 'kerf'", "--device CPU --backend burn", true);
    assert!(printed.out.contains("3: A puppy"), "{printed:?}");
    assert!(!printed.errors.contains("instead") && !printed.errors.contains("Kerf ran"), "{printed:?}");
}

#[test]
fn files_are_read_however_they_were_typed_and_saved() {
    let folder = tempfile::tempdir().unwrap();
    let found = |text: &str, settings| run(&mut command(folder.path(), text, settings), true).out;
    let plain = found(&LINES.replace('\r', ""), "device = 'cpu'");
    assert!(plain.contains("3: A puppy"), "{plain}");
    let settings = "\u{feff}backend = 'KERF'\rdtype = 'F32'\rdevice = 'CPU'\r";
    assert_eq!(found(&format!("\u{feff}{}", LINES.replace('\n', "")), settings), plain);
}

#[test]
fn a_reader_that_leaves_ends_it_quietly() {
    let folder = tempfile::tempdir().unwrap();
    assert_quiet_without_a_reader(&mut command(folder.path(), LINES, "device = 'cpu'"));
}

#[test]
fn a_model_that_would_give_other_vectors_is_refused() {
    let config = r#"{"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute",
        "max_position_embeddings": 8, "vocab_size": 8, "type_vocab_size": 2, "hidden_size": 8,
        "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1, "layer_norm_eps": 1e-12}"#;
    let modules = r#"[{"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "pooling", "type": "sentence_transformers.models.Pooling"},
        {"path": "last", "type": "sentence_transformers.models.Normalize"}]"#;
    let pooling = r#"{"pooling_mode_cls_token": false, "pooling_mode_mean_tokens": true}"#;
    for (from, to, expected) in [
        ("Normalize", "Dense", "its modules are Transformer, Pooling, Dense"),
        ("false", "true", "cls_token"),
        ("absolute", "relative_key", "position_embedding_type is `relative_key`"),
        ("gelu", "relu", "hidden_act is `relu`"),
        // Unchanged, it passes these checks and goes on to the files that are not here.
        ("", "", "has no sentence_bert_config.json"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("pooling")).unwrap();
        for (name, text) in
            [("config.json", config), ("modules.json", modules), ("pooling/config.json", pooling)]
        {
            fs::write(folder.path().join(name), text.replace(from, to)).unwrap();
        }
        let printed = run(&mut command(folder.path(), LINES, "device = 'cpu'\nmodel = '.'"), false);
        assert!(printed.errors.contains(expected), "{printed:?}");
    }
}

#[test]
fn explains_settings_and_models_that_it_cannot_use() {
    for (settings, expected) in [
        ("devise = 'cpu'", "unknown field `devise`"),
        ("backend = 'torch'", "`torch` is not one of: kerf, burn"),
        ("[kerf]\nmode = 'fast'", "`fast` is not one of"),
        ("device = 'cpu'\nmodel = '.'", "has no config.json"),
        ("device = 'cpu'\nmodel = './absent'", "neither a folder nor"),
    ] {
        let printed = search(settings, "", false);
        assert!(printed.errors.contains(expected), "{printed:?}");
    }
}
