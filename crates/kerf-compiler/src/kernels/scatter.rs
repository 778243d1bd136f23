//! Sums of rows by index, which is an embedding's gradient.

use crate::ir::{Graph, ValueId, View};
use kerf_core::Device;
use kerf_nn::{RowSums, Tensor};

/// Whether `count` rows can be added into a table of this size.
pub fn accepts(count: usize, rows: usize, columns: usize) -> bool {
    RowSums::takes(count, rows, columns)
}

pub(crate) fn lower(graph: &Graph, id: ValueId, device: Device) -> RowSums {
    let tensor = |view: &View| Tensor::new(&graph.layout(view), graph[view].bytes(graph[view].dtype));
    let (table, [indices, terms]) = (graph.whole(id), [0, 1].map(|place| &graph[id].operands[place]));
    let (count, rows, columns) = (terms.shape[0], table.shape[0], table.shape[1]);
    RowSums {
        count,
        rows,
        columns,
        indices: tensor(indices),
        values: tensor(terms),
        table: tensor(&table),
        device,
    }
}
