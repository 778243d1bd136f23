//! Keeping Burn's own fusers away from the operations that Kerf compiles.
//!
//! Burn shows every operation to every fuser, and its own can panic on a reduction that follows a gather. That fails all
//! later operations of the thread. So on Kerf's devices they see only the work in a type that Kerf leaves to Burn, and stop
//! before any gather. On other devices they are as Burn made them.

use super::state::DeviceState;
use crate::{device::Device, operation::meaning};
use burn_cubecl::fusion::{
    CubeFuser, CubeOptimization, FusedOperation, OptimizationProvider, RegistryError, register, remove,
};
use burn_cubecl_fusion::optim::{
    elemwise::{ElementWiseFuser, ElemwiseOptimization},
    matmul::{MatmulFuser, MatmulOptimization},
    nhwc_relayout::{NHWCRelayoutFuser, NHWCRelayoutOptimization},
    reduce::{ReduceFuser, ReduceOptimization, ReduceSettings},
    reduce_broadcasted::{ReduceBroadcastedFuser, ReduceBroadcastedOptimization},
};
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::{BaseOperationIr, OperationIr};
use std::{
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

type Inner = Box<dyn OperationFuser<CubeOptimization>>;

/// Puts each of Burn's fusers behind a [`Guarded`], in Burn's order.
pub fn guard() -> Result<(), RegistryError> {
    replace::<ElemwiseOptimization>(|device| Box::new(ElementWiseFuser::new(device)))?;
    replace::<MatmulOptimization>(|device| Box::new(MatmulFuser::new(device)))?;
    replace::<ReduceOptimization>(|device| Box::new(ReduceFuser::new(device, ReduceSettings::Always)))?;
    replace::<ReduceBroadcastedOptimization>(|device| Box::new(ReduceBroadcastedFuser::new(device)))?;
    replace::<NHWCRelayoutOptimization>(|device| Box::new(NHWCRelayoutFuser::new(device)))
}

fn replace<O: FusedOperation>(new: fn(cubecl::Device) -> Inner) -> Result<(), RegistryError> {
    let provider = || Provider::<O> { new, operation: PhantomData };
    // The name is free only if the application has removed that fuser, which then stays removed.
    let was_removed = register(provider()).is_ok();
    remove(O::NAME)?;
    if was_removed { Ok(()) } else { register(provider()) }
}

struct Provider<O> {
    new: fn(cubecl::Device) -> Inner,
    operation: PhantomData<fn() -> O>,
}

impl<O: FusedOperation> OptimizationProvider for Provider<O> {
    type Operation = O;

    fn fuser(&self, device: &cubecl::Device) -> CubeFuser {
        CubeFuser::new(Guarded {
            device: DeviceState::of(device).device.clone(),
            inner: (self.new)(device.clone()),
            stage: Stage::New,
        })
    }
}

struct Guarded {
    device: Arc<Device>,
    inner: Inner,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    New,
    Fusing,
    /// It sees no more operations, and may fuse those that it has.
    Stopped,
    /// It fuses nothing.
    Off,
}

impl OperationFuser<CubeOptimization> for Guarded {
    fn fuse(&mut self, operation: &OperationIr) {
        use {BaseOperationIr::*, OperationIr::*};
        self.stage = match (self.stage, operation) {
            (Stage::Stopped | Stage::Off, _) => return,
            _ if !self.device.is_kerfs() => return self.inner.fuse(operation),
            (Stage::New, _) if self.device.starts_at(operation, &meaning(operation)) => Stage::Off,
            (
                _,
                BaseFloat(Gather(_) | Select(_))
                | BaseInt(Gather(_) | Select(_))
                | BaseBool(Gather(_) | Select(_)),
            ) => Stage::Stopped,
            _ => catch_unwind(AssertUnwindSafe(|| self.inner.fuse(operation)))
                .map_or(Stage::Off, |()| Stage::Fusing),
        };
    }

    fn finish(&mut self) -> CubeOptimization {
        self.inner.finish()
    }

    fn reset(&mut self) {
        self.stage = Stage::New;
        self.inner.reset();
    }

    fn status(&self) -> FuserStatus {
        if matches!(self.stage, Stage::Stopped | Stage::Off) {
            FuserStatus::Closed
        } else {
            self.inner.status()
        }
    }

    fn properties(&self) -> FuserProperties {
        if self.stage == Stage::Off { FuserProperties::default() } else { self.inner.properties() }
    }

    fn len(&self) -> usize {
        self.inner.len()
    }

    fn clone_dyn(&self) -> Inner {
        Box::new(Self { device: self.device.clone(), inner: self.inner.clone_dyn(), stage: self.stage })
    }
}
