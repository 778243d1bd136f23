//! From a window's operations to a graph. What Kerf cannot compute stays one of Burn's operations.

mod products;
mod quantized;

use super::{
    Export, ForBurn, Graph, Scalar, Source, View, adamw,
    attention::Finder,
    element_wise,
    foreign::expected_layout,
    images::Refinement,
    indexed::{self, MAX_POSITION},
    values::Values,
};
use crate::{
    claim::{Claim, Form, Sizes},
    coverage::Target,
    operation::{
        self, ElementWise, Function, Meaning, Reduce, ViewKind, as_dequantize, fits_f32, kerf_dtype,
    },
    quantized::Packed,
    reason::Reason,
    strides::{Map, elements},
};
use burn_ir::{SelectAssignOpIr, TensorId, TensorIr};
use kerf_core::{DType, Dims, expr::Binary};
use kerf_nn::RowSums;
use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
};

/// Steps of 2^-16 are within 0.2% of the rarer outcome of these.
const DROPOUT_RATES: RangeInclusive<f64> = 1.0 / 256.0..=255.0 / 256.0;
/// Every element of a `cat` reads every piece.
const MAX_PIECES: usize = 4;

/// What Kerf's kernels cannot do of a window, by the positions of its matmuls and convolutions.
#[derive(Clone, Default)]
pub struct Exceptions {
    pub for_burn: HashMap<usize, Reason>,
    pub without_epilogue: HashSet<usize>,
    /// Burn runs all but the matmuls.
    pub gemms_only: bool,
}

/// One of Burn's tensors.
#[derive(Clone, Default)]
struct Entry {
    view: Option<View>,
    /// How it goes to Burn, once that is known.
    export: Option<Export>,
    /// Whether Burn's own would be broadcast too.
    is_expanded: bool,
    /// The tensor that it is a view of, whose memory Burn's own would share.
    base: Option<TensorId>,
    /// The quantized input that it is, or whose floats it is.
    packed: Option<(usize, Packed)>,
}

struct Builder<'a> {
    claim: &'a Claim,
    sizes: &'a Sizes,
    target: &'a Target,
    values: Values,
    entries: HashMap<TensorId, Entry>,
    attention: Option<Finder<'a>>,
    /// The tensors that the program keeps, and those that it keeps a view of.
    kept: HashSet<TensorId>,
    /// For each value that outlives the window, the tensor whose memory it is.
    owners: HashMap<usize, TensorId>,
}

pub fn build(
    claim: &Claim,
    sizes: &Sizes,
    scalars: &[f32],
    target: &Target,
    exceptions: &Exceptions,
) -> Graph {
    let attention = (target.fuses_attention && !exceptions.gemms_only).then(|| Finder::new(target, scalars));
    let values = Values::new(target.pads_rows);
    let (entries, owners, kept) = (HashMap::new(), HashMap::new(), kept(claim));
    let mut builder = Builder { claim, sizes, target, values, entries, attention, kept, owners };
    for (tensor, input) in claim.inputs.iter().zip(&sizes.inputs) {
        let shape = sizes.shape(tensor);
        let layout =
            input.as_ref().map_or_else(|| Map::dense(&shape), |input| Map::new(&shape, &input.strides));
        let view =
            builder.foreign(tensor, Source::Input(input.as_ref().map_or(0, |input| input.bytes)), layout);
        if builder.kept.contains(&tensor.id) {
            builder.owners.insert(view.value, tensor.id);
        }
        builder.entries.entry(tensor.id).and_modify(|entry| {
            match input.as_ref().map(|input| &input.packed) {
                Some(Some(packed)) => entry.packed = Some((view.value, Packed::clone(packed))),
                plain => entry.view = plain.map(|_| view),
            }
        });
    }
    for (position, (operation, meaning)) in claim.operations.iter().zip(&claim.meanings).enumerate() {
        builder.values.origin = position;
        let outcome = match (meaning, exceptions.for_burn.get(&position)) {
            (Meaning::Upload | Meaning::Drop, _) => continue,
            (Meaning::Attention(call), refusal) => builder.attention(call, refusal).map_err(Some),
            (_, Some(reason)) => Err(Some(reason.clone())),
            (Meaning::Matmul(matmul), _) => builder.matmul(matmul, !exceptions.gemms_only).map_err(Some),
            (Meaning::Convolution(_), _) if exceptions.gemms_only => Err(Some(Reason::Convolution)),
            (Meaning::Convolution(convolve), _) => builder.convolution(convolve).map_err(Some),
            _ if let Some(dequantize) = as_dequantize(operation) => {
                builder.dequantize(dequantize);
                Ok(())
            }
            _ if exceptions.gemms_only
                || !operation.nodes().into_iter().all(|tensor| builder.takes(tensor)) =>
            {
                Err(None)
            }
            _ => builder.lower(meaning).ok_or(None),
        };
        if let Err(reason) = outcome {
            builder.leave_to_burn(position, reason);
        }
        if let Meaning::View(view) = meaning {
            builder.follow_packed(view);
        }
        for output in operation.outputs().filter(|output| !claim.consumed.contains(&output.id)) {
            let result = builder.result(output);
            builder.values.graph.results.push(result);
        }
    }
    builder.attention.into_iter().for_each(|finder| finder.finish(&mut builder.values.graph));
    builder.values.graph
}

fn kept(claim: &Claim) -> HashSet<TensorId> {
    let tensors = claim.operations.iter().flat_map(|operation| operation.nodes()).map(|tensor| tensor.id);
    let mut kept: HashSet<_> = tensors.filter(|id| !claim.consumed.contains(id)).collect();
    for meaning in claim.meanings.iter().rev() {
        if let Meaning::View(view) = meaning
            && kept.contains(&view.out.id)
        {
            kept.insert(view.input.id);
        }
    }
    kept
}

impl Builder<'_> {
    fn takes(&self, tensor: &TensorIr) -> bool {
        kerf_dtype(tensor.dtype).is_some_and(|dtype| self.target.device.supports(dtype))
            && !self.sizes.shape(tensor).contains(&0)
    }

    /// Adds the values of an operation, unless Burn had better run it.
    fn lower(&mut self, meaning: &Meaning) -> Option<()> {
        match meaning {
            Meaning::ElementWise(operation) => self.element_wise(operation),
            Meaning::Reduce(reduce) => self.reduce(reduce)?,
            // Kerf could not copy such a tensor exactly, and Burn launches nothing for most views.
            Meaning::View(view) if fits_f32(view.out.dtype) => self.view_operation(view)?,
            Meaning::Cat(cat) => {
                let is_even = cat.tensors.iter().all(|piece| piece.shape == cat.tensors[0].shape);
                (is_even && cat.tensors.len() <= MAX_PIECES).then_some(())?;
                let pieces: Vec<_> = cat.tensors.iter().map(|piece| self.view(piece)).collect();
                self.define(&cat.out, |values, shape| indexed::cat(values, &pieces, cat.dim, shape));
            }
            Meaning::Gather(gather) => {
                let (x, indices) = self.lines(&gather.tensor, &gather.indices, gather.dim)?;
                self.define(&gather.out, |values, _| indexed::gather(values, &x, &indices, gather.dim));
            }
            Meaning::Scatter(scatter) if scatter.value.shape == scatter.indices.shape => {
                let (x, indices) = self.lines(&scatter.tensor, &scatter.indices, scatter.dim)?;
                let terms = self.view(&scatter.value);
                self.define(&scatter.out, |values, _| {
                    indexed::scatter(values, &x, &indices, &terms, scatter.dim)
                });
            }
            Meaning::AdamW(update) => {
                let inputs: Vec<_> = update.inputs.iter().map(|input| self.view(input)).collect();
                let (_, first) = self.claim.form(self.sizes, self.values.origin);
                self.start(&update.outputs[1]);
                let results = adamw::update(
                    &mut self.values,
                    &inputs,
                    dtype(&update.inputs[0]),
                    first,
                    update.is_cautious,
                );
                update
                    .outputs
                    .iter()
                    .zip(results)
                    .for_each(|(output, result)| self.define(output, |_, _| result));
            }
            Meaning::SelectAssign(assign) => self.select_assign(assign)?,
            Meaning::Bernoulli(out, probability) if DROPOUT_RATES.contains(probability) => {
                self.define(out, |values, shape| indexed::bernoulli(values, *probability, shape));
            }
            _ => return None,
        }
        Some(())
    }

    fn element_wise(&mut self, operation: &ElementWise) {
        let tensors: Vec<_> = operation.tensors.iter().map(|tensor| self.view(tensor)).collect();
        let (form, first) = self.claim.form(self.sizes, self.values.origin);
        // Elsewhere, Burn's power of minus infinity is NaN.
        let form =
            if form == Form::InverseRoot && self.target.device.sm.is_none() { Form::Plain } else { form };
        let dtype = dtype(operation.tensors.first().unwrap_or(&operation.out));
        self.define(&operation.out, |values, shape| {
            let refinement = Refinement::of(values, &tensors, shape);
            let refined = &refinement.shape(shape);
            let mut arguments: Vec<_> =
                tensors.iter().map(|tensor| refinement.view(values, &tensor.expand(shape))).collect();
            // Arithmetic gets its scalar with all the bits of an f32.
            let of_scalars =
                if matches!(operation.function, Function::Arithmetic(_)) { DType::F32 } else { dtype };
            for place in first..first + operation.scalars.len() {
                arguments.push(
                    values.with_dtype(of_scalars, |values| values.scalar(Scalar::Given(place), refined)),
                );
            }
            let result = element_wise::lower(values, (operation.function, form), &arguments, dtype, refined);
            if refined == shape { result } else { values.reshape(&result, shape) }
        });
    }

    fn reduce(&mut self, reduce: &Reduce) -> Option<()> {
        let mut kept = self.sizes.shape(&reduce.input);
        let searched = reduce.index.as_ref().and(reduce.axes.as_ref()).map(|axes| axes[0]);
        searched.is_none_or(|axis| kept[axis] <= MAX_POSITION).then_some(())?;
        match &reduce.axes {
            Some(axes) => axes.iter().for_each(|&axis| kept[axis] = 1),
            None => kept.fill(1),
        }
        let mut x = self.view(&reduce.input);
        if searched.is_none() {
            let refinement = Refinement::of(&self.values, std::slice::from_ref(&x), &x.shape);
            (x, kept) = (refinement.view(&self.values, &x), refinement.shape(&kept));
        }
        self.start(reduce.out.as_ref().unwrap_or(&reduce.input));
        let folded = indexed::fold(&mut self.values, reduce.fold, &x, dtype(&reduce.input), &kept);
        if let Some(out) = &reduce.out {
            self.define(out, |values, shape| values.reshape(&folded, shape));
        }
        if let Some((index, axis)) = reduce.index.as_ref().zip(searched) {
            self.define(index, |values, _| indexed::index_of(values, &x, &folded, axis));
        }
        Some(())
    }

    fn view_operation(&mut self, operation: &operation::View) -> Option<()> {
        let ranges = match &operation.kind {
            ViewKind::Slice(numbers) => {
                numbers.iter().map(|&number| self.claim.range(self.sizes, number)).collect()
            }
            _ => Vec::new(),
        };
        ranges.iter().all(|range| range.step > 0).then_some(())?;
        let x = self.view(&operation.input);
        self.define(&operation.out, |values, shape| match &operation.kind {
            ViewKind::Reshape => values.reshape(&x, shape),
            ViewKind::Permute(axes) => x.permute(axes),
            ViewKind::Expand => x.expand(shape),
            &ViewKind::Repeat(axis) => {
                values.reshape(&x.clone().stack(axis, shape[axis] / x.shape[axis]), shape)
            }
            ViewKind::Slice(_) => ranges.iter().enumerate().fold(x.clone(), |view, (axis, range)| {
                view.narrow(axis, range.to_range(x.shape[axis]).start, shape[axis], range.step as usize)
            }),
        });
        let is_expanded = match operation.kind {
            ViewKind::Expand => true,
            ViewKind::Permute(_) => self.entries[&operation.input.id].is_expanded,
            _ => false,
        };
        let base = self.entries[&operation.input.id].base.or(Some(operation.input.id));
        self.entries
            .entry(operation.out.id)
            .and_modify(|entry| (entry.is_expanded, entry.base) = (is_expanded, base));
        Some(())
    }

    /// A tensor that the window computes, and one index for each of its lines along `axis`. Burn reads a tensor in
    /// memory only where the indices say.
    fn lines(&mut self, tensor: &TensorIr, indices: &TensorIr, axis: usize) -> Option<(View, View)> {
        let x = self.entries[&tensor.id].view.clone()?;
        let mut lines = x.shape.clone();
        let fits =
            std::mem::replace(&mut lines[axis], 1) <= MAX_POSITION && lines == self.sizes.shape(indices);
        (fits && !self.values.graph.values[x.value].is_foreign()).then(|| (x, self.view(indices)))
    }

    /// Sums of rows fill a whole table, so they suit only one that is no tensor in memory yet.
    fn select_assign(&mut self, assign: &SelectAssignOpIr) -> Option<()> {
        let table = self.entries[&assign.tensor.id].view.clone()?;
        let (count, rows) = (elements(&self.sizes.shape(&assign.indices)), table.shape[assign.dim]);
        let columns = elements(&table.shape) / rows;
        let is_new = self.values.graph.values[table.value].is_virtual();
        (is_new && assign.dim == 0 && assign.out.dtype.is_float() && RowSums::takes(count, rows, columns))
            .then_some(())?;
        let (indices, terms) = (self.view(&assign.indices), self.view(&assign.value));
        self.define(&assign.out, |values, shape| {
            let terms = values.reshape(&terms, &[count, columns]);
            let operands =
                [values.storable(&indices, dtype(&assign.indices)), values.storable(&terms, values.dtype)];
            let sums = values.in_rows(Source::RowSums(operands), &[rows, columns]);
            let sums = values.reshape(&sums, shape);
            if values.is_constant(&table, 0.0) { sums } else { values.binary(Binary::Add, &table, &sums) }
        });
        Some(())
    }

    fn leave_to_burn(&mut self, position: usize, reason: Option<Reason>) {
        let operation = &self.claim.operations[position];
        let inputs: Vec<_> = operation.inputs().map(|input| self.export(input)).collect();
        let is_image = |input: &Export| match &input.strides {
            Some(strides) => Map::new(&self.sizes.shape(&input.tensor), strides).has_channels_last(),
            None => self.values.graph.values[input.value].layout.has_channels_last(),
        };
        let joins_images = matches!(self.claim.meanings[position], Meaning::Cat(_))
            && operation.nodes().into_iter().all(|tensor| self.takes(tensor) && tensor.dtype.is_float())
            && inputs.iter().any(is_image);
        let outputs = operation.outputs().cloned().collect();
        let is_barrier = matches!(self.claim.meanings[position], Meaning::Other { is_barrier: true });
        let source =
            Source::Burn(Box::new(ForBurn { position, inputs, outputs, is_barrier, joins_images, reason }));
        let value = self.values.add(source, &[], Map::default()).value;
        for output in operation.outputs() {
            let layout = expected_layout(
                operation,
                joins_images,
                &self.sizes.shape(output),
                dtype(output),
                self.target,
            );
            self.foreign(output, Source::ResultOf(value), layout);
        }
    }

    /// Adds a tensor that comes from Burn.
    fn foreign(&mut self, tensor: &TensorIr, source: Source, layout: Map) -> View {
        self.start(tensor);
        let view = self.values.add(source, &self.sizes.shape(tensor), layout);
        let export = Some(Export { tensor: tensor.clone(), value: view.value, strides: None });
        self.entries.insert(tensor.id, Entry { export, is_expanded: true, ..Entry::default() });
        view
    }

    /// Makes the next values parts of `tensor`.
    fn start(&mut self, tensor: &TensorIr) {
        (self.values.dtype, self.values.is_coarse) = (dtype(tensor), false);
    }

    fn define(&mut self, tensor: &TensorIr, lower: impl FnOnce(&mut Values, &Dims) -> View) {
        self.start(tensor);
        let view = lower(&mut self.values, &self.sizes.shape(tensor));
        let view = if self.kept.contains(&tensor.id) { self.values.keep(&view) } else { view };
        self.entries.insert(tensor.id, Entry { view: Some(view), ..Entry::default() });
    }

    fn view(&mut self, tensor: &TensorIr) -> View {
        let entry =
            self.entries.get_mut(&tensor.id).expect("a tensor is an input, or is made before it is read");
        let conformed = || {
            let View { value, shape, map } =
                self.values.graph.whole(entry.export.as_ref().expect("it came from Burn").value);
            self.values.with_dtype(dtype(tensor), |values| values.add(Source::Conformed(value), &shape, map))
        };
        let view = entry.view.clone().unwrap_or_else(conformed);
        entry.view.insert(view).clone()
    }

    /// Two results share memory only if Burn's own would. A captured graph may count on writing to one in place.
    fn result(&mut self, tensor: &TensorIr) -> Export {
        let (export, entry) = (self.export(tensor), &self.entries[&tensor.id]);
        let base = entry.base.unwrap_or(tensor.id);
        match entry.view.clone() {
            Some(view) if *self.owners.entry(export.value).or_insert(base) != base && self.takes(tensor) => {
                let view = self.values.with_dtype(dtype(tensor), |values| values.copy(&view));
                let strides = Some(view.map.layout(dtype(tensor), &view.shape).strides().into());
                Export { value: view.value, strides, ..export }
            }
            _ => export,
        }
    }

    /// Burn gets a view only if that is all of a value, and is broadcast only where its own would be.
    fn export(&mut self, tensor: &TensorIr) -> Export {
        let entry = self.entries[&tensor.id].clone();
        if let Some(export) = entry.export {
            return export;
        }
        let view = self.values.storable(&entry.view.expect("it has a view or came from Burn"), dtype(tensor));
        let (value, reach) = (&self.values.graph.values[view.value], view.map.reach(&view.shape));
        let is_whole = view.map.offset == 0 && reach == value.layout.reach(&value.shape);
        let is_kept =
            view.shape.contains(&0) || (is_whole && (entry.is_expanded || reach == elements(&view.shape)));
        let view =
            if is_kept { view } else { self.values.with_dtype(dtype(tensor), |values| values.copy(&view)) };
        let strides = Some(view.map.layout(dtype(tensor), &view.shape).strides().into());
        let export = Export { tensor: tensor.clone(), value: view.value, strides };
        self.entries.entry(tensor.id).and_modify(|entry| entry.export = Some(export.clone()));
        export
    }
}

/// A quantized tensor is read as words.
fn dtype(tensor: &TensorIr) -> DType {
    kerf_dtype(tensor.dtype).unwrap_or(DType::U32)
}
