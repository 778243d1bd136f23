//! A program written against Kerf's first release, which uses every item that it documented.
//!
//! Such a program keeps working in every later release, so what is here is never changed to follow the API.
//! `profiler.rs` does the same for the command line. It is a test of `kerf-profiler`, which has the binary.

#![allow(deprecated)]

mod backend;
mod gemm;
mod layout;
mod variables;

/// Compiles only if each type has all the traits.
#[macro_export]
macro_rules! implement {
    ($($type:ty),+ : $($traits:tt)+) => {{
        fn check<T: $($traits)+>() {}
        $(check::<$type>();)+
    }};
}
