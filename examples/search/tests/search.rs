//! The search app, run as a user runs it.

use kerf_examples::testing::{Printed, assert_all_on_kerf, run};
use burn::tensor::{Device, DeviceKind};
use kerf_search::encoder::{Encoder, MINI_LM};
use serde::Deserialize;
use std::{fs, process::Command};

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

/// Searches three lines, under these settings and flags.
fn search(settings: &str, flags: &str, succeeds: bool) -> Printed {
    let folder = tempfile::tempdir().unwrap();
    let text = "The invoice is due on Friday.\r\n\r\nA puppy chased its tail.\r\nRain is expected at noon.";
    fs::write(folder.path().join("lines.txt"), text).unwrap();
    fs::write(folder.path().join("search.toml"), settings).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_search"));
    command.current_dir(&folder).args([
        "lines.txt",
        "a playful dog",
        "--top",
        "1",
        "--settings",
        "search.toml",
    ]);
    run(command.args(flags.split_whitespace()), succeeds)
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
fn explains_settings_and_models_that_it_cannot_use() {
    for (settings, expected) in [
        ("devise = 'cpu'", "unknown field `devise`"),
        ("[kerf]\nmode = 'fast'", "`fast` is not one of"),
        ("device = 'cpu'\nmodel = '.'", "has no config.json"),
        ("device = 'cpu'\nmodel = './absent'", "neither a folder nor"),
    ] {
        let printed = search(settings, "", false);
        assert!(printed.errors.contains(expected), "{printed:?}");
    }
}
