//! Giving each member a kernel, and each kernel its turn.

use super::{
    kernel::{Kernel, Misfit, Role, Whence, space},
    members::{Members, members},
};
use crate::{
    graph::{Graph, Source},
    strides::{Map, elements},
};
use kerf_core::{DType, Device};
use kerf_gemm::Direction;
use kerf_nn::{Reduction, holds_rows, limits, max_tensors, suits_whole_rows};
use std::collections::{BTreeSet, HashSet};

/// A member may join one of this many kernels before it. Joining an earlier one would keep it in memory for long.
const RECENT: usize = 8;
/// A GEMM binds a workspace and its scalars besides its tensors.
const OTHER_BINDINGS: usize = 2;
/// The terms of an epilogue. A longer one costs the main loop its registers.
const EPILOGUE_TERMS: usize = 80;

pub struct Partition {
    /// In the order in which they run.
    pub pieces: Vec<Piece>,
    /// For each value: whether a piece reads it from memory, and whether it must lie there in its own type.
    pub is_read: Vec<bool>,
    pub is_required: Vec<bool>,
}

impl Partition {
    pub fn is_stored(&self, value: usize) -> bool {
        self.is_read[value] || self.is_required[value]
    }
}

pub enum Piece {
    Kernel(Box<Kernel>),
    /// A value that shares its launch with no other.
    Alone(usize),
}

/// A value that a member reads from memory, and how, over the member's space. The map is empty where that takes a split.
type Access = (usize, Map);

struct Placed {
    piece: Piece,
    turn: usize,
    /// Whether another piece reads it. Until then it can wait for later ones.
    is_read: bool,
}

struct Placer<'a> {
    graph: &'a Graph,
    device: &'a Device,
    without_epilogue: &'a HashSet<usize>,
    members: Members,
    /// For each value, the members that have it as a leaf.
    users: Vec<Vec<usize>>,
    homes: Vec<Option<usize>>,
    is_read: Vec<bool>,
    placed: Vec<Placed>,
    /// The kernels since the last barrier, with the newest last.
    open: Vec<usize>,
    turns: usize,
}

/// The products at the positions in `without_epilogue` stay alone.
pub fn partition(graph: &Graph, device: &Device, without_epilogue: &HashSet<usize>) -> Partition {
    let (members, count) = (members(graph), graph.values.len());
    let placed: Vec<_> =
        (0..count).filter(|&value| members.is_needed[value] && !members.is_inlined[value]).collect();
    let mut users = vec![Vec::new(); count];
    placed
        .iter()
        .for_each(|&member| members.leaves[member].iter().for_each(|&leaf| users[leaf].push(member)));
    let (homes, is_read) = (vec![None; count], vec![false; count]);
    let mut placer = Placer {
        graph,
        device,
        without_epilogue,
        members,
        users,
        homes,
        is_read,
        placed: Vec::new(),
        open: Vec::new(),
        turns: 0,
    };
    placed.into_iter().for_each(|value| placer.place(value));

    placer.placed.sort_by_key(|placed| placed.turn);
    let pieces = placer.placed.into_iter().map(|placed| placed.piece).collect();
    Partition { pieces, is_read: placer.is_read, is_required: placer.members.is_required }
}

impl Placer<'_> {
    fn place(&mut self, value: usize) {
        match &self.graph.values[value].source {
            Source::Input(_) => {}
            Source::ResultOf(operation) => self.homes[value] = self.homes[*operation],
            Source::Matmul { operands, .. }
            | Source::Quantized { operands, .. }
            | Source::Convolution { operands, .. } => {
                self.start(value, Piece::Kernel(Kernel::gemm(self.graph, value, operands).into()))
            }
            Source::Apply { .. } | Source::Copy(_) | Source::Reduce(..) => self.place_member(value),
            source => {
                if matches!(source, Source::Burn(operation) if operation.is_barrier) {
                    self.open.clear();
                }
                self.start(value, Piece::Alone(value));
            }
        }
    }

    /// Places `member`, after any inlined values that turn out to need storing first.
    fn place_member(&mut self, member: usize) {
        let mut pending = vec![member];
        while let Some(&next) = pending.last() {
            match self.alone(next) {
                Ok((alone, accesses)) => {
                    pending.pop();
                    self.join_or_start(next, alone, accesses);
                }
                Err(stored) => {
                    let first = *stored.first().expect("the error names a value");
                    (self.members.is_inlined[first], self.members.is_required[first]) = (false, true);
                    pending.push(first);
                }
            }
        }
    }

    fn join_or_start(&mut self, member: usize, alone: Kernel, accesses: Vec<Access>) {
        let recent = || self.open.iter().rev().take(RECENT).copied();
        let makes_a_leaf = |&index: &usize| accesses.iter().any(|&(leaf, _)| self.homes[leaf] == Some(index));
        let candidates: Vec<_> =
            recent().filter(makes_a_leaf).chain(recent().filter(|index| !makes_a_leaf(index))).collect();
        for index in candidates {
            let is_late = |&(leaf, _): &(usize, Map)| {
                self.homes[leaf].is_some_and(|home| self.placed[home].turn > self.placed[index].turn)
            };
            let waits = accesses.iter().any(is_late);
            if let Some(kernel) = (!waits || !self.placed[index].is_read)
                .then(|| self.joined(index, member, &accesses))
                .flatten()
            {
                self.placed[index].piece = Piece::Kernel(kernel.into());
                self.homes[member] = Some(index);
                return self.commit(index, waits);
            }
        }
        self.start(member, Piece::Kernel(alone.into()));
    }

    /// A kernel for `member` alone, and what it reads. The error has inlined values that must be stored first.
    fn alone(&self, member: usize) -> Result<(Kernel, Vec<Access>), BTreeSet<usize>> {
        let (mut empty, mut place) = Kernel::around(self.graph, member);
        let whence =
            |value: usize| if self.members.is_inlined[value] { Whence::Inlined } else { Whence::Memory };
        let kernel = loop {
            let mut kernel = empty.clone();
            match kernel.add(self.graph, member, &place, &whence) {
                Ok(()) => break kernel,
                Err(Misfit::Split { axis, inner }) => {
                    empty.split(axis, inner).expect("only a GEMM refuses a split");
                    place.split(axis, inner);
                }
                Err(Misfit::Tangled(value)) if value != member => return Err([value].into()),
                Err(_) => unreachable!("a member fits its own space"),
            }
        };
        let operands = self.graph.values[member].operands().iter().map(|operand| operand.value);
        let inlined: BTreeSet<_> = operands
            .filter(|&value| self.members.is_inlined[value] && !self.graph.values[value].is_virtual())
            .collect();
        if !inlined.is_empty() && !self.is_within_limits(&kernel, None) {
            return Err(inlined);
        }
        let (shape, layout) = space(self.graph, member);
        let access = |map: &Map| layout.compose(&shape, &kernel.domain, &place, map).unwrap_or_default();
        let accesses =
            self.reads(&kernel).map(|(value, map)| (value, map.map(access).unwrap_or_default())).collect();
        Ok((kernel, accesses))
    }

    /// Kernel number `index` with `member`, if one launch can compute that. They must share a tensor, which aligns them.
    fn joined(&self, index: usize, member: usize, accesses: &[Access]) -> Option<Kernel> {
        let Piece::Kernel(original) = &self.placed[index].piece else { return None };
        let whence = |value: usize| match self.homes[value] {
            Some(home) if home == index => Whence::Member,
            _ if self.members.is_inlined[value] => Whence::Inlined,
            _ => Whence::Memory,
        };
        let (shape, _) = space(self.graph, member);
        let is_whole =
            |access: &Map| access.strides.len() == shape.len() && access.reach(&shape) == elements(&shape);
        let pivots = accesses.iter().filter(|(_, access)| is_whole(access)).filter_map(|(leaf, access)| {
            let is_shared =
                |role| matches!(role, Role::Member(_)) || (role == Role::Read && original.product.is_none());
            Some((
                original.terms.iter().position(|term| term.value == *leaf && is_shared(term.role))?,
                access,
            ))
        });
        let attempt = |(pivot, access): (usize, &Map)| {
            let mut before = Kernel::clone(original);
            loop {
                let mut kernel = before.clone();
                let place = kernel.align(self.graph, member, pivot, access);
                match place.and_then(|place| kernel.add(self.graph, member, &place, &whence)) {
                    Ok(()) => return self.is_within_limits(&kernel, Some((index, member))).then_some(kernel),
                    Err(Misfit::Split { axis, inner }) => before.split(axis, inner)?,
                    Err(_) => return None,
                }
            }
        };
        pivots.take(2).find_map(attempt)
    }

    /// `joining` is the kernel's number and its newest member.
    fn is_within_limits(&self, kernel: &Kernel, joining: Option<(usize, usize)>) -> bool {
        let is_inside = |&user: &usize| {
            joining.is_some_and(|(index, new)| user == new || self.homes[user] == Some(index))
        };
        let stored = || {
            kernel.members().filter(|term| {
                self.is_read[term.value]
                    || self.members.is_required[term.value]
                    || !self.users[term.value].iter().all(is_inside)
            })
        };
        let (reads, stores) = (self.reads(kernel).count(), stored().count());
        // A member can take a scalar and a node more when it is lowered.
        let applied = kernel.terms.iter().filter(|term| matches!(term.role, Role::Apply(_)));
        let roundings = applied.map(|term| &self.graph.values[term.value]);
        let roundings: usize =
            roundings.map(|value| usize::from(value.needs_snap) + usize::from(value.is_kept)).sum();
        let nodes = kernel.terms.len() + kernel.members().count() + roundings;
        if kernel.product.is_none() {
            return nodes <= limits::NODES
                && reads + stores <= max_tensors(self.device)
                && self.can_reduce(kernel);
        }
        let product = &self.graph.values[kernel.terms[0].value];
        let Some(position) = product.product_position() else { return false };
        let scalars =
            kernel.terms.iter().filter(|term| term.role == Role::Virtual).count() + kernel.members().count();
        // Rows or columns stay contiguous, or the stores would cost more than a copy.
        let has_lines = |map: &Map| match (&product.source, &map.strides[map.strides.len() - 2..]) {
            (Source::Convolution { geometry, .. }, _) => {
                geometry.direction != Direction::WeightGradient && map.strides[1] <= 1
            }
            (_, matrix) => matrix == [0, 0] || matrix.contains(&1),
        };
        let is_narrow = |value: usize| self.graph.values[value].dtype.size() <= DType::F32.size();
        !self.without_epilogue.contains(&position)
            && product.dtype.accumulator() == DType::F32
            && kernel.terms.iter().all(|term| is_narrow(term.value))
            && stored().all(|term| has_lines(&term.map))
            && kernel.terms.len() <= EPILOGUE_TERMS
            && scalars <= kerf_gemm::limits::SCALARS
            && reads <= kerf_gemm::limits::INPUTS
            && stores <= kerf_gemm::limits::OUTPUTS
            && reads + stores + product.buffers().len() + OTHER_BINDINGS <= self.device.max_bindings
    }

    fn can_reduce(&self, kernel: &Kernel) -> bool {
        let [rows, columns] = [false, true].map(|of_columns| kernel.extents(of_columns));
        let holds = holds_rows(self.device, &columns);
        let (mut along_rows, mut down_columns) = (0, 0);
        for (index, term) in kernel.terms.iter().enumerate() {
            let Role::Reduce(operand) = term.role else { continue };
            let is_along_rows = kernel.is_row_shaped(&term.map);
            *(if is_along_rows { &mut along_rows } else { &mut down_columns }) += 1;
            // Its member follows it.
            let is_read = kernel.terms[index + 2..].iter().any(|reader| match reader.role {
                Role::Apply(node) => node.operands().any(|read| read == index + 1),
                Role::Reduce(read) | Role::Member(read) => read == index + 1,
                _ => false,
            });
            // A row that is not held is computed again in each pass, perhaps to other bits than its maximum has.
            let is_sum = matches!(self.graph.values[term.value].source, Source::Reduce(Reduction::Sum, _));
            let repeats = is_sum || holds || !matches!(kernel.terms[operand].role, Role::Member(_));
            if is_read
                && !(is_along_rows
                    && repeats
                    && suits_whole_rows(self.device, elements(&rows), elements(&columns)))
            {
                return false;
            }
        }
        along_rows <= limits::REDUCTIONS
            && down_columns <= limits::COLUMN_TOTALS
            && (along_rows == 0 || down_columns == 0 || holds)
    }

    /// The values that the expression of `kernel` reads from memory, each with its map unless it is a key.
    fn reads<'k>(&self, kernel: &'k Kernel) -> impl Iterator<Item = (usize, Option<&'k Map>)> {
        kernel.terms.iter().filter_map(|term| match (term.role, &self.graph.values[term.value].source) {
            (Role::Read, _) => Some((term.value, Some(&term.map))),
            (Role::Virtual, Source::Random(key)) => Some((*key, None)),
            _ => None,
        })
    }

    fn start(&mut self, value: usize, piece: Piece) {
        self.homes[value] = Some(self.placed.len());
        self.placed.push(Placed { piece, turn: 0, is_read: false });
        self.commit(self.placed.len() - 1, true);
    }

    /// Notes what piece number `index` reads. If it `waits`, it runs after all that are placed.
    fn commit(&mut self, index: usize, waits: bool) {
        let read: Vec<_> = match &self.placed[index].piece {
            Piece::Kernel(kernel) => {
                let operands =
                    kernel.product.iter().flat_map(|_| self.graph.values[kernel.terms[0].value].buffers());
                self.reads(kernel).map(|(value, _)| value).chain(operands).collect()
            }
            Piece::Alone(value) => self.graph.values[*value].buffers().to_vec(),
        };
        for value in read {
            self.is_read[value] = true;
            self.homes[value].into_iter().for_each(|home| self.placed[home].is_read = true);
        }
        if waits {
            self.turns += 1;
            self.placed[index].turn = self.turns;
            if matches!(self.placed[index].piece, Piece::Kernel(_)) {
                self.open.retain(|&open| open != index);
                self.open.push(index);
            }
        }
    }
}
