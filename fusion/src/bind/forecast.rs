//! Starting to compile before a window runs: all of its GEMMs at once, and those that are likely to follow.
//!
//! The strides of tensors that do not exist yet are a guess. A wrong guess costs one needless compile.

use super::{
    epilogue,
    gemm::{describe, output_layouts, stored_layout},
    strides,
    tensors::{Tensors, layout, shape},
};
use crate::{
    matcher::{Fused, Step, StepKind},
    operation::{Meaning, ViewKind, kerf_dtype, meaning},
    reason::Reason,
    settings::settings,
};
use burn_ir::{OperationIr, TensorId, TensorIr};
use cubecl::prelude::Client;
use kerf_gemm::{Activation, Device, Epilogue, Gemm, TensorLayout, compile::Urgency};
use std::collections::HashMap;

pub fn compile_ahead<'a>(
    client: &Client,
    context: &Tensors,
    window: &[OperationIr],
    steps: impl Iterator<Item = &'a Step>,
    pads_rows: bool,
) {
    let mut forecast = Forecast { context, guessed: HashMap::new(), pads_rows };
    let (mut needed, mut likely) = (Vec::new(), Vec::new());
    for step in steps {
        match &step.kind {
            StepKind::Gemm(fused) => {
                needed.extend(forecast.gemm(fused).ok());
                likely.extend(forecast.relatives(fused).into_iter().flatten());
            }
            _ => step.operations.iter().for_each(|&position| forecast.view(&window[position])),
        }
    }
    let device = Device::of(client);
    for (gemms, urgency) in [(needed, Urgency::Needed), (likely, Urgency::Likely)] {
        let plans = gemms.iter().filter_map(|gemm| gemm.plan(&device).ok());
        plans.for_each(|plan| plan.compile_ahead(client, urgency));
    }
}

struct Forecast<'a> {
    context: &'a Tensors,
    guessed: HashMap<TensorId, TensorLayout>,
    pads_rows: bool,
}

impl Forecast<'_> {
    fn layout(&self, tensor: &TensorIr) -> Result<TensorLayout, Reason> {
        if self.context.handles.get_handle_ref(&self.context.tensors[&tensor.id].id).is_some() {
            return layout(self.context, tensor);
        }
        self.guessed
            .get(&tensor.id)
            .cloned()
            .map_or_else(|| self.in_rows(tensor, shape(self.context, tensor)), Ok)
    }

    fn in_rows(&self, like: &TensorIr, shape: &[usize]) -> Result<TensorLayout, Reason> {
        let dtype = kerf_dtype(like.dtype).ok_or(Reason::Quantized)?;
        Ok(strides::for_output(dtype, shape, None, self.pads_rows))
    }

    /// A transposition decides which kernel reads its result. Other operations are taken to make rows.
    fn view(&mut self, operation: &OperationIr) {
        let Meaning::View(view) = meaning(operation) else { return };
        let (Ok(input), shape) = (self.layout(&view.input), shape(self.context, &view.out)) else { return };
        let viewed = match &view.kind {
            ViewKind::Permute(axes) => {
                let strides: Vec<_> = axes.iter().map(|&axis| input.strides()[axis]).collect();
                Some(TensorLayout::new(input.dtype(), shape).with_strides(&strides))
            }
            ViewKind::Reshape if view.keeps_rows() => strides::regroup(&input, input.shape(), shape),
            _ => None,
        };
        self.guessed.extend(viewed.map(|layout| (view.out.id, layout)));
    }

    fn gemm(&mut self, fused: &Fused) -> Result<Gemm, Reason> {
        for stored in &fused.outputs {
            for tensor in &stored.tensors {
                self.guessed.insert(tensor.id, stored_layout(self.context, stored, tensor, self.pads_rows)?);
            }
        }
        let outputs = output_layouts(self.context, fused, self.pads_rows)?;
        let (epilogue, _) = epilogue::build(self.context, fused)?;
        describe(self.context, |tensor| self.layout(tensor), fused, &outputs, epilogue)
    }

    /// The same product as a layer, with and without a bias and a residual, and its two gradients. A tensor that is
    /// used twice has its gradients added up.
    fn relatives(&self, fused: &Fused) -> Result<Vec<Gemm>, Reason> {
        let matmul = &fused.matmul;
        let (a, b) = (self.layout(&matmul.lhs)?, self.layout(&matmul.rhs)?);
        let product = self.in_rows(&matmul.out, shape(self.context, &matmul.out))?;
        let (of_a, of_b) = (self.in_rows(&matmul.lhs, a.shape())?, self.in_rows(&matmul.rhs, b.shape())?);
        let bias = TensorLayout::new(product.dtype(), &product.shape()[product.shape().len() - 1..]);
        let add = Epilogue::bias(Activation::Identity);
        let add_twice =
            Epilogue::build(|graph| graph.store(graph.accumulator() + graph.input() + graph.input()))?;

        let forward = Gemm::new(a.clone(), b.clone(), [product.clone()]);
        let a_gradient = Gemm::new(product.clone(), b.transposed(), [of_a.clone()]).summing_batches();
        let b_gradient = Gemm::new(a.transposed(), product.clone(), [of_b]).summing_batches();
        let mut gemms = vec![forward.clone(), a_gradient.clone(), b_gradient];
        if settings().fusion {
            gemms.extend([
                forward.clone().with_epilogue(add.clone(), [bias.clone()]),
                forward.with_epilogue(add_twice, [bias, product]),
                a_gradient.with_epilogue(add, [of_a]),
            ]);
        }
        Ok(gemms.into_iter().map(|gemm| gemm.with_f32_policy(settings().f32_policy)).collect())
    }
}
