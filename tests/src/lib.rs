//! End-to-end tests, as one binary. They use CUDA where there is an NVIDIA GPU, and wgpu elsewhere.
//!
//! | File | Tests |
//! |---|---|
//! | `patterns` | that each promised fusion is one launch, with the right values |
//! | `layers` | the same for norms, softmax, losses, dropout, embeddings and optimizers |
//! | `attention` | that attention is fused however it is written, and nothing that only looks like it |
//! | `convolutions` | each rank and direction, with epilogues, norms and pooling |
//! | `norms` | batch, group and instance norm, both ways and in either layout |
//! | `indexing`, `pools` | gathers, scatters, `cat`, pools and their kin, with their gradients |
//! | `integers` | every operation on every integer type, at the ends of its range |
//! | `random` | the distributions |
//! | `quantized` | quantized weights, in each scheme |
//! | `siblings` | small products that share a launch |
//! | `decoding` | the small steps of generation, which share their neighbours' launches |
//! | `pretrained` | a published ResNet-18, which it downloads |
//! | `graphs` | seeded random programs, forward and backward, on the device and interpreted on the host |
//! | `faults` | the kinds of fault that users of other GEMMs have reported |
//! | `neighbours` | Burn's own operations in a window with a matmul |
//! | `extremes` | each element-wise operation against Burn's, at NaN, infinities, zeros and underflow |
//! | `rounding` | that no rewrite changes what a program says in its own types |
//! | `mixed` | mixed precision: what is rounded, and that no end of a window changes it |
//! | `recovery` | that a step which fails leaves the weights and the optimizer as they were |
//! | `failures` | that a failure, such as a batch that does not fit, spoils only what depends on it |
//! | `training` | whole models, threads and checkpointing |
//! | `jit` | replays against the plain loop, each rule of a trace, burn-train, and generation |
//! | `capture` | Burn's graph capture, with state that is updated in place |
//! | `leaks` | that long programs, schedules and threads that end exhaust no memory and no stack |
//! | `windows` | that windows repeat, and that values are right wherever one ends |
//! | `sizes` | that changing lengths and offsets compile few programs, with the right values |
//! | `lazy` | that a read in mid-step costs no memory, and that a saved tensor is right however it is read |
//! | `optimizers` | Kerf's optimizers, and what they save |
//! | `memory` | that device memory stays near what is needed |
//! | `settings`, `variables` | `install`, `Config` and the environment, each in a process of its own |
//! | `profile` | the times of a span and of a whole run, and their traces |
//! | `start` | the caches, and the application's own settings for CubeCL |
//! | `refusals` | that `kerf-gemm`'s safe API cannot leave a buffer |
//! | `epilogues`, `layout` | the kernel crates' own APIs, as a user's code calls them |

#![cfg(test)]

mod attention;
mod capture;
mod convolutions;
mod decoding;
mod epilogues;
mod extremes;
mod failures;
mod faults;
mod graphs;
mod harness;
mod indexing;
mod integers;
mod jit;
mod layers;
mod layout;
mod lazy;
mod leaks;
mod memory;
mod mixed;
mod model;
mod neighbours;
mod norms;
mod optimizers;
mod patterns;
mod pools;
mod pretrained;
mod process;
mod profile;
mod quantized;
mod random;
mod recovery;
mod refusals;
mod rounding;
mod settings;
mod siblings;
mod sizes;
mod start;
mod training;
mod variables;
mod windows;
