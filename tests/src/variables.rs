//! The environment variables. Kerf reads them once, so each setting gets a process of its own.

use burn::{prelude::*, tensor::DeviceKind};
use burn_kerf::{Config, Mode};
use std::process::Command;

const CONFIGURED_MODE: &str = "KERF_TEST_CONFIGURED_MODE";

/// What a program that is configured with `mode` prints under `variables`. It is the calling test, run again.
fn printed(mode: Mode, variables: &str) -> String {
    if let Ok(mode) = std::env::var(CONFIGURED_MODE) {
        match Config::default().with_mode(mode.parse().unwrap()).install() {
            Ok(()) => {
                let x = Tensor::<2>::ones([2, 2], &Device::wgpu(DeviceKind::DefaultDevice));
                assert_eq!((x.clone().matmul(x) + 1.0).try_into_vec_as::<f32>().unwrap(), [3.0; 4]);
            }
            Err(error) => eprintln!("{error}"),
        }
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.envs(variables.split(' ').filter_map(|variable| variable.split_once('=')));
    let output = command.env(CONFIGURED_MODE, mode.to_string()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn every_variable_is_read() {
    let all = "KERF_MATMUL=verify KERF_F32=ieee KERF_FUSION=off KERF_FORCE=1 KERF_KERNEL_CACHE=false KERF_REPORT=on";
    let report = printed(Mode::Off, all);
    assert!(report.contains("Kerf ran 1 of 1 matmuls, with 0 other"), "{report}");
    for (name, _) in all.split(' ').filter_map(|variable| variable.split_once('=')) {
        let refusal = printed(Mode::On, &format!("{name}=maybe"));
        assert!(refusal.starts_with(&format!("{name} is `maybe`")), "{refusal}");
    }
}

#[test]
fn the_mode_also_takes_the_words_of_a_switch() {
    for (configured, word, expected) in [
        (Mode::On, "0", "ran 0 of 0"),
        (Mode::On, "False", "ran 0 of 0"),
        (Mode::Off, "1", "ran 1 of 1"),
        (Mode::Off, "TRUE", "ran 1 of 1"),
    ] {
        let report = printed(configured, &format!("KERF_MATMUL={word} KERF_FORCE=1 KERF_REPORT=1"));
        assert!(report.contains(expected), "{word}: {report}");
    }
}
