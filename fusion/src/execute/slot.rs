//! What a buffer of a running program has.

use super::failure::Failure;
use burn_cubecl::fusion::CubeFusionHandle;
use cubecl::server::Handle;

#[derive(Clone, Default)]
pub enum Slot {
    #[default]
    Empty,
    /// A tensor from Burn.
    Tensor(Box<CubeFusionHandle>),
    Memory(Handle),
    Failed(Failure),
}

impl Slot {
    pub fn memory(&self) -> &Handle {
        match self {
            Self::Tensor(tensor) => &tensor.handle,
            Self::Memory(handle) => handle,
            Self::Empty | Self::Failed(_) => unreachable!("a buffer is written before it is read"),
        }
    }

    pub fn tensor(&self) -> Option<&CubeFusionHandle> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub fn failure(&self) -> Option<&Failure> {
        if let Self::Failed(failure) = self { Some(failure) } else { None }
    }
}
