//! Making Burn's search keep all of a device's operations in one block, in the program's order.
//!
//! With several blocks, the search takes time quadratic in a window's length, and five that cannot merge end it.

use burn_std::config::{BurnConfig, RuntimeConfig, config};
use parking_lot::Mutex;
use std::sync::Arc;

/// Burn's settings are process-wide, but each thread keeps the first that it reads, and each device has a thread. So
/// they are changed only while this thread reads them, and a device that is left to Burn searches as it would.
pub fn use_one_block() {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let original = BurnConfig::get();
    // The fields are private.
    let changed = serde_json::to_value(&*original).and_then(|mut settings| {
        settings["fusion"]["beam_search"]["max_blocks"] = 1.into();
        serde_json::from_value(settings)
    });
    *BurnConfig::storage().lock() = Some(changed.map_or(original.clone(), Arc::new));
    let blocks = config().fusion().beam_search.max_blocks;
    *BurnConfig::storage().lock() = Some(original);
    if blocks != 1 {
        kerf_core::compile::statistics::note(
            "Burn had read its fusion settings already, so a step is compiled in small pieces: set \
             fusion.beam_search.max_blocks = 1 in burn.toml"
                .to_owned(),
        );
    }
}
