//! From an accumulator, through the epilogue, to memory.
//!
//! | Module | Reads and writes the epilogue's tensors |
//! |---|---|
//! | `direct` | straight from registers |
//! | `staged` | through shared memory and TMA, on Hopper |

pub mod direct;
pub mod staged;
