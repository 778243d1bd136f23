//! The operations whose results come from other places than their own.

use super::{Pool, is_computed};
use burn_ir::*;
use kerf_nn::Reduction;

#[derive(Clone, Debug)]
pub enum Indexing {
    Cat(CatOpIr),
    Flip(FlipOpIr),
    Pad(PadOpIr),
    /// With the number of each axis's range.
    SliceAssign(SliceAssignOpIr, Vec<usize>),
    Select(SelectOpIr),
    Gather(GatherOpIr),
    GatherNd(GatherNdOpIr),
    SelectAssign(SelectAssignOpIr),
    Scatter(ScatterOpIr),
    ScatterNd(ScatterNdOpIr),
    Scan(Reduction, DimOpIr),
    /// The largest elements along an axis, their places, or both.
    Top {
        input: TensorIr,
        axis: usize,
        values: Option<TensorIr>,
        indices: Option<TensorIr>,
    },
    Pool(Pool),
}

impl Indexing {
    pub fn of(operation: &OperationIr) -> Option<Self> {
        use OperationIr::*;
        let indexing = match operation {
            BaseFloat(operation) | BaseInt(operation) | BaseBool(operation) => Self::base(operation),
            NumericFloat(_, operation) | NumericInt(_, operation) => Self::numeric(operation),
            Module(operation) => Pool::of(operation).map(Self::Pool),
            _ => None,
        };
        indexing
            .filter(|_| operation.inputs().chain(operation.outputs()).all(|tensor| is_computed(tensor.dtype)))
    }

    fn base(operation: &BaseOperationIr) -> Option<Self> {
        use BaseOperationIr::*;
        Some(match operation {
            Cat(op) => Self::Cat(op.clone()),
            Flip(op) => Self::Flip(op.clone()),
            SliceAssign(op) => {
                Self::SliceAssign(op.clone(), op.ranges.iter().map(|range| range.start as usize).collect())
            }
            Select(op) => Self::Select(op.clone()),
            Gather(op) => Self::Gather(op.clone()),
            GatherNd(op) => Self::GatherNd(op.clone()),
            SelectAssign(op) => Self::SelectAssign(op.clone()),
            Scatter(op) => Self::Scatter(op.clone()),
            ScatterNd(op) => Self::ScatterNd(op.clone()),
            _ => return None,
        })
    }

    fn numeric(operation: &NumericOperationIr) -> Option<Self> {
        use NumericOperationIr::*;
        let top = |input: &TensorIr, axis, values: Option<&TensorIr>, indices: Option<&TensorIr>| Self::Top {
            input: input.clone(),
            axis,
            values: values.cloned(),
            indices: indices.cloned(),
        };
        Some(match operation {
            Pad(op) => Self::Pad(op.clone()),
            CumSum(op) => Self::Scan(Reduction::Sum, op.clone()),
            CumProd(op) => Self::Scan(Reduction::Product, op.clone()),
            CumMax(op) => Self::Scan(Reduction::Max, op.clone()),
            CumMin(op) => Self::Scan(Reduction::Min, op.clone()),
            TopK(op) => top(&op.input, op.axis, Some(&op.out), None),
            ArgTopK(op) => top(&op.input, op.axis, None, Some(&op.out)),
            TopKWithIndices(op) => top(&op.tensor, op.dim, Some(&op.out), Some(&op.out_indices)),
            _ => return None,
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Cat(_) => "cat",
            Self::Flip(_) => "flip",
            Self::Pad(_) => "pad",
            Self::SliceAssign(..) => "slice_assign",
            Self::Select(_) => "select",
            Self::Gather(_) | Self::GatherNd(_) => "gather",
            Self::SelectAssign(_) => "select_assign",
            Self::Scatter(_) | Self::ScatterNd(_) => "scatter",
            Self::Scan(..) => "scan",
            Self::Top { .. } => "topk",
            Self::Pool(_) => "pool",
        }
    }
}
