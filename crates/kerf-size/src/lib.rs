//! Sizes that remember how they were computed, so that one compile serves many.
//!
//! Code runs once under [`record`], on one call's numbers. Each comparison that it makes becomes a *guard*. Other numbers
//! that pass all guards would have taken the same path, and the [`Class`] gives the value that each size would have had.
//!
//! ```
//! let ((padded, is_long), class) = kerf_size::record(&[5], |arguments| {
//!     (arguments[0].next_multiple_of(8), arguments[0] > 100)
//! });
//! assert_eq!((padded.hint(), is_long), (8, false));
//! assert_eq!(class.at(&[30]).unwrap().of(padded), 32);
//! assert!(class.at(&[101]).is_err());
//! ```
//!
//! This crate is the inside of [`burn-kerf`](https://docs.rs/burn-kerf), and promises no stable interface.

mod class;
mod size;
mod tape;

pub use class::{Class, Mismatch, Sizes, record, record_apart};
pub use size::Size;
