//! What each of Burn's operations means to Kerf.

use burn_ir::*;
use burn_std::{BoolStore, DType};
use kerf_gemm::{Binary, DType as KerfType, Unary};

#[derive(Clone, Debug)]
pub enum Meaning {
    Matmul(MatmulOpIr),
    ElementWise(ElementWise),
    View(View),
    Sum(Sum),
    Drop,
    /// Anything else. A `movable` one may run earlier than it stands.
    Other {
        movable: bool,
    },
}

/// An operation that an epilogue can compute.
#[derive(Clone, Debug)]
pub struct ElementWise {
    pub name: &'static str,
    pub function: Function,
    pub tensors: Vec<TensorIr>,
    /// Placeholders: the values come with each call. They follow the tensors as arguments.
    pub scalars: Vec<ScalarIr>,
    pub out: TensorIr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Unary(Unary),
    Arithmetic(Binary),
    /// `swapped` exchanges the arguments, and `negated` inverts the result.
    Compare {
        test: Binary,
        swapped: bool,
        negated: bool,
    },
    Reciprocal,
    /// Of a tensor, a mask, and the value where the mask is set.
    Replace,
    Clamp,
    Cast,
    Not,
    Or,
    /// Its one scalar.
    Full,
    Constant(f32),
}

/// A sum over `axes`, which stay in the result with length 1.
#[derive(Clone, Debug)]
pub struct Sum {
    pub input: TensorIr,
    pub axes: Vec<usize>,
    pub out: TensorIr,
}

impl Sum {
    pub fn is_over_batch(&self) -> bool {
        self.axes.iter().all(|axis| axis + 2 < self.out.shape.len())
    }

    /// Whether it adds up all rows of all matrices, as a bias's gradient does.
    pub fn is_over_rows(&self) -> bool {
        let [rows @ .., columns] = &self.out.shape[..] else { return false };
        // A lone column is a sum of everything, which Burn does well.
        !rows.is_empty() && rows.iter().all(|&extent| extent == ONE) && *columns != ONE
    }
}

/// An operation that moves no data, if the strides allow.
#[derive(Clone, Debug)]
pub struct View {
    pub input: TensorIr,
    pub out: TensorIr,
    pub kind: ViewKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ViewKind {
    Reshape,
    /// Which axis of the input each axis of the output is.
    Permute(Vec<usize>),
    Expand,
}

/// Shapes in the stream are relative: equal lengths have equal numbers, and length 1 has this one.
pub const ONE: usize = 0;

impl View {
    /// Whether it only regroups the rows, and leaves the elements in their order.
    pub fn keeps_rows(&self) -> bool {
        let in_order = match &self.kind {
            ViewKind::Reshape => true,
            ViewKind::Permute(axes) => axes.iter().filter(|&&axis| self.input.shape[axis] != ONE).is_sorted(),
            ViewKind::Expand => false,
        };
        in_order && self.input.shape.last() == self.out.shape.last()
    }
}

pub fn as_matmul(operation: &OperationIr) -> Option<&MatmulOpIr> {
    match operation {
        OperationIr::Float(_, FloatOperationIr::Matmul(matmul)) => Some(matmul),
        _ => None,
    }
}

/// Whether `operation` takes the next numbers of the device's generator.
pub fn is_draw(operation: &OperationIr) -> bool {
    matches!(
        operation,
        OperationIr::Float(_, FloatOperationIr::Random(_))
            | OperationIr::NumericInt(_, NumericOperationIr::IntRandom(_))
    )
}

/// The tensor that `operation` sends to other devices, if it is an all-reduce.
pub fn all_reduced(operation: &OperationIr) -> Option<&TensorIr> {
    match operation {
        OperationIr::Distributed(DistributedOperationIr::AllReduce(reduce)) => Some(&reduce.tensor),
        _ => None,
    }
}

pub fn meaning(operation: &OperationIr) -> Meaning {
    let known = match operation {
        OperationIr::Float(_, FloatOperationIr::Matmul(matmul)) => Some(Meaning::Matmul(matmul.clone())),
        OperationIr::Drop(_) => Some(Meaning::Drop),
        OperationIr::Float(_, operation) => float(operation),
        OperationIr::NumericFloat(_, operation) => numeric(operation),
        OperationIr::BaseFloat(operation) | OperationIr::BaseBool(operation) => base(operation),
        OperationIr::Bool(operation) => boolean(operation),
        _ => None,
    };
    known.unwrap_or(Meaning::Other {
        movable: !matches!(operation, OperationIr::Custom(_) | OperationIr::Distributed(_)),
    })
}

/// How Kerf reads a tensor of Burn's type, unless it is quantized.
pub fn kerf_dtype(dtype: DType) -> Option<KerfType> {
    Some(match dtype {
        DType::F64 => KerfType::F64,
        DType::F32 | DType::Flex32 => KerfType::F32,
        DType::F16 => KerfType::F16,
        DType::BF16 => KerfType::BF16,
        DType::I64 => KerfType::I64,
        DType::I32 => KerfType::I32,
        DType::I16 => KerfType::I16,
        DType::I8 => KerfType::I8,
        DType::U64 => KerfType::U64,
        DType::U32 | DType::Bool(BoolStore::U32) => KerfType::U32,
        DType::U16 => KerfType::U16,
        DType::U8 | DType::Bool(BoolStore::U8 | BoolStore::Native) => KerfType::U8,
        DType::QFloat(_) => return None,
    })
}

/// Whether an epilogue, which computes in f32, can hold values of this type.
pub fn fits_epilogue(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::Flex32 | DType::Bool(_))
}

fn element_wise(
    name: &'static str,
    function: Function,
    tensors: &[&TensorIr],
    scalars: &[ScalarIr],
    out: &TensorIr,
) -> Option<Meaning> {
    let fits = tensors.iter().chain([&out]).all(|tensor| fits_epilogue(tensor.dtype));
    let tensors = tensors.iter().map(|&tensor| tensor.clone()).collect();
    fits.then(|| {
        Meaning::ElementWise(ElementWise {
            name,
            function,
            tensors,
            scalars: scalars.to_vec(),
            out: out.clone(),
        })
    })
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
        _ => None,
    }
}

fn numeric(operation: &NumericOperationIr) -> Option<Meaning> {
    use {
        Binary::{Less, LessOrEqual},
        Function::Arithmetic,
        NumericOperationIr::*,
    };
    let sum = |input: &TensorIr, axes: &[usize], out: &TensorIr| {
        Some(Meaning::Sum(self::Sum { input: input.clone(), axes: axes.to_vec(), out: out.clone() }))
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
        SumDim(op) => sum(&op.input, &[op.axis], &op.out),
        SumDims(op) => sum(&op.input, &op.axes, &op.out),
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
            let source = |axis| {
                if axis == op.dim1 {
                    op.dim2
                } else if axis == op.dim2 {
                    op.dim1
                } else {
                    axis
                }
            };
            view(&op.input, &op.out, ViewKind::Permute((0..op.out.shape.len()).map(source).collect()))
        }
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
        Zeros(op) => element_wise("zeros", Function::Constant(0.0), &[], &[], &op.out),
        _ => None,
    }
}

fn boolean(operation: &BoolOperationIr) -> Option<Meaning> {
    use BoolOperationIr::*;
    match operation {
        IntoFloat(op) => cast(op),
        Not(op) => unary("not", Function::Not, op),
        And(op) => binary("and", Function::Arithmetic(Binary::Mul), op),
        Or(op) => binary("or", Function::Or, op),
        Xor(op) => binary("xor", compare(Binary::Equal, false, true), op),
        IntoInt(_) => None,
    }
}
