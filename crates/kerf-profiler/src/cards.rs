//! NVIDIA cards by name, so that plans can be made for one that is not here.

use cubecl::prelude::Client;
use kerf_gemm::Device;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// The compute capability, such as 90.
    sm: u32,
    multiprocessors: usize,
    #[serde(default)]
    has_hbm3e: bool,
}

/// Each card's name, compute capability and multiprocessors.
const CARDS: [(&str, u32, usize); 25] = [
    ("v100", 70, 80),
    ("t4", 75, 40),
    ("a100", 80, 108),
    ("a10", 86, 72),
    ("a10g", 86, 80),
    ("a40", 86, 84),
    ("rtx-a6000", 86, 84),
    ("rtx3060", 86, 28),
    ("rtx3070", 86, 46),
    ("rtx3080", 86, 68),
    ("rtx3090", 86, 82),
    ("l4", 89, 58),
    ("l40", 89, 142),
    ("l40s", 89, 142),
    ("rtx4060", 89, 24),
    ("rtx4070", 89, 46),
    ("rtx4080", 89, 76),
    ("rtx4090", 89, 128),
    ("h100", 90, 132),
    ("h100-pcie", 90, 114),
    ("h200", 90, 132),
    ("gh200", 90, 132),
    ("b200", 100, 148),
    ("rtx5080", 120, 84),
    ("rtx5090", 120, 170),
];

impl Card {
    /// The card behind a CUDA client.
    pub fn of(client: &Client) -> Option<Self> {
        let properties = client.properties();
        Some(Self {
            sm: properties.identity.fingerprint.strip_prefix("ptx_sm")?.parse().ok()?,
            multiprocessors: properties.hardware.num_streaming_multiprocessors? as usize,
            has_hbm3e: Device::has_hbm3e(&properties.identity.name),
        })
    }

    pub fn device(self) -> Device {
        let mut device = Device::nvidia(self.sm, self.multiprocessors);
        device.has_hbm3e = self.has_hbm3e;
        device
    }
}

/// A name without what does not tell cards apart: `NVIDIA A100-SXM4-80GB` is `a100`.
fn model(name: &str) -> String {
    let name = name.to_lowercase();
    let is_extra = |word: &str| {
        ["nvidia", "geforce", "tesla", "sxm", "hbm"].iter().any(|extra| word.starts_with(extra))
            || word.ends_with("gb")
    };
    name.split([' ', '-', '_']).filter(|word| !is_extra(word)).collect()
}

/// A name from the list, as typed or as the driver gives it, or `smCAPABILITYxMULTIPROCESSORS`.
impl FromStr for Card {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wanted = model(text);
        let named = |wanted: &str| {
            let &(_, sm, multiprocessors) = CARDS.iter().find(|(name, ..)| model(name) == wanted)?;
            Some(Self { sm, multiprocessors, has_hbm3e: Device::has_hbm3e(wanted) })
        };
        let described = || {
            let (sm, multiprocessors) = wanted.strip_prefix("sm")?.split_once('x')?;
            Some(Self {
                sm: sm.parse().ok()?,
                multiprocessors: multiprocessors.parse::<u16>().ok()?.into(),
                has_hbm3e: false,
            })
        };
        named(&wanted).or_else(|| named(wanted.strip_suffix("pcie")?)).or_else(described).ok_or_else(|| {
            format!(
                "must be one of {}, or a compute capability and a number of multiprocessors, such as sm89x58",
                CARDS.map(|(name, ..)| name).join(", ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_known_by_any_of_its_names() {
        for (name, sm, multiprocessors) in [
            ("h200", 90, 132),
            ("NVIDIA H100 80GB HBM3", 90, 132),
            ("NVIDIA H100 PCIe", 90, 114),
            ("NVIDIA A100-PCIE-40GB", 80, 108),
            ("NVIDIA GeForce RTX 4090", 89, 128),
            ("Tesla T4", 75, 40),
            ("sm_86x30", 86, 30),
        ] {
            assert_eq!(name.parse(), Ok(Card { sm, multiprocessors, has_hbm3e: name == "h200" }), "{name}");
        }
        // It has more multiprocessors than the card whose name it starts with.
        assert!("RTX 4070 Ti".parse::<Card>().is_err());
    }
}
