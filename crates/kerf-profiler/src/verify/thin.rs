//! The matrix-vector loop, which takes only products with few rows or few columns.

use super::{
    case::{Case, Data},
    epilogues,
    family::Family,
    group::Group,
    views::{COLUMNS, ROWS, Spacing},
};
use kerf_gemm::MainLoop;

/// The batch, M, N and K: ragged, whole accesses, several steps, and more tiles than a device has blocks.
const SIZES: [[usize; 4]; 6] =
    [[1, 1, 1, 1], [2, 1, 264, 4104], [3, 3, 77, 301], [1, 8, 40, 2056], [1, 530, 2, 9], [37, 136, 7, 72]];

/// It takes every type that the SIMT loop takes.
pub fn groups(families: &[Family]) -> Vec<Group> {
    let mut groups = Vec::new();
    for simt in families.iter().filter(|family| family.main_loop == MainLoop::Simt) {
        let family = Family { main_loop: MainLoop::Vector, ..*simt };
        let is_usual = simt.is_principal() || family.is_principal();
        let views = [("row", ROWS), ("col", COLUMNS), ("sparse", ROWS.spaced(Spacing::Sparse))];
        for (name, view) in views.into_iter().take(if is_usual { 3 } else { 1 }) {
            groups.push(Group::new(format!("thin/{family}/{name}"), move |client| {
                let sizes = SIZES.into_iter().skip(if is_usual { 0 } else { SIZES.len() - 2 });
                let run = |[batch, m, n, k]: [usize; 4]| {
                    let case = Case::new(family, &[batch, m, k], &[batch, k, n], [view, view, ROWS]);
                    case.run(client, case.plans(client)?)
                };
                sizes.map(run).sum()
            }));
        }
        if is_usual {
            groups.push(Group::new(format!("thin/{family}/epilogues"), move |client| {
                let run = |[m, n]: [usize; 2]| {
                    let plain = move || Case::new(family, &[m, 2100], &[2100, n], [ROWS; 3]);
                    let tails = epilogues::typical(family.dtype, &[m, n]).into_iter();
                    tails.map(move |(_, tail)| {
                        Case { tail, data: Data::Normal, ..plain() }.run_each_schedule(client)
                    })
                };
                [[2, 75], [75, 2]].into_iter().flat_map(run).sum()
            }));
        }
    }
    groups
}
