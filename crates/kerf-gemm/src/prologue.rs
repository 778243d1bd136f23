//! Computing a few rows of A inside the kernel that multiplies them, as a norm before a layer in generation.
//!
//! Each block finds the sums along those rows for itself, which takes less time than a launch.

use crate::{
    buffers::Buffers,
    error::Operand,
    gemm::Gemm,
    grouped::shares::{PAIR, divide_by_work, microseconds_together},
    operand::computed::Computation,
    plan::{Form, Forms, MainLoop, Plan, Tiling},
    planned::named,
};
use kerf_core::{
    Device, Side,
    launch::{self, Group, Queue},
};
use std::sync::Arc;

/// What a small launch of its own would add.
const LAUNCH_MICROSECONDS: f64 = 2.0;
/// The most elements of A. Every block computes them all.
const MAX_ELEMENTS: usize = 1 << 15;

/// Products with one A, whose kernel also runs the computation that makes it.
#[derive(Clone, Debug)]
pub struct ProloguePlan {
    computation: Computation,
    plans: Vec<Plan>,
    /// With this they take one launch, and each computes A. Otherwise the first stores it for the others.
    group: Option<Arc<Group>>,
}

impl Computation {
    /// The plan, unless it is expected to be slower than a launch of its own and then `products`, which take that many microseconds.
    pub fn before(self, products: &[Gemm], microseconds: f64, device: &Device) -> Option<ProloguePlan> {
        let forms = Forms::Only(&[Form::Other(MainLoop::Vector)]);
        let ranked = |gemm: &Gemm, share: &Device| {
            Some(gemm.ranked_among(share, forms).ok()?.filter(|plan| self.suits(plan)))
        };
        let can_group =
            device.has_async_stores && (2..=device.multiprocessors / PAIR).contains(&products.len());
        let (plans, time) = if can_group {
            let plans = divide_by_work(&Vec::from_iter(products), device, ranked)?;
            let time = microseconds_together(plans.iter());
            (plans, time)
        } else {
            let others = products[1..].iter().map(|gemm| gemm.plan(device).ok());
            let plans = [ranked(&products[0], device)?.next()]
                .into_iter()
                .chain(others)
                .collect::<Option<Vec<_>>>()?;
            let time = plans.iter().map(Plan::estimated_microseconds).sum();
            (plans, time)
        };
        let group = can_group.then(Arc::default);
        (time <= microseconds + LAUNCH_MICROSECONDS).then_some(ProloguePlan {
            computation: self,
            plans,
            group,
        })
    }

    /// Whether the thin operand of `plan` is just the output that stands for A, in whole accesses.
    fn suits(&self, Plan { problem, tiling, device, .. }: &Plan) -> bool {
        let (Tiling::Vector(code, _), a) = (tiling, &problem.operands[Side::A]) else { return false };
        let (made, matrices) = (&self.outputs[self.operand], &a.matrices);
        let tensors = problem.gemm.tensors().count() + self.inputs.len() + self.outputs.len();
        let row_stride = if problem.m == 1 { 0 } else { made.strides()[0] };
        (code.wide, a.source) == (Side::B, Operand::A)
            && a.packs.is_empty()
            && problem.batch.iter().all(|&extent| extent == 1)
            && made.shape() == [problem.m, problem.k]
            && (made.dtype(), made.offset()) == (matrices.dtype, matrices.offset)
            && [row_stride, made.strides()[1]] == [matrices.strides.row(), matrices.strides.column()]
            && matrices.dtype.is_float()
            && problem.k.is_multiple_of(code.width)
            && (1..=MAX_ELEMENTS).contains(&(problem.m * problem.k))
            && tensors + 2 <= device.max_bindings
    }
}

impl ProloguePlan {
    /// `own` are the computation's buffers. All must have been checked.
    pub fn enqueue(&self, queue: &mut Queue, own: &launch::Buffers, products: &launch::Buffers) {
        let each = Vec::from_iter(products.among(&self.plans).map(|(_, buffers)| named(&buffers)));
        let enqueue = |queue: &mut Queue, member: usize| {
            let (plan, buffers): (_, &Buffers) = (&self.plans[member], &each[member]);
            let computes = member == 0 || self.group.is_some();
            plan.queue_after(queue, buffers, computes.then_some((&self.computation, own)));
        };
        match &self.group {
            Some(group) => group.enqueue(queue, self.plans.len(), enqueue),
            None => (0..self.plans.len()).for_each(|member| enqueue(queue, member)),
        }
    }
}
