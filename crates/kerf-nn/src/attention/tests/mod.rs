//! The kernels against f64, on every engine that the device has.

mod case;
mod edges;
mod host;
mod random;
