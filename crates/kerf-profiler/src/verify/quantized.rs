//! Quantized weights, on each loop that dequantizes them and through a copy.

use super::{
    case::{Case, Data},
    epilogues,
    family::Family,
    group::Group,
    grouped,
    views::{COLUMNS, ROWS, Spacing},
};
use anyhow::Result;
use cubecl::prelude::Client;
use kerf_gemm::{DType, Device, MainLoop, PackedAxis, Plan, Quantization, QuantizedType};
use std::collections::HashSet;

/// The batch and M, and then the words along the packed axis and the values across it. They make one word, whole
/// patches in one step and in several, ragged tiles, and sizes that only the portable kernels take.
const SIZES: [[usize; 4]; 6] =
    [[1, 1, 1, 1], [1, 5, 4, 16], [1, 16, 68, 1096], [2, 9, 292, 72], [1, 35, 36, 40], [1, 7, 17, 35]];

#[derive(Clone, Copy)]
struct Scheme {
    values: QuantizedType,
    axis: PackedAxis,
    /// Along the packed axis and across it.
    block: Option<[usize; 2]>,
    scales: DType,
}

impl Scheme {
    fn case(&self, family: Family, [batch, m, words, across]: [usize; 4]) -> Case {
        let as_k_and_n = |[along, across]: [usize; 2]| {
            if self.axis == PackedAxis::K { [along, across] } else { [across, along] }
        };
        let [k, n] = as_k_and_n([words * self.values.per_word(), across]);
        let view = if self.axis == PackedAxis::K { COLUMNS } else { ROWS }.spaced(Spacing::Padded);
        let block = self.block.map(as_k_and_n);
        let scales = view
            .layout(self.scales, &block.map_or([1, 1], |block| [k.div_ceil(block[0]), n.div_ceil(block[1])]));
        let quantization = block
            .into_iter()
            .fold(Quantization::new(self.values, self.axis, scales.clone()), Quantization::with_block);
        Case {
            b: view.layout(DType::U32, &as_k_and_n([words, across])),
            quantized: Some((quantization, scales)),
            ..Case::new(family, &[batch, m, k], &[k, n], [ROWS.spaced(Spacing::Padded); 3])
        }
    }
}

/// Runs each height, pairing and schedule of the loops that dequantize, and the preferred plan of those that take a copy.
fn run(client: &Client, case: &Case) -> Result<usize> {
    let mut seen = HashSet::new();
    let kind = |plan: &Plan| {
        let name = plan.to_string();
        let height = (plan.main_loop() == MainLoop::MixedInput).then(|| plan.tile()[0]);
        (!name.contains("pack-b")).then(|| (plan.main_loop(), height, name.contains("share-a"), plan.split()))
    };
    case.run(
        client,
        case.gemm().candidates(&Device::of(client))?.into_iter().filter(|plan| seen.insert(kind(plan))),
    )
}

pub fn groups(families: &[Family]) -> Vec<Group> {
    let has_tensor_cores = families.iter().any(|family| family.main_loop == MainLoop::TensorOp);
    let mut groups = Vec::new();
    for &family in
        families.iter().filter(|family| family.main_loop == MainLoop::Simt && family.takes_epilogues())
    {
        let is_usual = family.dtype == if has_tensor_cores { DType::BF16 } else { DType::F32 };
        let blocks = [(Some([32, 1]), DType::F32), (None, DType::F32), (Some([24, 3]), family.dtype)];
        for values in [QuantizedType::Int8, QuantizedType::Int4] {
            for axis in [PackedAxis::N, PackedAxis::K] {
                let schemes = blocks.map(|(block, scales)| Scheme { values, axis, block, scales });
                groups.push(Group::new(
                    format!("quantized/{}/{values}/along-{axis}", family.dtype),
                    move |client| {
                        // Each scheme is other kernels, so only the first gets every size.
                        let sizes =
                            SIZES.iter().filter(|_| is_usual).map(|&size| schemes[0].case(family, size));
                        let real = |scheme: &Scheme| Case {
                            data: Data::Normal,
                            ..scheme.case(family, [1, 3, 68, 136])
                        };
                        let others = schemes.iter().take(if is_usual { 3 } else { 1 }).map(real);
                        sizes.chain(others).map(|case| run(client, &case)).sum()
                    },
                ));
            }
        }
        for values in [QuantizedType::E4M3, QuantizedType::E5M2] {
            groups.push(Group::new(format!("quantized/{}/{values}", family.dtype), move |client| {
                // Each column has one of the 256 codes in one row, so each is an element of the product.
                let value = |operand, row, column| match operand {
                    0 => (1 + row) as f64,
                    _ if row == column % 32 => f64::from(0x0302_0100 + 0x0404_0404 * column as u32),
                    _ => 0.0,
                };
                let scheme = Scheme { values, axis: PackedAxis::N, block: Some([32, 1]), scales: DType::F32 };
                run(client, &Case { data: Data::Exactly(value), ..scheme.case(family, [1, 2, 64, 32]) })
            }));
        }
        if is_usual && families.iter().any(|family| family.main_loop == MainLoop::Hopper) {
            groups.extend(tall(family));
            groups.push(Group::new(format!("quantized/{}/grouped", family.dtype), move |client| {
                let scheme = Scheme {
                    values: QuantizedType::Int4,
                    axis: PackedAxis::N,
                    block: Some([32, 1]),
                    scales: DType::F32,
                };
                let family = Family { main_loop: MainLoop::MixedInput, ..family };
                grouped::run(
                    client,
                    &[68, 20, 4].map(|words| scheme.case(family, [1, 21, words, 392])),
                    |_| true,
                )
            }));
        }
        if is_usual {
            groups.push(Group::new(format!("quantized/{}/epilogue", family.dtype), move |client| {
                let scheme = Scheme {
                    values: QuantizedType::Int4,
                    axis: PackedAxis::N,
                    block: Some([32, 1]),
                    scales: DType::F32,
                };
                let case = scheme.case(family, [1, 6, 20, 2056]);
                run(
                    client,
                    &case
                        .with_tail(|output| epilogues::kept_relu(&ROWS.layout(family.dtype, &[160]), output)),
                )
            }));
        }
    }
    groups
}

/// Every height of Hopper's tile, more tiles than multiprocessors, and blocks of scales of each shape.
fn tall(family: Family) -> impl Iterator<Item = Group> {
    let blocks = [None, Some([32, 1]), Some([8, 2]), Some([128, 16]), Some([24, 3])];
    let formats = [QuantizedType::Int8, QuantizedType::Int4]
        .into_iter()
        .flat_map(|values| [PackedAxis::N, PackedAxis::K].map(|axis| (values, axis)));
    formats.map(move |(values, axis)| {
        Group::new(format!("quantized/{}/{values}/tall-along-{axis}", family.dtype), move |client| {
            let schemes = blocks.map(|block| Scheme { values, axis, block, scales: DType::F32 });
            let cases = schemes.iter().map(|scheme| scheme.case(family, [1, 270, 52, 200]));
            let many_tiles = schemes[1].case(family, [3, 333, 100, 392]);
            cases.chain([many_tiles]).map(|case| run(client, &case)).sum()
        })
    })
}
