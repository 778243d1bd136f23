//! Where an element lives, and which thread moves it.
//!
//! These are CUTLASS's building blocks for [CubeCL](https://docs.rs/cubecl) kernels. Everything that is
//! plain arithmetic ([`Coord`], the layouts, [`ThreadMap`], [`Swizzle`]) also runs on the host.
//!
//! | Question | Answer |
//! |---|---|
//! | Which element? | [`Coord`], [`MatrixCoord`], [`PitchLinearCoord`] |
//! | Where is it? | [`PitchLinear`], [`RowMajor`], [`ColumnMajor`], [`TensorRef`], [`Swizzle`] |
//! | Which thread moves it? | [`ThreadMap`] |
//! | Where does the thread keep it? | [`Fragment`], [`AlignedArray`] |
//! | Move a whole tile | [`RegularTileIterator`], [`PredicatedTileIterator`] |
//!
//! ```
//! use kerf_layout::{ColumnMajor, Layout, MatrixCoord, PitchLinearCoord, ThreadMap};
//!
//! assert_eq!(ColumnMajor::new(10).offset(MatrixCoord::new(3, 2)), 23);
//!
//! // 64 threads move a tile of 32 lines of 16 elements, four elements at a time.
//! let map = ThreadMap::stripmined(PitchLinearCoord::new(16, 32), 64, 4).unwrap();
//! assert_eq!(map.accesses(), 2);
//! assert_eq!(map.origin(5) + map.displacement(1), PitchLinearCoord::new(4, 17));
//! ```

// `#[cube]` generates public companions that cannot be documented.
#![allow(missing_docs)]

mod coord;
mod fragment;
mod layout;
mod swizzle;
mod tensor_ref;
mod thread_map;
mod tile_iterator;

pub use coord::*;
pub use fragment::*;
pub use layout::*;
pub use swizzle::*;
pub use tensor_ref::*;
pub use thread_map::*;
pub use tile_iterator::*;
