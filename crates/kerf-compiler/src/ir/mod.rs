//! The compiler's IR: a graph of typed values.
//!
//! A value is read through a [`View`], which is a shape with strides over the value's layout. So permuting, slicing and
//! broadcasting add no value. Every layout is row-major until the layout pass has run. An element-wise value has only the
//! axes along which it varies, so `ones(shape) * row` is as small as `row`.
//!
//! Lengths, strides and offsets are [`Size`]s, so one graph stands for a class of calls. A comparison of sizes narrows that
//! class. A choice that is right either way, and only costs time, therefore reads their hints.
//!
//! A value is computed in its [`Value::arithmetic`]. Integers are exact. A Bool is an f32 of 0 or 1. A float holds the bits of an f32 until it is stored, and is then rounded to its type. Fusion decides what is stored,
//! so a graph allows either result. A `round` node, [`Value::is_kept`] and [`Value::is_pinned`] take that freedom away.

mod builder;
mod check;
mod constant;
mod graph;
mod layout;
mod op;
mod print;
mod rewrite;
pub mod strides;
mod view;

pub use builder::{Builder, position_type};
pub use graph::{Accuracy, Graph, Operands, Stored, Value};
pub use kerf_gemm::Geometry;
pub use kerf_size::{Size, Sizes};
pub use layout::Layout;
pub use op::{Attention, Effect, External, Handover, Input, Op, Order, Product, Scalar, Span};
pub(crate) use rewrite::{Rewriter, rewrite};
pub use strides::Shape;
pub use view::{ValueId, View};
