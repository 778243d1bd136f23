//! One problem, run under many plans.
//!
//! Inputs are surrounded by NaN. Outputs start as NaN, and every byte around them must stay as it was.

use super::{family::Family, launch::Launch, tail::Tail, views::View};
use anyhow::{Context, Result, anyhow, ensure};
use cubecl::{prelude::Client, server::Handle};
use kerf_gemm::{
    Buffers, DType, Device, Gemm, Plan, Quantization, TensorLayout,
    reference::{self, Product, Reference},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Every byte of a guard. In any float type this is a NaN.
const GUARD: u8 = 0xff;
const GUARD_BYTES: usize = 4096;

/// The values of the operands.
#[derive(Clone, Copy)]
pub enum Data {
    /// Small integers, whose sum is the same in any order. Without an epilogue, results must be exact.
    Integers,
    Normal,
    /// A function of the operand (0 or 1), the row and the column. Results must be exact.
    Exactly(fn(usize, usize, usize) -> f64),
}

pub struct Case {
    pub family: Family,
    pub a: TensorLayout,
    pub b: TensorLayout,
    pub tail: Tail,
    pub data: Data,
    pub sums_batches: bool,
    /// If B is words, with the layout of their scales.
    pub quantized: Option<(Quantization, TensorLayout)>,
    pub block_scales: Option<[TensorLayout; 2]>,
}

impl Case {
    /// A plain product of integers. The views are those of A, B and the output.
    pub fn new(family: Family, a: &[usize], b: &[usize], views: [View; 3]) -> Self {
        let extent =
            |shape: &[usize], axis: usize| shape.len().checked_sub(axis).map_or(1, |axis| shape[axis]);
        let batch = (3..=a.len().max(b.len()))
            .rev()
            .map(|axis| if extent(a, axis) == 1 { extent(b, axis) } else { extent(a, axis) });
        let shape: Vec<_> = batch.chain([extent(a, 2), extent(b, 1)]).collect();
        let (a, b) = (views[0].layout(family.dtype, a), views[1].layout(family.dtype, b));
        Self {
            family,
            a,
            b,
            tail: Tail::plain(views[2].layout(family.output(), &shape)),
            data: Data::Integers,
            sums_batches: false,
            quantized: None,
            block_scales: None,
        }
    }

    /// The same product, with the tail that `tail` makes for its output's layout.
    pub fn with_tail(self, tail: impl FnOnce(&TensorLayout) -> Tail) -> Self {
        Self { tail: tail(&self.tail.outputs[0]), ..self }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.tail.outputs[0].shape().to_vec()
    }

    pub fn gemm(&self) -> Gemm {
        let gemm = Gemm::new(self.a.clone(), self.b.clone(), self.tail.outputs.clone())
            .with_f32_policy(self.family.f32_policy);
        let gemm = gemm.with_epilogue(self.tail.epilogue.clone(), self.tail.inputs.clone());
        let gemm = self.quantized.iter().fold(gemm, |gemm, (own, _)| gemm.with_quantized_b(own.clone()));
        let gemm =
            self.block_scales.iter().fold(gemm, |gemm, [a, b]| gemm.with_block_scales(a.clone(), b.clone()));
        if self.sums_batches { gemm.summing_batches() } else { gemm }
    }

    /// The plans of its family's main loop. Any loop will do for a problem with nothing to multiply.
    pub fn plans(&self, client: &Client) -> Result<Vec<Plan>> {
        let mut plans = self.gemm().candidates(&Device::of(client))?;
        if self.a.buffer_bytes() > 0 && self.b.buffer_bytes() > 0 {
            plans.retain(|plan| plan.main_loop() == self.family.main_loop);
        }
        Ok(plans)
    }

    /// Runs the cheapest plan of each schedule that the preferred tile has, which may not be all of them.
    pub fn run_each_schedule(&self, client: &Client) -> Result<usize> {
        let mut seen = std::collections::HashSet::new();
        let plans = self.plans(client)?;
        let first = plans[0].tile();
        // Staying with one tile keeps the number of kernels down.
        self.run(client, plans.into_iter().filter(|plan| plan.tile() == first && seen.insert(plan.split())))
    }

    /// Runs and checks each of `plans`, and returns how many there were.
    pub fn run(&self, client: &Client, plans: impl IntoIterator<Item = Plan>) -> Result<usize> {
        self.run_against(client, plans.into_iter().collect(), |reference, position| {
            reference.product(position)
        })
    }

    /// The same where `product` gives the element at a position, before the epilogue.
    pub fn run_against(
        &self,
        client: &Client,
        plans: Vec<impl Launch>,
        product: impl Fn(&Reference, &[usize]) -> Product + Sync,
    ) -> Result<usize> {
        plans.iter().for_each(|plan| plan.compile(client));
        let gemm = self.gemm();
        let mut hasher = DefaultHasher::new();
        gemm.hash(&mut hasher);
        let mut random = StdRng::seed_from_u64(hasher.finish());
        let data: Vec<_> =
            self.inputs().enumerate().map(|(index, layout)| self.fill(index, layout, &mut random)).collect();
        let handles: Vec<_> = data.iter().map(|bytes| client.create_from_slice(bytes)).collect();

        let reference = Reference {
            gemm: &gemm,
            a: &data[0],
            b: &data[1],
            inputs: data[2..].iter().map(Vec::as_slice).collect(),
            scalars: &self.tail.scalars,
        };
        let shape = self.shape();
        let products: Vec<_> = (0..shape.iter().product())
            .into_par_iter()
            .map(|element| product(&reference, &reference::position(&shape, element)))
            .collect();

        let (mut accepted, mut launches) = (Vec::new(), 0);
        for plan in plans {
            let mut check = || {
                let outputs = self.launch(client, &plan, &handles)?;
                if outputs != accepted {
                    self.check(&reference, &products, &outputs)?;
                }
                if matches!(self.data, Data::Normal) {
                    ensure!(self.launch(client, &plan, &handles)? == outputs, "a second run gave other bits");
                }
                accepted = outputs;
                Ok(())
            };
            check().with_context(|| {
                format!("{plan} on {:?} x {:?} into {:?}", self.a, self.b, self.tail.outputs[0])
            })?;
            launches += 1;
        }
        ensure!(
            client.read(handles)?.iter().zip(&data).all(|(after, before)| after[..] == before[..]),
            "an input was changed"
        );
        Ok(launches)
    }

    /// All that it reads, in the order of their buffers.
    pub fn inputs(&self) -> impl Iterator<Item = &TensorLayout> {
        [&self.a, &self.b]
            .into_iter()
            .chain(&self.tail.inputs)
            .chain(self.quantized.iter().map(|(_, scales)| scales))
            .chain(self.block_scales.iter().flatten())
    }

    fn fill(&self, index: usize, layout: &TensorLayout, random: &mut StdRng) -> Vec<u8> {
        let (dtype, shape) = (layout.dtype(), layout.shape());
        let is_mask = index >= 2 && !dtype.is_float();
        let lowest = if matches!(dtype, DType::U8 | DType::U16 | DType::U32 | DType::U64) { 0 } else { -3 };
        let mut bytes = guarded(layout);
        for element in 0..shape.iter().product() {
            let position = reference::position(shape, element);
            let value = match (self.data, &position[..]) {
                (Data::Exactly(value), &[.., row, column]) if index < 2 => value(index, row, column),
                _ if index == 1 && self.quantized.is_some() => random.random::<u32>().into(),
                _ if is_mask => random.random_range(0..2).into(),
                (Data::Normal, _) => random.sample(StandardNormal),
                _ => random.random_range(lowest..=3).into(),
            };
            reference::encode(dtype, &mut bytes, reference::offset(layout, &position), value);
        }
        bytes
    }

    fn launch(&self, client: &Client, plan: &impl Launch, tensors: &[Handle]) -> Result<Vec<Vec<u8>>> {
        let outputs: Vec<_> =
            self.tail.outputs.iter().map(|layout| client.create_from_slice(&guarded(layout))).collect();
        let (targets, inputs): (Vec<_>, Vec<_>) = (outputs.iter().collect(), tensors[2..].iter().collect());
        plan.run(
            client,
            &Buffers::new(&tensors[0], &tensors[1], &targets)
                .with_inputs(&inputs)
                .with_scalars(&self.tail.scalars),
        )?;
        Ok(client.read(outputs)?.iter().map(|bytes| bytes.to_vec()).collect())
    }

    fn check(&self, reference: &Reference, products: &[Product], outputs: &[Vec<u8>]) -> Result<()> {
        let exact = !matches!(self.data, Data::Normal) && self.tail.is_exact;
        for (index, (layout, bytes)) in self.tail.outputs.iter().zip(outputs).enumerate() {
            let dtype = layout.dtype();
            let checked = products.par_iter().enumerate().map(|(element, &product)| {
                let position = reference::position(layout.shape(), element);
                let offset = reference::offset(layout, &position);
                let found = reference::decode(dtype, bytes, offset);
                if exact {
                    let expected = reference::round(dtype, reference.outputs(&position, product.sum)[index]);
                    ensure!(
                        found == expected || (found.is_nan() && expected.is_nan()),
                        "output {index} at {position:?} is {found}, not {expected}"
                    );
                } else {
                    reference.check(&position, product, index, found).map_err(|error| anyhow!(error))?;
                }
                Ok(offset)
            });
            let mut around = bytes.clone();
            for offset in checked.collect::<Result<Vec<_>>>()? {
                around[offset * dtype.size()..][..dtype.size()].fill(GUARD);
            }
            if let Some(byte) = around.iter().position(|&byte| byte != GUARD) {
                return Err(anyhow!("byte {byte}, outside output {index}, was written"));
            }
        }
        Ok(())
    }
}

pub fn guarded(layout: &TensorLayout) -> Vec<u8> {
    vec![GUARD; layout.buffer_bytes().next_multiple_of(16) + GUARD_BYTES]
}
