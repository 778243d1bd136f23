//! From a window's operations to the compiler's graph, one to one. What Kerf cannot compute becomes external work.

mod element_wise;
mod external;
mod importer;
mod indexing;
mod notes;
mod operations;
mod products;
mod quantized;
mod random;
mod sizes;
mod update;
mod work;

pub use sizes::{Sizes, argument_name, arguments};
pub use work::BurnsWork;

use crate::{
    operation::{Meaning, Note},
    reason::Reason,
    trace::{self, Trace},
};
use burn_ir::{FloatOperationIr, OperationIr, TensorId, TensorIr};
use importer::{Entry, Importer, dtype};
use kerf_compiler::{
    Target,
    ir::{Builder, Graph, Input, Op, Size, strides::Map},
};
use std::collections::HashSet;

/// What Burn must know of a graph, to run its program.
pub struct Bindings {
    /// By the numbers of the graph's external work.
    pub burns: Vec<BurnsWork>,
    /// The tensor of each output. The outputs of [notes](Note) follow those.
    pub results: Vec<TensorIr>,
}

/// `refusal` says why Burn must run a product or an `attention` call, if it must.
pub fn import(
    trace: &Trace,
    sizes: &Sizes,
    scalars: &[f32],
    target: &Target,
    refusal: impl Fn(&Meaning) -> Option<Reason>,
) -> (Graph, Bindings) {
    // Burn works in place only on a tensor that has its allocation to itself. An optimizer's results are too many for that.
    let outputs_share_allocations = trace.updates_weights();
    let builder =
        Builder::new(Graph { scalars: scalars.into(), outputs_share_allocations, ..Graph::default() });
    let (entries, burns, keys, next_key) = Default::default();
    let mut importer =
        Importer { trace, sizes, target, builder, entries, kept: kept(trace), burns, keys, next_key };
    add_inputs(&mut importer);

    let (mut names, mut results) = (Vec::new(), Vec::new());
    for (position, (operation, meaning)) in trace.operations.iter().zip(&trace.meanings).enumerate() {
        importer.builder.origin = position;
        let outcome = match (meaning, refusal(meaning)) {
            (Meaning::Upload | Meaning::Drop, _) => {
                names.push(None);
                continue;
            }
            (Meaning::Note(note, tensors), _) => {
                importer.note(*note, tensors);
                Ok(())
            }
            (Meaning::Attention(call), refusal) => importer.attention(call, refusal).map_err(Some),
            (_, Some(reason)) => Err(Some(reason)),
            (Meaning::Matmul(matmul), _) => importer.matmul(matmul).map_err(Some),
            (Meaning::Convolution(convolve), _) => importer.convolution(convolve).map_err(Some),
            _ if let OperationIr::Float(_, FloatOperationIr::Dequantize(dequantize)) = operation => {
                importer.dequantize(dequantize);
                Ok(())
            }
            _ if !target.fuses || !operation.nodes().into_iter().all(|tensor| importer.takes(tensor)) => {
                Err(None)
            }
            _ => importer.operation(meaning).ok_or(None),
        };
        names.push(meaning.name().filter(|_| outcome.is_ok()));
        if let Err(reason) = outcome {
            // A kernel may take other sizes.
            if matches!(reason, Some(Reason::Refused(_) | Reason::Shapes(_))) {
                operation.inputs().for_each(|input| _ = sizes.fixed(input));
            }
            importer.leave_to_burn(position, reason);
        }
        if let Meaning::View(view) = meaning {
            importer.follow_packed(view);
        }
        for output in operation.outputs().filter(|output| !trace.consumed.contains(&output.id)) {
            // Two results share memory only if Burn's own would. A captured graph may count on writing to one in place.
            let owner = importer.entries[&output.id].base.unwrap_or(output.id).value();
            let (view, handover) = importer.export(output);
            importer.builder.add(Op::Output { handover, owner }, [view], &[]);
            results.push(output.clone());
        }
    }
    (Graph { names: names.into(), ..importer.builder.graph }, Bindings { burns: importer.burns, results })
}

fn add_inputs(importer: &mut Importer) {
    let (trace, sizes) = (importer.trace, importer.sizes);
    let mut rest = sizes.strides;
    for (tensor, input) in trace.inputs.iter().zip(&sizes.key.inputs) {
        let shape = sizes.shape(tensor);
        let (layout, bytes, packed) = match input {
            trace::Input::Strided => {
                let own = rest.split_off(..=shape.len()).expect("each has its strides and its bytes");
                (Some(Map::new(&shape, own)), own[shape.len()], None)
            }
            trace::Input::Quantized(packed) => (None, packed.words.buffer_bytes().into(), Some(&**packed)),
            trace::Input::Other => (None, Size::ZERO, None),
        };
        let owner = (!trace.consumed.contains(&tensor.id)).then(|| tensor.id.value());
        let op = Op::Input(Input { layout, bytes, owner });
        let view = importer.builder.with_dtype(dtype(tensor), |builder| builder.add(op, [], &shape));
        let packed = packed.map(|packed| (view.clone(), packed.clone()));
        let entry =
            Entry { is_tiled: *input == trace::Input::Other, packed, ..importer.of_burns(tensor, view) };
        importer.entries.insert(tensor.id, entry);
    }
}

fn kept(trace: &Trace) -> HashSet<TensorId> {
    let tensors = trace.operations.iter().flat_map(|operation| operation.nodes()).map(|tensor| tensor.id);
    let mut kept: HashSet<_> = tensors.filter(|id| !trace.consumed.contains(id)).collect();
    for meaning in trace.meanings.iter().rev() {
        match meaning {
            Meaning::View(view) if kept.contains(&view.out.id) => _ = kept.insert(view.input.id),
            Meaning::Note(Note::Round, tensors) => kept.extend(tensors.iter().map(|tensor| tensor.id)),
            _ => {}
        }
    }
    kept
}
