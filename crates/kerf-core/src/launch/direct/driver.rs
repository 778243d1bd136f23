//! The driver's calls that are newer than the oldest toolkit, and so are found by name. It also has what
//! the other files share.

use crate::compile::statistics;
use cubecl::server::Handle;
use cudarc::driver::sys::{self, CUfunction, CUgraph, CUgraphNode, CUresult};
use std::{
    ffi::{CStr, c_void},
    mem::transmute,
    ptr::null_mut,
};

pub type CudaServer = <cubecl::cuda::CudaRuntime as cubecl_server::runtime::Runtime>::Server;

/// The version whose signatures these are.
const VERSION: i32 = 12_040;

type ParameterInfo = unsafe extern "C" fn(CUfunction, usize, *mut usize, *mut usize) -> CUresult;
/// The fourth argument is a `CUgraphEdgeData`.
type AddEdges =
    unsafe extern "C" fn(CUgraph, *const CUgraphNode, *const CUgraphNode, *const [u8; 8], usize) -> CUresult;

pub struct Driver {
    pub parameter_info: ParameterInfo,
    pub add_edges: AddEdges,
}

impl Driver {
    pub fn find() -> Option<Self> {
        let find = |name: &CStr| {
            let mut found = null_mut();
            // SAFETY: the name ends in a zero, and the status is optional.
            let status =
                unsafe { sys::cuGetProcAddress_v2(name.as_ptr(), &mut found, VERSION, 0, null_mut()) };
            (status.result().is_ok() && !found.is_null()).then_some(found)
        };
        let (parameter_info, add_edges) = (find(c"cuFuncGetParamInfo")?, find(c"cuGraphAddDependencies")?);
        // SAFETY: these are the signatures that the two have in that version.
        Some(unsafe {
            Self {
                parameter_info: transmute::<*mut c_void, ParameterInfo>(parameter_info),
                add_edges: transmute::<*mut c_void, AddEdges>(add_edges),
            }
        })
    }
}

/// One of the driver's handles.
#[derive(Clone, Copy, PartialEq)]
pub struct Raw<T>(pub T);

// SAFETY: the driver takes its handles from any thread.
unsafe impl<T> Send for Raw<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<*mut T> {}

pub fn checked(call: &str, status: CUresult) -> Result<(), String> {
    status.result().map_err(|error| format!("{call} failed: {error}"))
}

/// What all handles of one allocation share.
pub fn allocation(handle: &Handle) -> usize {
    handle.memory.descriptor().id.value
}

pub fn fall_back<T>(because: &str) -> Option<T> {
    statistics::note(format!("launches go through CubeCL and take longer, because {because}"));
    None
}
