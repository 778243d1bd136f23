//! A launch of any kind: for a class of calls, for one call, and with its plan.

use super::{
    attention::Flash, convolution, cost::Cost, epilogue::Parts, gemm::Matmul, prefaced::Prefaced,
    refusal::Refusal, rows::Rows, scatter::Tensors, totalled::Totalled,
};
use crate::{
    ir::{Geometry, Layout, Size, Sizes},
    target::Target,
};
use kerf_core::{
    Device, TensorLayout,
    launch::{InTurn, Planned},
};
use kerf_gemm::{Computation, Convolution, ConvolutionPlan, Gemm, GroupedGemm, Plan, Shortlists};
use kerf_nn::{Reduction, Scan, Scatter, Slots, Sort, attention::Attention, limits::MIXED_SLOTS};
use std::sync::Arc;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Launch {
    /// Several of these two kinds may share a launch.
    Gemm(Vec<Matmul>),
    Rows(Vec<Rows>),
    Convolution(Parts, Arc<Geometry>),
    /// One GEMM or convolution, the totals of its output, and that output as a matrix.
    Totalled(Box<Launch>, Rows, Layout),
    /// A few rows, the output of theirs that is A, and the GEMMs that take it.
    Prefaced(Rows, usize, Vec<Matmul>),
    Attention(Flash),
    /// With its limit.
    Sort(Tensors, Size),
    Scatter(Tensors, Option<Reduction>),
    Scan(Tensors, Reduction),
}

/// A launch at one call's sizes. Equal problems have equal plans.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Problem {
    Gemm(Vec<Gemm>),
    Rows(Vec<kerf_nn::Problem>),
    Convolution(Box<Convolution>),
    Totalled(Box<Problem>, Box<kerf_nn::Problem>, TensorLayout),
    /// It has the rows in both forms.
    Prefaced(Box<kerf_nn::Problem>, Computation, Vec<Gemm>),
    Attention(Box<Attention>),
    Sort(Box<Sort>),
    Scatter(Box<Scatter>),
    Scan(Box<Scan>),
}

impl Launch {
    pub fn cost(&self, sizes: &Sizes) -> Cost {
        match self {
            Self::Gemm(members) | Self::Prefaced(.., members) => {
                Cost::of_all(members.iter().map(|matmul| matmul.cost(sizes)))
            }
            Self::Rows(members) => Cost::of_all(members.iter().map(|rows| rows.cost(sizes))),
            Self::Convolution(parts, geometry) => convolution::cost(parts, geometry, sizes),
            Self::Totalled(product, ..) => product.cost(sizes),
            Self::Attention(flash) => flash.cost(sizes),
            Self::Sort(tensors, _) | Self::Scatter(tensors, _) | Self::Scan(tensors, _) => {
                tensors.cost(sizes)
            }
        }
    }

    pub fn at(&self, sizes: &Sizes, target: &Target) -> Result<Problem, Refusal> {
        let device = target.device;
        Ok(match self {
            Self::Gemm(members) => {
                Problem::Gemm(members.iter().map(|matmul| matmul.at(sizes, target)).collect())
            }
            Self::Rows(members) => {
                Problem::Rows(members.iter().map(|rows| rows.at(sizes, &device)).collect::<Result<_, _>>()?)
            }
            Self::Convolution(parts, geometry) => {
                Problem::Convolution(convolution::at(parts, geometry, sizes, target).into())
            }
            Self::Totalled(product, totals, matrix) => Problem::Totalled(
                product.at(sizes, target)?.into(),
                totals.at(sizes, &device)?.into(),
                matrix.at(sizes),
            ),
            Self::Prefaced(rows, operand, members) => Problem::Prefaced(
                rows.at(sizes, &device)?.into(),
                rows.computation(*operand, sizes, &device).expect("its form is the same at any size"),
                members.iter().map(|matmul| matmul.at(sizes, target)).collect(),
            ),
            Self::Attention(flash) => Problem::Attention(flash.at(sizes, target).into()),
            Self::Sort(tensors, limit) => Problem::Sort(tensors.sort(*limit, sizes, device)?.into()),
            Self::Scatter(tensors, reduction) => {
                Problem::Scatter(tensors.scatter(*reduction, sizes, device)?.into())
            }
            Self::Scan(tensors, reduction) => Problem::Scan(tensors.scan(*reduction, sizes, device)?.into()),
        })
    }
}

impl Problem {
    /// `shortlists` make the search quick, for a caller whose sizes keep changing.
    pub fn plan(
        &self,
        device: &Device,
        shortlists: Option<&mut Shortlists>,
    ) -> Result<Box<dyn Planned>, Refusal> {
        Ok(match self {
            Self::Gemm(members) => products(members, device, shortlists)?.0,
            Self::Prefaced(rows, computation, members) => {
                let (products, microseconds) = products(members, device, shortlists)?;
                Box::new(Prefaced {
                    rows: Slots(vec![rows.plan(device)?.into()]),
                    operand: computation.operand,
                    products,
                    members: members.len(),
                    fused: computation.clone().before(members, microseconds, device),
                })
            }
            Self::Rows(members) => {
                let plans = members.iter().map(|problem| problem.plan(device).map(Arc::new));
                let plans = plans.collect::<Result<Vec<_>, _>>()?;
                // At other sizes than the recorded ones, the members may need different kernels.
                let mixes = plans.len() <= MIXED_SLOTS && plans.iter().all(|plan| plan.can_mix(device));
                if mixes || plans[1..].iter().all(|plan| plan.identity() == plans[0].identity()) {
                    Box::new(Slots(plans))
                } else {
                    Box::new(InTurn(plans.into_iter().map(|plan| Slots(vec![plan])).collect()))
                }
            }
            Self::Convolution(convolution) => Box::new(convolution.plan(device)?),
            Self::Totalled(product, totals, matrix) => {
                let (product, fused) = product.totalling(matrix, device, shortlists)?;
                let totals = Slots(vec![totals.plan(device)?.into()]);
                Box::new(Totalled { product, totals, fused })
            }
            Self::Attention(attention) => Box::new(attention.plan(device)?),
            Self::Sort(sort) => sort.clone(),
            Self::Scatter(scatter) => scatter.clone(),
            Self::Scan(scan) => scan.clone(),
        })
    }

    /// The plan of a product, and one whose epilogue totals its output `matrix`, if that is worth it.
    fn totalling(
        &self,
        matrix: &TensorLayout,
        device: &Device,
        shortlists: Option<&mut Shortlists>,
    ) -> Result<(Arc<dyn Planned>, Option<Plan>), Refusal> {
        let can_total = |plan: &Plan| plan.can_total(matrix);
        let alone =
            |plan: &ConvolutionPlan| <&[Plan; 1]>::try_from(plan.products()).ok().map(|[one]| one.clone());
        let (product, best, fused): (Arc<dyn Planned>, _, _) = match (self, shortlists) {
            (Self::Gemm(members), Some(known)) => {
                let best = members[0].plan_near(device, known)?;
                (Arc::new(best.clone()), Some(best), None)
            }
            (Self::Gemm(members), None) => {
                let best = members[0].plan(device)?;
                (Arc::new(best.clone()), Some(best), members[0].plan_among(device, can_total)?)
            }
            (Self::Convolution(convolution), _) => {
                let plan = convolution.plan(device)?;
                let (best, fused) = (alone(&plan), convolution.plan_among(device, can_total)?);
                (Arc::new(plan), best, fused.as_ref().and_then(alone))
            }
            _ => unreachable!("only a product is totalled"),
        };
        let is_worth = |fused: &Plan| {
            can_total(fused) && best.as_ref().is_some_and(|best| fused.is_worth_totalling(best))
        };
        Ok((product, fused.or(best.clone()).filter(is_worth)))
    }
}

/// The plan of GEMMs that may share a launch, and the microseconds that are expected of it.
fn products(
    members: &[Gemm],
    device: &Device,
    shortlists: Option<&mut Shortlists>,
) -> Result<(Box<dyn Planned>, f64), Refusal> {
    if let [gemm] = members {
        let plan = shortlists.map_or_else(|| gemm.plan(device), |known| gemm.plan_near(device, known))?;
        let time = plan.estimated_microseconds();
        return Ok((Box::new(plan), time));
    }
    let group = GroupedGemm::new(members.to_vec());
    let plan = shortlists.map_or_else(|| group.plan(device), |known| group.plan_near(device, known))?;
    let time = plan.estimated_microseconds();
    Ok((Box::new(plan), time))
}
