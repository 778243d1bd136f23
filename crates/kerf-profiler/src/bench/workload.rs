//! The buffers of a timed problem, and the checks on what lands in them.

use crate::problem::Problem;
use anyhow::{Result, anyhow, ensure};
use cubecl::{ir::ElemType, prelude::*, server::Handle};
use kerf_gemm::{
    DType, Plan, TensorLayout,
    reference::{self, Reference},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;

/// Normal values are drawn on the host, this many, and scattered over the buffers on the device.
pub const POOL: usize = 65_521;
const SAMPLES: usize = 256;
const MAX_COPIES: usize = 512;
const COPY_ALIGNMENT: usize = 1024;

/// The buffers of one launch.
pub struct Handles {
    pub inputs: Vec<Handle>,
    pub outputs: Vec<Handle>,
}

/// Copies of one tensor, side by side in one buffer.
pub struct Copies {
    pub handle: Handle,
    pub stride: usize,
    layout: TensorLayout,
    count: usize,
}

impl Copies {
    pub fn new(client: &Client, layout: &TensorLayout, count: usize) -> Result<Self> {
        let stride = layout.buffer_bytes().next_multiple_of(COPY_ALIGNMENT);
        let limit = client.properties().memory.max_page_size;
        ensure!(
            (stride * count) as u64 <= limit,
            "a tensor of {stride} bytes is over this device's limit of {limit}"
        );
        Ok(Self { handle: client.empty(stride * count), stride, layout: layout.clone(), count })
    }

    pub fn copy(&self, launch: usize) -> Handle {
        let index = launch % self.count;
        self.handle
            .clone()
            .offset_start((index * self.stride) as u64)
            .offset_end(((self.count - 1 - index) * self.stride) as u64)
    }

    fn elements(&self) -> usize {
        self.stride * self.count / self.layout.dtype().size()
    }

    fn argument(&self) -> BufferArg {
        // SAFETY: that is the buffer's length.
        unsafe { BufferArg::from_raw_parts(self.handle.clone(), self.elements()) }
    }

    fn address_type(&self) -> AddressType {
        if self.elements() > i32::MAX as usize { AddressType::U64 } else { AddressType::U32 }
    }

    pub fn fill(&self, client: &Client, values: impl ExactSizeIterator<Item = f64>) {
        let (dtype, count) = (self.layout.dtype(), values.len());
        let mut bytes = vec![0; (count * dtype.size()).next_multiple_of(4)];
        values.enumerate().for_each(|(index, value)| reference::encode(dtype, &mut bytes, index, value));
        // SAFETY: the pool has `count` elements, and the kernel checks its other index against the length.
        unsafe {
            let pool = BufferArg::from_raw_parts(client.create_from_slice(&bytes), count);
            scatter::launch_unchecked(
                client,
                CubeCount::Static(BLOCKS, 1, 1),
                CubeDim::new_1d(THREADS),
                self.address_type(),
                pool,
                count as u32,
                self.argument(),
                dtype.into(),
            );
        }
    }

    /// The element at `position` of the first copy.
    fn read(&self, client: &Client, position: &[usize]) -> Result<f64> {
        let byte = reference::offset(&self.layout, position) * self.layout.dtype().size();
        let start = byte - byte % COPY_ALIGNMENT;
        let window =
            self.copy(0).offset_start(start as u64).offset_end((self.stride - start - COPY_ALIGNMENT) as u64);
        Ok(reference::decode(self.layout.dtype(), &client.read_one(window)?[byte - start..], 0))
    }
}

pub struct Workload {
    pub client: Client,
    problem: Problem,
    pub a: Copies,
    pub b: Copies,
    pub bias: Option<Copies>,
    output: Copies,
    /// Where the peer writes.
    pub peer_output: Copies,
}

/// Root-mean-square errors against f64, relative to the result's.
#[derive(Clone, Copy)]
pub struct Errors {
    pub kerf: f64,
    pub peer: Option<f64>,
}

impl Workload {
    /// Enough copies of the problem, with normal random data, to take `rotated_bytes`.
    pub fn new(client: &Client, problem: Problem, rotated_bytes: usize) -> Result<Self> {
        let bytes = problem.a.buffer_bytes() + problem.b.buffer_bytes() + problem.output.buffer_bytes();
        let count = (rotated_bytes / bytes + 1).min(MAX_COPIES);
        let mut random = StdRng::seed_from_u64(0);
        let mut filled = |layout: &TensorLayout| {
            let copies = Copies::new(client, layout, count)?;
            let scale = if layout.dtype().is_float() { 1.0 } else { 16.0 };
            copies.fill(client, (0..POOL).map(|_| scale * random.sample::<f64, _>(StandardNormal)));
            anyhow::Ok(copies)
        };
        let (a, b, bias) =
            (filled(&problem.a)?, filled(&problem.b)?, problem.bias.as_ref().map(&mut filled).transpose()?);
        let (output, peer_output) =
            (Copies::new(client, &problem.output, count)?, Copies::new(client, &problem.output, count)?);
        let workload = Self { client: client.clone(), problem, a, b, bias, output, peer_output };
        workload.poison_output();
        client.check([
            &workload.a.handle,
            &workload.b.handle,
            &workload.output.handle,
            &workload.peer_output.handle,
        ])?;
        Ok(workload)
    }

    /// How many launches of `plan` take about `microseconds` and use every copy equally.
    pub fn launches(&self, plan: &Plan, microseconds: f64) -> usize {
        ((microseconds / plan.estimated_microseconds()) as usize).max(1).next_multiple_of(self.copies())
    }

    /// The type of A and B.
    pub fn dtype(&self) -> DType {
        self.problem.a.dtype()
    }

    pub fn copies(&self) -> usize {
        self.output.count
    }

    /// The copies for that launch: of A, B and any bias, and of the output.
    pub fn handles(&self, launch: usize) -> Handles {
        let inputs = [&self.a, &self.b].into_iter().chain(&self.bias);
        Handles {
            inputs: inputs.map(|copies| copies.copy(launch)).collect(),
            outputs: vec![self.output.copy(launch)],
        }
    }

    pub fn poison_output(&self) {
        self.output.fill(
            &self.client,
            [if self.problem.output.dtype().is_float() { f64::NAN } else { -1234567.0 }].into_iter(),
        );
    }

    /// Checks samples of the first copy against f64.
    pub fn check_samples(&self, with_peer: bool) -> Result<Errors> {
        let read = |copies: &Copies| self.client.read_one(copies.copy(0));
        let (a, b, bias) = (read(&self.a)?, read(&self.b)?, self.bias.as_ref().map(read).transpose()?);
        let reference = Reference {
            gemm: &self.problem.gemm(),
            a: &a,
            b: &b,
            inputs: bias.iter().map(|bias| &bias[..]).collect(),
            scalars: &[],
        };
        let positions: Vec<_> = reference::samples(self.problem.output.shape(), SAMPLES).collect();
        let products: Vec<_> = positions.par_iter().map(|position| reference.product(position)).collect();

        let (mut ours, mut theirs, mut norm) = (0.0, 0.0, f64::MIN_POSITIVE);
        for (position, product) in positions.iter().zip(products) {
            let (found, expected) =
                (self.output.read(&self.client, position)?, reference.outputs(position, product.sum)[0]);
            reference
                .check(position, product, 0, found)
                .map_err(|error| anyhow!("Kerf's result is wrong: {error}"))?;
            ours += (found - expected).powi(2);
            norm += expected * expected;
            if with_peer {
                theirs += (self.peer_output.read(&self.client, position)? - expected).powi(2);
            }
        }
        Ok(Errors { kerf: (ours / norm).sqrt(), peer: with_peer.then(|| (theirs / norm).sqrt()) })
    }

    /// Checks every element of every copy against the peer's. This finds a wrong tile that samples miss.
    pub fn compare_with_peer(&self) -> Result<()> {
        let (dtype, k) = (self.problem.output.dtype(), self.problem.a.shape()[2] as f64);
        // Either side may round operands to TF32, and cuBLAS may add split sums in the output's type.
        let rounding = if dtype.is_float() {
            4.0 * reference::epsilon(dtype).max(reference::epsilon(DType::F16))
        } else {
            0.0
        };
        let count = self.client.create_from_slice(&[0; 4]);
        let used = self.problem.output.buffer_bytes() / dtype.size();
        // SAFETY: the counter has one element, and the kernel checks its other index against the length.
        unsafe {
            count_differences::launch_unchecked(
                &self.client,
                CubeCount::Static(BLOCKS, 1, 1),
                CubeDim::new_1d(THREADS),
                self.output.address_type(),
                self.output.argument(),
                self.peer_output.argument(),
                self.output.stride / dtype.size(),
                used,
                rounding as f32,
                (rounding * k.sqrt()) as f32,
                BufferArg::from_raw_parts(count.clone(), 1),
                dtype.into(),
            );
        }
        let differences = u32::from_bytes(&self.client.read_one(count)?)[0];
        ensure!(differences == 0, "{differences} elements of Kerf's result differ from cuBLAS's");
        Ok(())
    }
}

const BLOCKS: u32 = 2048;
const THREADS: u32 = 256;

#[cube(launch_unchecked, address_type = "dynamic")]
fn scatter<T: Numeric>(pool: &[T], pool_size: u32, target: &mut [T], #[define(T)] _dtype: ElemType) {
    for index in range_stepped(ABSOLUTE_POS, target.len(), (BLOCKS * THREADS) as usize) {
        let mixed = (index as u32 ^ (index as u32 >> 15)) * 0x2c1b_3c6d;
        let mixed = (mixed ^ (mixed >> 13)) * 0x297a_2d39;
        target[index] = pool[((mixed ^ (mixed >> 16)) % pool_size) as usize];
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn count_differences<T: Numeric>(
    ours: &[T],
    theirs: &[T],
    stride: usize,
    used: usize,
    relative: f32,
    absolute: f32,
    count: &mut [Atomic<u32>],
    #[define(T)] _dtype: ElemType,
) {
    for index in range_stepped(ABSOLUTE_POS, ours.len(), (BLOCKS * THREADS) as usize) {
        let expected = f32::cast_from(theirs[index]);
        let close = (f32::cast_from(ours[index]) - expected).abs() <= absolute + relative * expected.abs();
        if !close && index % stride < used {
            count[0].fetch_add(1u32);
        }
    }
}
