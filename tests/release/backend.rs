//! `burn-kerf`.

use crate::implement;
use burn::{prelude::*, tensor::DeviceKind};
use burn_kerf::{Config, DeviceSelector, F32Policy, Fallback, InstallError, Mode, Pattern, Report};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

#[derive(Deserialize)]
struct Application {
    kerf: Config,
}

/// The only test that installs Kerf in this process, so the report is its own.
#[test]
fn stored_settings_install_and_the_report_counts() {
    let config = Config::default()
        .with_mode(Mode::Strict)
        .with_devices([DeviceSelector::Wgpu, DeviceSelector::Cuda(1), DeviceSelector::AllCuda])
        .with_f32(F32Policy::Ieee)
        .with_fusion(true)
        .with_force(true)
        .with_kernel_cache(true)
        .with_report_at_exit(false);
    assert_eq!(serde_json::from_str::<Config>(include_str!("settings.json")).unwrap(), config);
    let stored = toml::from_str::<Application>(include_str!("settings.toml")).unwrap().kerf;
    assert_eq!(stored, config);
    stored.install().unwrap();
    assert_eq!(burn_kerf::install(), Err(InstallError::AlreadyInstalled));

    let x = Tensor::<2>::from_data([[1.0, 2.0], [3.0, 4.0]], &Device::wgpu(DeviceKind::DefaultDevice));
    assert_eq!((x.clone().matmul(x) + 1.0).try_into_vec_as::<f32>().unwrap(), [8.0, 11.0, 16.0, 23.0]);

    let report = burn_kerf::report();
    let Report { matmuls, on_kerf, fused_ops, patterns, fallbacks, .. } = report.clone();
    assert_eq!([matmuls, on_kerf, fused_ops], [1u64; 3]);
    let pattern = |Pattern { operations, count, .. }| -> (String, u64) { (operations, count) };
    let fallback =
        |Fallback { reason, count, first, .. }| -> (String, u64, String) { (reason, count, first) };
    assert_eq!(Vec::from_iter(patterns.into_iter().map(pattern)), [("matmul + add_scalar".to_owned(), 1)]);
    assert_eq!(Vec::from_iter(fallbacks.into_iter().map(fallback)), []);
    assert!(report.to_string().starts_with("Kerf ran 1 of 1 matmuls"), "{report}");
    let json = serde_json::to_value(&report).unwrap();
    assert!(["matmuls", "on_kerf", "fused_ops"].iter().all(|key| json[key] == 1), "{json}");
    assert!(json["patterns"][0]["count"] == 1 && json["fallbacks"].is_array(), "{json}");
}

#[test]
fn settings_keep_their_defaults_and_names() {
    let Config { mode, devices, f32, fusion, force, kernel_cache, report_at_exit, .. } = Config::default();
    assert_eq!((mode, devices, f32), (Mode::On, None::<Vec<DeviceSelector>>, F32Policy::Accurate));
    assert_eq!([fusion, force, kernel_cache, report_at_exit], [true, false, true, false]);

    for (mode, name) in
        [(Mode::On, "on"), (Mode::Off, "off"), (Mode::Strict, "strict"), (Mode::Verify, "verify")]
    {
        assert_eq!((name.parse(), mode.to_string()), (Ok(mode), name.to_owned()));
    }
    assert_eq!(DeviceSelector::try_from("cuda:2".to_owned()), Ok(DeviceSelector::Cuda(2)));
    assert_eq!(String::from(DeviceSelector::AllCuda), "cuda");

    implement!(Config, Mode, DeviceSelector: Clone + Debug + Eq + Serialize + DeserializeOwned + Send + Sync);
    implement!(Mode: Copy + Default + Display + FromStr);
    implement!(DeviceSelector: Copy);
    implement!(Report, Pattern, Fallback: Clone + Debug + Eq + Serialize + Send + Sync);
    implement!(InstallError: Clone + Eq + std::error::Error + Send + Sync);
}

/// What an application might tell its user.
pub fn advice(error: &InstallError) -> String {
    match error {
        InstallError::TooLate | InstallError::AlreadyInstalled | InstallError::NoDeviceFeature => {
            "a bug".into()
        }
        InstallError::Variable { name, value, allowed, .. } => {
            format!("{name}={value}: {}", allowed.join("|"))
        }
        InstallError::NoCudaToolkit { missing, .. } => format!("install {missing}"),
        other => other.to_string(),
    }
}
