//! From majors, which are values, to layouts, which are types.

/// Expands `$body::<L0, L1>` with the layouts that two [`Major`](kerf_core::Major)s stand for.
macro_rules! expand_with_layouts {
    ($majors:expr, $body:ident($($argument:expr),*)) => {{
        use kerf_core::Major::{Column, Row};
        use kerf_layout::{ColumnMajor, RowMajor};
        match $majors {
            [Row, Row] => $body::expand::<RowMajor, RowMajor>($($argument),*),
            [Row, Column] => $body::expand::<RowMajor, ColumnMajor>($($argument),*),
            [Column, Row] => $body::expand::<ColumnMajor, RowMajor>($($argument),*),
            [Column, Column] => $body::expand::<ColumnMajor, ColumnMajor>($($argument),*),
        }
    }};
}

pub(crate) use expand_with_layouts;
