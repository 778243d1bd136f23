//! Running a program on the host, with its own allocations, so that a wrong reuse of memory gives wrong values.

use super::interpret::{Tensor, indices};
use crate::{
    ir::{
        External, Graph, Op, Sizes, Value,
        strides::{Map, constant},
    },
    kernels::Refusal,
    program::{BufferId, Handed, Output, Program, Work},
    target::Target,
};
use index_vec::IndexVec;
use kerf_core::{
    host::{decode, encode},
    launch::Buffers,
};

use std::sync::Arc;

struct Machine<'a> {
    program: &'a Program,
    sizes: &'a Sizes,
    allocations: Vec<Vec<u8>>,
    /// Each buffer's allocation, and its offset there.
    places: IndexVec<BufferId, Option<(usize, usize)>>,
}

/// `graph` is the one that `program` was lowered from.
pub fn run(
    program: &Program,
    graph: &Graph,
    sizes: &Sizes,
    target: &Target,
    inputs: &[Tensor],
) -> Result<Vec<Tensor>, Refusal> {
    let graph = graph.at(sizes);
    let mut machine = Machine {
        program,
        sizes,
        allocations: Vec::new(),
        places: program.buffers.iter().map(|_| None).collect(),
    };
    for ((buffer, value), tensor) in program.buffers.indices().zip(&graph.values).zip(inputs) {
        machine.write_tensor(buffer, &value.layout, tensor);
    }
    let externals: Vec<_> =
        graph.values.iter_enumerated().filter(|(_, value)| matches!(value.op, Op::External(_))).collect();
    for (step, allocations) in program.steps.iter().zip(program.allocations(sizes, target)) {
        for allocation in allocations {
            machine.allocations.push(vec![0xff; allocation.bytes]);
            allocation.parts.iter().for_each(|&(buffer, offset)| {
                machine.places[buffer] = Some((machine.allocations.len() - 1, offset))
            });
        }
        match &step.work {
            Work::External(external, operands) => {
                let (id, _) = externals.iter().find(|(_, value)| is_work(value, external)).unwrap();
                let negated = machine.read_tensor(&operands[0]).into_iter().map(|(x, _)| (-x, 0.0));
                machine.write_tensor(step.outputs[0].buffer, &graph[*id + 1].layout, &negated.collect());
            }
            Work::Conform(_) => machine.places[step.outputs[0].buffer] = machine.places[step.inputs[0]],
            Work::Take(_) if step.outputs[0].over.is_some() => {
                machine.places[step.outputs[0].buffer] = machine.places[step.inputs[0]]
            }
            Work::Take(_) => {
                let copy = machine.bytes(step.inputs[0]).to_vec();
                machine.write(step.outputs[0].buffer, &copy);
            }
            &Work::Launch(launch) => {
                for output in &step.outputs {
                    if let Some(input) = output.over {
                        machine.places[output.buffer] = machine.places[step.inputs[input]];
                    }
                }
                let blank = |output: &Output| {
                    machine.write(output.buffer, &[]);
                    machine.bytes(output.buffer).to_vec()
                };
                let blanks: Vec<_> = step.outputs.iter().map(blank).collect();
                let inputs: Vec<_> = step.inputs.iter().map(|&input| machine.bytes(input)).collect();
                let (outputs, scalars) =
                    (Vec::from_iter(blanks.iter().map(Vec::as_slice)), step.scalars(&graph.scalars, sizes));
                let results = program.launches[launch]
                    .at(sizes, target)?
                    .plan(&target.device, None)?
                    .on_host(&Buffers { inputs: &inputs, outputs: &outputs, scalars: &scalars });
                // Two outputs may be parts of one buffer, so only the changes are kept.
                for ((output, result), blank) in step.outputs.iter().zip(results).zip(&blanks) {
                    let bytes = result.iter().zip(blank).zip(machine.bytes(output.buffer));
                    let merged = Vec::from_iter(
                        bytes.map(|((new, old), present)| *if new == old { present } else { new }),
                    );
                    machine.write(output.buffer, &merged);
                }
            }
        }
    }
    Ok(program.results.iter().map(|result| machine.read_tensor(result)).collect())
}

fn is_work(value: &Value, work: &Arc<External>) -> bool {
    matches!(&value.op, Op::External(external) if Arc::ptr_eq(external, work))
}

impl Machine<'_> {
    fn bytes(&self, buffer: BufferId) -> &[u8] {
        let (allocation, offset) = self.places[buffer].expect("it was written");
        &self.allocations[allocation][offset..][..self.sizes.of(self.program.buffers[buffer].bytes)]
    }

    /// Before the memory pass, a buffer gets an allocation of its own here.
    fn write(&mut self, buffer: BufferId, bytes: &[u8]) {
        let (allocation, offset) = *self.places[buffer].get_or_insert_with(|| {
            self.allocations.push(vec![0xff; self.sizes.of(self.program.buffers[buffer].bytes)]);
            (self.allocations.len() - 1, 0)
        });
        self.allocations[allocation][offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn write_tensor(&mut self, buffer: BufferId, layout: &Map, tensor: &Tensor) {
        let described = &self.program.buffers[buffer];
        let mut bytes = vec![0xff; self.sizes.of(described.bytes)];
        for (index, element) in
            indices(&constant(&self.sizes.all::<Vec<_>>(&described.shape)), layout).into_iter().zip(tensor)
        {
            encode(described.dtype, &mut bytes, index, element.0);
        }
        self.write(buffer, &bytes);
    }

    /// The caller gets strides and no offset.
    fn read_tensor(&self, handed: &Handed) -> Tensor {
        let layout = handed.layout.as_ref().unwrap().at(self.sizes);
        let (shape, dtype) = (constant(layout.shape()), self.program.buffers[handed.buffer].dtype);
        let places = indices(&shape, &Map::new(&shape, &constant(layout.strides())));
        places.into_iter().map(|index| (decode(dtype, self.bytes(handed.buffer), index), 0.0)).collect()
    }
}
