//! The peer: cuBLASLt, loaded at run time, with the first choice of its own heuristic.

use super::workload::{Copies, Workload};
use crate::{
    problem::{EpilogueName, ProblemOptions},
    shapes::{Layout, Shape},
};
use anyhow::{Context, Result, ensure};
use cubecl::{__private::Runtime, cuda::CudaRuntime, future::block_on};
use cudarc::{
    cublaslt::{
        result as lt,
        sys::{
            self, cublasComputeType_t::*, cublasLtEpilogue_t::*, cublasLtMatmulDescAttributes_t::*,
            cublasLtMatrixLayoutAttribute_t::*, cudaDataType::*,
        },
    },
    driver::{CudaContext, CudaGraph, CudaSlice, CudaStream, DevicePtr, sys as driver},
};
use kerf_gemm::{DType, F32Policy};
use std::{any::Any, ffi::c_void, sync::Arc};

/// What NVIDIA recommends for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;

/// One of cuBLASLt's objects, destroyed on drop.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), lt::CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object was made by the matching constructor, and this is its only owner.
        _ = unsafe { self.1(self.0) };
    }
}

fn pointer<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}

pub struct Cublas {
    handle: Owned<sys::cublasLtHandle_t>,
    stream: Arc<CudaStream>,
    workspace: CudaSlice<u8>,
    pub l2_bytes: usize,
}

pub struct Recording {
    graph: CudaGraph,
    stream: Arc<CudaStream>,
    /// CubeCL may move a buffer unless its resource is held.
    _pinned: Vec<Box<dyn Any>>,
}

impl Cublas {
    pub fn new(device: usize) -> Result<Self> {
        // SAFETY: this only tries to open the library, whose initialisers have no preconditions.
        let is_present = unsafe { sys::is_culib_present() };
        ensure!(is_present, "cuBLASLt is not on the library path: install the CUDA toolkit");
        let context = CudaContext::new(device)?;
        // SAFETY: only one stream ever uses the workspace, so there is nothing for events to order.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        Ok(Self {
            handle: Owned(lt::create_handle()?, lt::destroy_handle),
            workspace: stream.alloc_zeros(WORKSPACE_BYTES)?,
            stream,
            l2_bytes: context.attribute(driver::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?
                as usize,
        })
    }

    /// A graph of `launches` launches, or `None` if cuBLASLt has no kernel for the problem.
    ///
    /// cuBLAS is column-major, so it is asked for the transpose: `B' x A'`.
    pub fn record(
        &self,
        shape: &Shape,
        options: &ProblemOptions,
        workload: &Workload,
        launches: usize,
    ) -> Result<Option<Recording>> {
        let (operand, output, compute, scale) = match workload.dtype() {
            DType::F16 => (CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F, DType::F32),
            DType::BF16 => (CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F, DType::F32),
            DType::F32 if options.f32 == F32Policy::Tf32 => {
                (CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, DType::F32)
            }
            DType::F32 => (CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, DType::F32),
            DType::F64 => (CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, DType::F64),
            DType::E4M3 => (CUDA_R_8F_E4M3, CUDA_R_16BF, CUBLAS_COMPUTE_32F, DType::F32),
            DType::I8 => (CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, DType::I32),
            _ => return Ok(None),
        };
        let epilogue = match options.epilogue {
            EpilogueName::None => CUBLASLT_EPILOGUE_DEFAULT,
            EpilogueName::Bias => CUBLASLT_EPILOGUE_BIAS,
            EpilogueName::BiasRelu => CUBLASLT_EPILOGUE_RELU_BIAS,
            EpilogueName::BiasGelu => CUBLASLT_EPILOGUE_GELU_BIAS,
            EpilogueName::BiasGeluErf | EpilogueName::BiasSilu => return Ok(None),
        };
        let scale_type = match scale {
            DType::F32 => CUDA_R_32F,
            DType::F64 => CUDA_R_64F,
            _ => CUDA_R_32I,
        };
        let (mut one, zero) = (0u64, 0u64);
        kerf_gemm::reference::encode(scale, bytemuck::bytes_of_mut(&mut one), 0, 1.0);

        let mut pinned: Vec<Box<dyn Any>> = Vec::new();
        let mut address = |copies: &Copies| {
            let buffer =
                workload.client.get_resource::<<CudaRuntime as Runtime>::Server>(copies.handle.clone())?;
            let start = buffer.resource().ptr;
            pinned.push(Box::new(buffer));
            anyhow::Ok(start)
        };
        let (a, b, d) = (address(&workload.a)?, address(&workload.b)?, address(&workload.peer_output)?);
        let bias = workload.bias.as_ref().map(|bias| anyhow::Ok((address(bias)?, bias))).transpose()?;
        let copy = |start: u64, copies: &Copies, launch: usize| {
            (start as usize + launch % workload.copies() * copies.stride) as *mut c_void
        };
        block_on(workload.client.sync())?;

        let operation = Owned(lt::create_matmul_desc(compute, scale_type)?, lt::destroy_matmul_desc);
        let preference = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
        let first = matrix(operand, shape.k, shape.n, shape.b_layout, shape.batch)?;
        let second = matrix(operand, shape.m, shape.k, shape.a_layout, shape.batch)?;
        let result = matrix(output, shape.m, shape.n, Layout::Row, shape.batch)?;
        // SAFETY: every descriptor is alive, each attribute is given in the type that cuBLASLt documents, and
        // the pointers are the workload's, whose buffers have these layouts and outlive the recording.
        unsafe {
            let set = |attribute, value: u32| {
                lt::set_matmul_desc_attribute(operation.0, attribute, pointer(&value), 4)
            };
            let set_bias = |launch| {
                bias.map_or(Ok(()), |(start, bias)| {
                    lt::set_matmul_desc_attribute(
                        operation.0,
                        CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                        pointer(&copy(start, bias, launch)),
                        8,
                    )
                })
            };
            set(CUBLASLT_MATMUL_DESC_TRANSA, (shape.b_layout == Layout::Col).into())?;
            set(CUBLASLT_MATMUL_DESC_TRANSB, (shape.a_layout == Layout::Col).into())?;
            set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32)?;
            set_bias(0)?;
            let limit = sys::cublasLtMatmulPreferenceAttributes_t::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            lt::set_matmul_pref_attribute(preference.0, limit, pointer(&WORKSPACE_BYTES), 8)?;
            let Ok(choice) = lt::get_matmul_algo_heuristic(
                self.handle.0,
                operation.0,
                first.0,
                second.0,
                result.0,
                result.0,
                preference.0,
            ) else {
                return Ok(None);
            };

            let (workspace, _use) = self.workspace.device_ptr(&self.stream);
            let launch = |launch: usize| {
                let (a, b, d) = (
                    copy(a, &workload.a, launch),
                    copy(b, &workload.b, launch),
                    copy(d, &workload.peer_output, launch),
                );
                set_bias(launch)?;
                let (alpha, beta, stream) = (pointer(&one), pointer(&zero), self.stream.cu_stream().cast());
                lt::matmul(
                    self.handle.0,
                    operation.0,
                    alpha,
                    beta,
                    b,
                    first.0,
                    a,
                    second.0,
                    d,
                    result.0,
                    d,
                    result.0,
                    &choice.algo,
                    workspace as *mut c_void,
                    WORKSPACE_BYTES,
                    stream,
                )
            };
            launch(0)?;
            self.stream.begin_capture(driver::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
            (0..launches).try_for_each(launch)?;
        }
        let graph = self
            .stream
            .end_capture(driver::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?;
        Ok(Some(Recording {
            graph: graph.context("cuBLASLt launched nothing")?,
            stream: self.stream.clone(),
            _pinned: pinned,
        }))
    }
}

/// A batch of `rows` x `columns` matrices, described by how they are stored.
fn matrix(
    dtype: sys::cudaDataType,
    rows: usize,
    columns: usize,
    layout: Layout,
    batch: usize,
) -> Result<Owned<sys::cublasLtMatrixLayout_t>> {
    let (length, lines) = if layout == Layout::Row { (columns, rows) } else { (rows, columns) };
    let matrix = Owned(
        lt::create_matrix_layout(dtype, length as u64, lines as u64, length as i64)?,
        lt::destroy_matrix_layout,
    );
    // SAFETY: the layout is alive, and the attributes are an i32 and an i64.
    unsafe {
        lt::set_matrix_layout_attribute(
            matrix.0,
            CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
            pointer(&(batch as i32)),
            4,
        )?;
        lt::set_matrix_layout_attribute(
            matrix.0,
            CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            pointer(&((rows * columns) as i64)),
            8,
        )?;
    }
    Ok(matrix)
}

impl Recording {
    /// The device's microseconds for one replay.
    pub fn replay(&self) -> Result<f64> {
        let event = || self.stream.record_event(Some(driver::CUevent_flags::CU_EVENT_DEFAULT));
        self.graph.launch()?;
        let start = event()?;
        self.graph.launch()?;
        let end = event()?;
        self.stream.synchronize()?;
        Ok(f64::from(start.elapsed_ms(&end)?) * 1e3)
    }
}
