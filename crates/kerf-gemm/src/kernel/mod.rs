//! The kernels. Each file has a kernel's arguments, its body, and the function that launches it.

pub mod hopper;
pub mod pack;
pub mod reduce;
pub mod simt;
pub mod tensor_op;

/// The most blocks in a launch, on every runtime. Beyond it, a block takes several tiles.
pub const MAX_BLOCKS: usize = 65_535;

/// Expands `$body::<L0, L1>` with the layouts that two [`Major`](crate::problem::Major)s stand for.
macro_rules! expand_with_layouts {
    ($majors:expr, $body:ident($($argument:expr),*)) => {{
        use crate::problem::Major::{Column, Row};
        use kerf_layout::{ColumnMajor, RowMajor};
        match $majors {
            [Row, Row] => $body::expand::<RowMajor, RowMajor>($($argument),*),
            [Row, Column] => $body::expand::<RowMajor, ColumnMajor>($($argument),*),
            [Column, Row] => $body::expand::<ColumnMajor, RowMajor>($($argument),*),
            [Column, Column] => $body::expand::<ColumnMajor, ColumnMajor>($($argument),*),
        }
    }};
}

use expand_with_layouts;
