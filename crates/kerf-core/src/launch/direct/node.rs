//! One launch, as the driver takes it.

use super::{
    driver::{Driver, Raw, checked},
    tensor_map::MapSpec,
};
use crate::{
    arch::DEPENDENT_LAUNCH_SM,
    compile::cuda::{handoff, pool},
};
use cubecl::prelude::{Client, CubeKernel, KernelId};
use cudarc::driver::sys::{
    self, CUDA_KERNEL_NODE_PARAMS, CUfunction, CUfunction_attribute, CUlaunchAttribute, CUlaunchAttributeID,
    CUlaunchConfig, CUstream, CUtensorMap,
};
use smallvec::SmallVec;
use std::{
    ffi::{CString, c_void},
    ptr::{from_ref, null_mut},
    sync::Arc,
};

/// A kernel that is loaded for good.
pub struct Function {
    pub name: &'static str,
    pub id: KernelId,
    raw: Raw<CUfunction>,
    shared_bytes: u32,
    /// Whether it waits for the kernel before it, and so may start before that has ended.
    pub waits: bool,
}

/// All of a launch but its addresses and its scalars.
pub struct Site {
    pub function: Arc<Function>,
    pub blocks: u32,
    /// For each address, the tensor map that it goes into, if any.
    pub maps: Vec<Option<MapSpec>>,
}

#[derive(Clone)]
pub struct Node {
    pub site: Arc<Site>,
    pub stream: Raw<CUstream>,
    pub addresses: SmallVec<[u64; 8]>,
    /// The last parameter, which has the scalars.
    pub words: Vec<u64>,
}

impl Function {
    /// It fails unless the kernel's parameters have these sizes. The last may be smaller.
    pub fn load(
        driver: &Driver,
        client: &Client,
        kernel: Arc<dyn CubeKernel>,
        parameters: &[usize],
    ) -> Result<Self, String> {
        let sm = handoff::architecture(client).ok_or("CubeCL compiles the kernels")?;
        let (name, id) = (kernel.name(), kernel.id());
        let job = pool::submit(kernel, sm, true).expect("only a guess is turned away");
        let binary = job.wait()?;
        let entry = CString::new(binary.interface.entry.clone()).expect("a name has no zero");
        let (mut module, mut raw, shared_bytes) = (null_mut(), null_mut(), binary.interface.shared_bytes);
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the cubin is whole, the name ends in a zero, and each call gets the handle that the last one made.
        unsafe {
            checked("loading a kernel", sys::cuModuleLoadData(&mut module, binary.cubin.as_ptr().cast()))?;
            checked("finding a kernel", sys::cuModuleGetFunction(&mut raw, module, entry.as_ptr()))?;
            checked("asking for shared memory", sys::cuFuncSetAttribute(raw, limit, shared_bytes as i32))?;
        }
        let size = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function is loaded, and an index past its last parameter is an error.
            unsafe { (driver.parameter_info)(raw, index, &mut offset, &mut size) }
                .result()
                .ok()
                .map(|()| size)
        };
        let taken = Vec::from_iter((0..parameters.len()).map_while(size));
        let (last, others) = parameters.split_last().expect("the scalars are always there");
        if !taken.starts_with(others) || taken.get(others.len()).is_some_and(|size| size > last) {
            return Err(format!("{name} takes parameters of {taken:?} bytes, and not of {parameters:?}"));
        }
        Ok(Self {
            name,
            id,
            raw: Raw(raw),
            shared_bytes: shared_bytes as u32,
            waits: sm >= DEPENDENT_LAUNCH_SM,
        })
    }
}

impl Node {
    /// Calls `work` with the launch as a graph takes it. Its parameters last for that call.
    pub fn described<T>(
        &self,
        work: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> Result<T, String>,
    ) -> Result<T, String> {
        let (function, each) = (&self.site.function, || self.site.maps.iter().zip(&self.addresses));
        let encoded = each().filter_map(|(map, &address)| Some(map.as_ref()?.encode(address)));
        let encoded: SmallVec<[CUtensorMap; 4]> = encoded.collect::<Result<_, _>>()?;
        let mut maps = encoded.iter();
        let parameter =
            |(map, address): (&Option<MapSpec>, &u64)| match map.as_ref().and_then(|_| maps.next()) {
                Some(map) => from_ref(map) as *mut c_void,
                None => from_ref(address) as *mut c_void,
            };
        let mut parameters: SmallVec<[_; 32]> =
            each().map(parameter).chain([self.words.as_ptr() as _]).collect();
        work(&CUDA_KERNEL_NODE_PARAMS {
            func: function.raw.0,
            gridDimX: self.site.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: function.id.cube_dim.num_elems(),
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: function.shared_bytes,
            kernelParams: parameters.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        })
    }

    pub fn launch(&self) -> Result<(), String> {
        let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        // SAFETY: the value is a union of numbers and pointers.
        let mut overlap = CUlaunchAttribute { id, pad: [0; 4], value: unsafe { std::mem::zeroed() } };
        overlap.value.programmaticStreamSerializationAllowed = 1;
        self.described(|node| {
            let config = CUlaunchConfig {
                gridDimX: node.gridDimX,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: node.blockDimX,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: node.sharedMemBytes,
                hStream: self.stream.0,
                attrs: &mut overlap,
                numAttrs: self.site.function.waits.into(),
            };
            // SAFETY: loading checked the parameters' sizes, and the template those of the buffers.
            checked("a launch", unsafe {
                sys::cuLaunchKernelEx(&config, node.func, node.kernelParams, null_mut())
            })
        })
    }
}
