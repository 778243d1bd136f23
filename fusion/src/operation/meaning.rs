//! From Burn's IR to a [`Meaning`].

use super::{
    ElementWise, Function, Indexing, Meaning, Reduce, Update, View, ViewKind, convolution::as_convolution,
    is_computed, is_integer,
};
use burn_ir::*;
use kerf_compiler::ops::Fold;
use kerf_core::expr::{Binary, Integral, Unary};

pub fn meaning(operation: &OperationIr) -> Meaning {
    if let Some(indexing) = Indexing::of(operation) {
        return Meaning::Indexing(indexing.into());
    }
    let known = match operation {
        OperationIr::Float(_, FloatOperationIr::Matmul(matmul)) => Some(Meaning::Matmul(matmul.clone())),
        OperationIr::Custom(CustomOpIr { id, inputs, outputs, scalars }) if let Ok(method) = id.parse() => {
            let (inputs, outputs, scalars) = (inputs.clone(), outputs.clone(), scalars.clone());
            Some(Meaning::Update(Update { method, inputs, outputs, scalars }))
        }
        OperationIr::Custom(CustomOpIr { id, inputs, .. }) => {
            id.parse().ok().map(|note| Meaning::Note(note, inputs.clone()))
        }
        OperationIr::Module(ModuleOperationIr::Attention(call)) => {
            Some(Meaning::Attention(Box::new(call.clone())))
        }
        OperationIr::Module(
            ModuleOperationIr::Conv1dBiasBackward(Conv1dBiasBackwardOpIr { output_grad, out, .. })
            | ModuleOperationIr::Conv2dBiasBackward(Conv2dBiasBackwardOpIr { output_grad, out, .. })
            | ModuleOperationIr::Conv3dBiasBackward(Conv3dBiasBackwardOpIr { output_grad, out, .. }),
        ) => reduce(
            "sum",
            Fold::Sum,
            output_grad,
            Some(&[0, 2, 3, 4][..output_grad.shape.len() - 1]),
            [Some(out), None],
        ),
        OperationIr::Module(_) => as_convolution(operation).map(Box::new).map(Meaning::Convolution),
        OperationIr::Init(_) => Some(Meaning::Upload),
        OperationIr::Drop(_) => Some(Meaning::Drop),
        OperationIr::Float(_, operation) => float(operation),
        OperationIr::NumericFloat(_, operation) | OperationIr::NumericInt(_, operation) => numeric(operation),
        OperationIr::Int(operation) => integer(operation),
        // Burn files some operations on floats under integers, so only the tensors' types tell.
        OperationIr::BaseFloat(operation)
        | OperationIr::BaseInt(operation)
        | OperationIr::BaseBool(operation) => base(operation),
        OperationIr::Bool(operation) => boolean(operation),
        _ => None,
    };
    known.unwrap_or(Meaning::Other {
        is_barrier: matches!(operation, OperationIr::Custom(_) | OperationIr::Distributed(_)),
    })
}

fn element_wise(
    name: &'static str,
    function: Function,
    tensors: &[&TensorIr],
    scalars: &[ScalarIr],
    out: &TensorIr,
) -> Option<Meaning> {
    let fits = tensors.iter().chain([&out]).all(|tensor| is_computed(tensor.dtype));
    let (tensors, scalars) = (tensors.iter().map(|&tensor| tensor.clone()).collect(), scalars.to_vec());
    fits.then(|| Meaning::ElementWise(ElementWise { name, function, tensors, scalars, out: out.clone() }))
}

fn unary(name: &'static str, function: Function, operation: &UnaryOpIr) -> Option<Meaning> {
    element_wise(name, function, &[&operation.input], &[], &operation.out)
}

fn binary(name: &'static str, function: Function, operation: &BinaryOpIr) -> Option<Meaning> {
    element_wise(name, function, &[&operation.lhs, &operation.rhs], &[], &operation.out)
}

fn scalar(name: &'static str, function: Function, operation: &ScalarOpIr) -> Option<Meaning> {
    element_wise(name, function, &[&operation.lhs], &[operation.rhs], &operation.out)
}

fn cast(operation: &CastOpIr) -> Option<Meaning> {
    element_wise("cast", Function::Cast, &[&operation.input], &[], &operation.out)
}

fn compare(test: Binary, swapped: bool, negated: bool) -> Function {
    Function::Compare { test, swapped, negated }
}

fn reduce(
    name: &'static str,
    fold: Fold,
    input: &TensorIr,
    axes: Option<&[usize]>,
    [out, index]: [Option<&TensorIr>; 2],
) -> Option<Meaning> {
    let (axes, out, index) = (axes.map(<[usize]>::to_vec), out.cloned(), index.cloned());
    is_computed(input.dtype)
        .then(|| Meaning::Reduce(Reduce { name, fold, input: input.clone(), axes, out, index }))
}

fn of_all(name: &'static str, fold: Fold, operation: &ReduceOpIr) -> Option<Meaning> {
    reduce(name, fold, &operation.input, None, [Some(&operation.out), None])
}

fn along(name: &'static str, fold: Fold, operation: &ReduceDimOpIr) -> Option<Meaning> {
    reduce(name, fold, &operation.input, Some(&[operation.axis]), [Some(&operation.out), None])
}

fn index(name: &'static str, fold: Fold, operation: &ReduceDimOpIr) -> Option<Meaning> {
    reduce(name, fold, &operation.input, Some(&[operation.axis]), [None, Some(&operation.out)])
}

fn with_index(name: &'static str, fold: Fold, operation: &ReduceDimWithIndicesOpIr) -> Option<Meaning> {
    let results = [Some(&operation.out), Some(&operation.out_indices)];
    reduce(name, fold, &operation.tensor, Some(&[operation.dim]), results)
}

fn float(operation: &FloatOperationIr) -> Option<Meaning> {
    use FloatOperationIr::*;
    match operation {
        Exp(op) => unary("exp", Function::Unary(Unary::Exp), op),
        Log(op) => unary("log", Function::Unary(Unary::Log), op),
        Log1p(op) => unary("log1p", Function::Unary(Unary::Log1p), op),
        Erf(op) => unary("erf", Function::Unary(Unary::Erf), op),
        Sqrt(op) => unary("sqrt", Function::Unary(Unary::Sqrt), op),
        Tanh(op) => unary("tanh", Function::Unary(Unary::Tanh), op),
        Sin(op) => unary("sin", Function::Unary(Unary::Sin), op),
        Cos(op) => unary("cos", Function::Unary(Unary::Cos), op),
        Recip(op) => unary("recip", Function::Reciprocal, op),
        Powf(op) => binary("powf", Function::Arithmetic(Binary::Pow), op),
        PowfScalar(op) => scalar("powf_scalar", Function::Arithmetic(Binary::Pow), op),
        IsNan(op) => unary("is_nan", Function::Unary(Unary::IsNan), op),
        IsInf(op) => unary("is_inf", Function::IsInfinite, op),
        Floor(op) => unary("floor", Function::Rounding(Unary::Floor), op),
        Ceil(op) => unary("ceil", Function::Rounding(Unary::Ceil), op),
        Trunc(op) => unary("trunc", Function::Rounding(Unary::Trunc), op),
        Round(op) => unary("round", Function::Rounding(Unary::Round), op),
        IntoInt(op) => cast(op),
        Random(op) => random(op),
        _ => None,
    }
}

fn random(RandomOpIr { out, distribution }: &RandomOpIr) -> Option<Meaning> {
    is_computed(out.dtype).then(|| Meaning::Random(out.clone(), *distribution))
}

fn integer(operation: &IntOperationIr) -> Option<Meaning> {
    use {IntOperationIr::*, Integral::*};
    let of = Function::Integral;
    match operation {
        IntoFloat(op) => cast(op),
        BitwiseAnd(op) => binary("bitwise_and", of(And), op),
        BitwiseOr(op) => binary("bitwise_or", of(Or), op),
        BitwiseXor(op) => binary("bitwise_xor", of(Xor), op),
        BitwiseLeftShift(op) => binary("left_shift", of(ShiftLeft), op),
        BitwiseRightShift(op) => binary("right_shift", of(ShiftRight), op),
        BitwiseAndScalar(op) => scalar("bitwise_and", of(And), op),
        BitwiseOrScalar(op) => scalar("bitwise_or", of(Or), op),
        BitwiseXorScalar(op) => scalar("bitwise_xor", of(Xor), op),
        BitwiseLeftShiftScalar(op) => scalar("left_shift", of(ShiftLeft), op),
        BitwiseRightShiftScalar(op) => scalar("right_shift", of(ShiftRight), op),
        BitwiseNot(op) => unary("bitwise_not", Function::Complement, op),
        Matmul(_) => None,
    }
}

fn numeric(operation: &NumericOperationIr) -> Option<Meaning> {
    use {
        Binary::{Less, LessOrEqual},
        Function::Arithmetic,
        NumericOperationIr::*,
    };
    match operation {
        Add(op) => binary("add", Arithmetic(Binary::Add), op),
        Sub(op) => binary("sub", Arithmetic(Binary::Sub), op),
        Mul(op) => binary("mul", Arithmetic(Binary::Mul), op),
        Div(op) => binary("div", Arithmetic(Binary::Div), op),
        AddScalar(op) => scalar("add_scalar", Arithmetic(Binary::Add), op),
        SubScalar(op) => scalar("sub_scalar", Arithmetic(Binary::Sub), op),
        MulScalar(op) => scalar("mul_scalar", Arithmetic(Binary::Mul), op),
        DivScalar(op) => scalar("div_scalar", Arithmetic(Binary::Div), op),
        Rem(op) if is_integer(op.out.dtype) => binary("remainder", Function::Integral(Integral::Rem), op),
        RemScalar(op) if is_integer(op.out.dtype) => {
            scalar("remainder", Function::Integral(Integral::Rem), op)
        }
        Powi(op) if is_integer(op.out.dtype) => binary("powi", Arithmetic(Binary::Pow), op),
        PowiScalar(op) if is_integer(op.out.dtype) => scalar("powi", Arithmetic(Binary::Pow), op),
        IntRandom(op) => random(op),
        Abs(op) => unary("abs", Function::Unary(Unary::Abs), op),
        Neg(op) => unary("neg", Function::Unary(Unary::Neg), op),
        Lower(op) => binary("lower", compare(Less, false, false), op),
        LowerEqual(op) => binary("lower_equal", compare(LessOrEqual, false, false), op),
        Greater(op) => binary("greater", compare(Less, true, false), op),
        GreaterEqual(op) => binary("greater_equal", compare(LessOrEqual, true, false), op),
        LowerElem(op) => scalar("lower_elem", compare(Less, false, false), op),
        LowerEqualElem(op) => scalar("lower_equal_elem", compare(LessOrEqual, false, false), op),
        GreaterElem(op) => scalar("greater_elem", compare(Less, true, false), op),
        GreaterEqualElem(op) => scalar("greater_equal_elem", compare(LessOrEqual, true, false), op),
        Clamp(op) => element_wise("clamp", Function::Clamp, &[&op.tensor], &[op.min, op.max], &op.out),
        Full(op) => element_wise("full", Function::Full, &[], &[op.value], &op.out),
        Sum(op) => of_all("sum", Fold::Sum, op),
        SumDim(op) => along("sum", Fold::Sum, op),
        SumDims(op) => reduce("sum", Fold::Sum, &op.input, Some(&op.axes), [Some(&op.out), None]),
        Mean(op) => of_all("mean", Fold::Mean, op),
        MeanDim(op) => along("mean", Fold::Mean, op),
        Prod(op) => of_all("prod", Fold::Product, op),
        ProdDim(op) => along("prod", Fold::Product, op),
        Max(op) => of_all("max", Fold::Max, op),
        MaxDim(op) => along("max", Fold::Max, op),
        MaxDimWithIndices(op) => with_index("max", Fold::Max, op),
        ArgMax(op) => index("argmax", Fold::Max, op),
        Min(op) => of_all("min", Fold::Min, op),
        MinDim(op) => along("min", Fold::Min, op),
        MinDimWithIndices(op) => with_index("min", Fold::Min, op),
        ArgMin(op) => index("argmin", Fold::Min, op),
        MaxAbs(op) => of_all("max_abs", Fold::MaxAbs, op),
        MaxAbsDim(op) => along("max_abs", Fold::MaxAbs, op),
        _ => None,
    }
}

fn base(operation: &BaseOperationIr) -> Option<Meaning> {
    use BaseOperationIr::*;
    let view = |input: &TensorIr, out: &TensorIr, kind| {
        Some(Meaning::View(View { input: input.clone(), out: out.clone(), kind }))
    };
    match operation {
        Reshape(op) => view(&op.input, &op.out, ViewKind::Reshape),
        Expand(op) => view(&op.input, &op.out, ViewKind::Expand),
        Permute(op) => view(&op.input, &op.out, ViewKind::Permute(op.axes.clone())),
        SwapDims(op) => {
            let mut axes = Vec::from_iter(0..op.out.shape.len());
            axes.swap(op.dim1, op.dim2);
            view(&op.input, &op.out, ViewKind::Permute(axes))
        }
        RepeatDim(op) if is_computed(op.out.dtype) => view(&op.tensor, &op.out, ViewKind::Repeat(op.dim)),
        Slice(op) if is_computed(op.out.dtype) => view(
            &op.tensor,
            &op.out,
            ViewKind::Slice(op.ranges.iter().map(|range| range.start as usize).collect()),
        ),
        Unfold(op) => view(&op.input, &op.out, ViewKind::Unfold { axis: op.dim, step: op.step }),
        Any(op) => of_all("any", Fold::Any, op),
        AnyDim(op) => along("any", Fold::Any, op),
        All(op) => of_all("all", Fold::All, op),
        AllDim(op) => along("all", Fold::All, op),
        MaskFill(op) => {
            element_wise("mask_fill", Function::Replace, &[&op.tensor, &op.mask], &[op.value], &op.out)
        }
        MaskWhere(op) => {
            element_wise("mask_where", Function::Replace, &[&op.tensor, &op.mask, &op.value], &[], &op.out)
        }
        Equal(op) => binary("equal", compare(Binary::Equal, false, false), op),
        NotEqual(op) => binary("not_equal", compare(Binary::Equal, false, true), op),
        EqualElem(op) => scalar("equal_elem", compare(Binary::Equal, false, false), op),
        NotEqualElem(op) => scalar("not_equal_elem", compare(Binary::Equal, false, true), op),
        Cast(op) => cast(op),
        Ones(op) => element_wise("ones", Function::Constant(1.0), &[], &[], &op.out),
        Zeros(op) | Empty(op) => element_wise("zeros", Function::Constant(0.0), &[], &[], &op.out),
        _ => None,
    }
}

fn boolean(operation: &BoolOperationIr) -> Option<Meaning> {
    use BoolOperationIr::*;
    match operation {
        IntoFloat(op) | IntoInt(op) => cast(op),
        Not(op) => unary("not", Function::Not, op),
        And(op) => binary("and", Function::Arithmetic(Binary::Mul), op),
        Or(op) => binary("or", Function::Or, op),
        Xor(op) => binary("xor", compare(Binary::Equal, false, true), op),
    }
}
