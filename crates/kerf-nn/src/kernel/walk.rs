//! Which elements a thread takes.
//!
//! A *group* of neighbouring threads works on one row at a time, and a block has as many groups as fit. A block's
//! *item* is a *slab* of rows and a *part* of their columns. With groups of 4 in a block of 8:
//!
//! ```text
//!                      part 0                   part 1
//!                      thread  0 1 2 3 0 1 2 3  0 1 2 3 0 1 2 3     two accesses each: one chunk
//! slab 0  step 0  row 0        . . . . . . . .  . . . . .           group 0
//!                 row 1        . . . . . . . .  . . . . .           group 1
//!         step 1  row 2        . . . . . . . .  . . . . .           group 0
//! ```
//!
//! A thread past the last row or column takes that one again, so that it loads with no branch. It stores nothing.

use super::code::Threads;
use cubecl::prelude::*;

#[derive(CubeType, CubeLaunch)]
pub struct Walk {
    /// From the innermost axis out. The columns' innermost counts accesses.
    pub row_extents: Sequence<usize>,
    pub column_extents: Sequence<usize>,
    pub rows: usize,
    /// The accesses in a row.
    pub accesses: usize,
    /// The elements along the innermost axis.
    pub line: usize,
    /// The logarithm of the threads of a group.
    pub group_bits: usize,
    pub steps: usize,
    pub chunks: usize,
    pub parts: usize,
    pub items: usize,
    /// The launch's blocks that take them.
    pub first_block: usize,
    pub blocks: usize,
    #[cube(comptime)]
    pub threads: Threads,
}

#[derive(CubeType)]
pub struct Row {
    pub position: Sequence<usize>,
    pub inside: bool,
}

#[derive(CubeType)]
pub struct Access {
    /// The position of its first element.
    pub position: Sequence<usize>,
    /// The elements from there to the end of the line.
    pub room: usize,
    pub inside: bool,
}

#[cube]
impl Access {
    /// The access at element `first` of a line of this length, where one axis counts columns.
    pub fn along(first: usize, line: usize) -> Access {
        let mut position = Sequence::<usize>::new();
        position.push(first);
        Access { position, room: line - first, inside: true }
    }
}

#[cube]
impl Walk {
    pub fn row(&self, slab: usize, step: usize) -> Row {
        let groups = comptime![self.threads.count].runtime() >> self.bits();
        let row = (slab * self.steps + step) * groups + (UNIT_POS_X as usize >> self.bits());
        Row { position: unravel(min(row, self.rows - 1), &self.row_extents, 1usize), inside: row < self.rows }
    }

    /// This thread's access in round number `round` of its group along a row.
    pub fn access(&self, round: usize, #[comptime] width: usize) -> Access {
        let access = round * self.group() + self.member();
        let position = unravel(min(access, self.accesses - 1), &self.column_extents, width);
        let room = self.line - position[0usize];
        Access { position, room, inside: access < self.accesses }
    }

    /// This thread's number in its group.
    pub fn member(&self) -> usize {
        UNIT_POS_X as usize & (self.group() - 1)
    }

    pub fn group(&self) -> usize {
        1usize << self.bits()
    }

    fn bits(&self) -> usize {
        if comptime![self.threads.group.is_some()] {
            comptime![self.threads.group.unwrap().ilog2() as usize].runtime()
        } else {
            self.group_bits
        }
    }
}

/// The position of number `index`, with its innermost coordinate multiplied by `width`.
#[cube]
fn unravel(index: usize, extents: &Sequence<usize>, #[comptime] width: usize) -> Sequence<usize> {
    let axes = extents.len();
    let mut position = Sequence::<usize>::new();
    let mut rest = index;
    #[unroll]
    for axis in 0..axes {
        let scale = comptime![if axis == 0 { width } else { 1 }];
        if comptime![axis + 1 == axes] {
            position.push(rest * scale);
        } else {
            position.push(rest % extents[axis] * scale);
            rest /= extents[axis];
        }
    }
    position
}
