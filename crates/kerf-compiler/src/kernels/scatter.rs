//! Sorts, scatters and scans. Each has its launches to itself.

use crate::ir::{Graph, Op, ValueId, View};
use kerf_core::{Device, launch::Planned};
use kerf_nn::{Error, Scan, Scatter, Sort, Tensor};
use std::sync::Arc;

pub fn lower(graph: &Graph, id: ValueId, device: Device) -> Result<Arc<dyn Planned>, Error> {
    let tensor = |view: &View| Tensor::new(&graph.layout(view), graph[view].bytes(graph[view].dtype));
    let (value, output) = (&graph[id], tensor(&graph.whole(id)));
    let (shape, arithmetic) = (|| std::array::from_fn(|axis| value.shape[axis]), value.arithmetic);
    Ok(match (&value.op, &value.operands[..]) {
        (&Op::Sort { limit }, [keys]) => Arc::new(Sort::new(tensor(keys), keys.shape[0], limit, &device)?),
        (&Op::Scatter(reduction), [_, terms, initial @ ..]) => {
            let (count, terms, initial) = (terms.shape[1], tensor(terms), initial.first().map(tensor));
            Arc::new(
                Scatter {
                    shape: shape(),
                    count,
                    reduction,
                    arithmetic,
                    terms,
                    initial,
                    table: output,
                    device,
                }
                .checked()?,
            )
        }
        (&Op::Scan(reduction), [x]) => Arc::new(
            Scan { shape: shape(), reduction, arithmetic, input: tensor(x), output, device }.checked()?,
        ),
        (op, _) => unreachable!("{op:?} is no sort, scatter or scan"),
    })
}
