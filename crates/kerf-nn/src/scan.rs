//! Running totals along an axis. A long axis is cut into chunks, whose totals are a smaller scan.

use crate::{
    error::Error,
    kernel::scan::{Chunks, ChunksLaunch, Code, scan},
    plan::access_width,
    problem::Reduction,
    reference::{Elementwise, reduce},
    tensor::Tensor,
};
use cubecl::server::Handle;
use kerf_core::{
    DType, Device,
    expr::Expected,
    launch::{Buffers, HostBuffers, Kernel, MAX_BLOCKS, Planned, Queue, Sizes},
};

const THREADS: usize = 128;
const CHUNK: usize = 32;
/// A thread walks this many elements in less time than two more launches take.
const SHORT: usize = 128;

/// Along the middle axis of `shape`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Scan {
    pub shape: [usize; 3],
    pub reduction: Reduction,
    pub arithmetic: DType,
    pub input: Tensor,
    pub output: Tensor,
    pub device: Device,
}

impl Scan {
    /// # Errors
    ///
    /// A tensor does not fit its buffer, or the device cannot index it.
    pub fn checked(self) -> Result<Self, Error> {
        match () {
            () if !self.input.fits(&self.shape) || !self.output.fits(&self.shape) => Err(Error::Strides),
            () if self.is_huge() && !self.device.has_wide_indices => Err(Error::NarrowIndices),
            () => Ok(self),
        }
    }

    fn is_huge(&self) -> bool {
        self.input.is_huge() || self.output.is_huge()
    }

    fn expected<'a>(&'a self, input: &'a [u8]) -> Elementwise<'a, impl Fn(&[usize]) -> Expected> {
        Elementwise(&self.output, &self.shape, move |at: &[usize]| {
            let index = |place| self.input.index(&[at[0], place, at[2]]);
            let term = |place| Expected::decode(self.input.dtype, self.arithmetic, input, index(place));
            reduce(self.reduction, (0..=at[1]).map(term))
        })
    }
}

impl Planned for Scan {
    fn sizes(&self) -> Sizes {
        Sizes { inputs: [self.input.bytes][..].into(), outputs: [self.output.bytes][..].into(), scalars: 0 }
    }

    fn enqueue(&self, queue: &mut Queue, Buffers { inputs, outputs, .. }: &Buffers) {
        let Self { shape: [matrices, length, line], reduction, arithmetic, .. } = *self;
        let (threads, width) =
            (self.device.block_threads(THREADS), access_width(&self.device, self.input.dtype, line));
        let chunk = if length <= SHORT { length } else { CHUNK };
        let (chunks, accesses) = (length.div_ceil(chunk), line.div_ceil(width));
        let (of_chunks, items) = ([matrices, chunks, line], matrices * chunks * accesses);
        let bind = |tensor: &Tensor, shape: &[usize], handle: &Handle, writable| {
            tensor.bind(handle, 2, tensor.vector_width(shape, width, 0), writable)
        };
        let launch = |queue: &mut Queue, to, carries: Option<_>, writes_each| {
            let (from, carries) =
                (bind(&self.input, &self.shape, inputs[0], false), carries.into_iter().collect());
            let code = Code { threads, width, arithmetic, reduction, writes_each };
            let arguments = ChunksLaunch { from, to, carries, length, chunk, chunks, line, accesses, items };
            let kernel = Kernel::<Chunks, _>::new("kerf_scan", threads, scan::expand, code);
            queue.launch(kernel, items.div_ceil(threads).min(MAX_BLOCKS), self.is_huge(), arguments);
        };
        let carries = (chunks > 1).then(|| {
            let workspace = Tensor::workspace(arithmetic, &of_chunks);
            let [totals, carries] = [(); 2].map(|()| queue.workspace(workspace.bytes));
            launch(queue, bind(&workspace, &of_chunks, &totals, true), None, false);
            let smaller = Self { shape: of_chunks, input: workspace.clone(), output: workspace, ..*self };
            smaller.enqueue(queue, &Buffers { inputs: &[&totals], outputs: &[&carries], scalars: &[] });
            bind(&smaller.output, &of_chunks, &carries, false)
        });
        launch(queue, bind(&self.output, &self.shape, outputs[0], true), carries, true);
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        self.expected(buffers.inputs[0]).outputs(buffers.outputs[0])
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        self.expected(buffers.inputs[0]).check("scan", buffers.outputs[0])
    }
}
