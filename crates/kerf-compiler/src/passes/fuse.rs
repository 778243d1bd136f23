//! Groups values into kernels, and orders the kernels.
//!
//! A value is either [inlined](super::inline), or *materialized* by one kernel. Such a value joins a recent kernel that
//! makes or reads one of its operands, or else starts one. It is stored only if something outside its kernel reads it.
//! A layer norm with its backward:
//!
//! ```text
//! value             shape   place
//! s = sum(x, 1)     [m, 1]  starts a kernel over [m, n], whose columns are axis 1
//! c = x - s / n     [m, n]  inlined: x is stored anyway, so backward computes it again
//! v = sum(c * c, 1) [m, 1]  joins: a block has the whole row, so it can read s
//! t = sum(g * c, 0) [1, n]  in backward, a total down the columns of another kernel
//! ```

use super::{
    inline::{self, Inlining, MIN_REPEATS},
    loops::SMALL,
};
use crate::{
    ir::{
        Accuracy, Effect, Graph, Op, Product, ValueId,
        strides::{Map, elements, hinted_elements},
    },
    kernels::{
        Refusal, convolution, epilogue,
        expression::{Expression, Storage},
        gemm, rows,
    },
    precision::needs_full_precision,
    region::{FusionError, Origin, Region, Role, Term, space},
    target::Target,
};
use index_vec::{IndexVec, index_vec};
use kerf_core::{
    DType,
    expr::{Binary, Node},
};
use std::fmt;

/// A value may join one of this many kernels before it. Joining an earlier one would keep the value in memory for long.
const RECENT: usize = 8;
/// An epilogue of this many elements spends longer on a few more instructions for each than a small launch takes.
const MANY: usize = 1 << 22;
/// A main loop over this much of K takes longer than any epilogue.
const LONG_SUM: usize = 2048;

pub struct Partition {
    /// In the order in which they run.
    pub(crate) pieces: Vec<Piece>,
    /// Whether a piece reads a value from memory.
    is_read: IndexVec<ValueId, bool>,
    inlining: Inlining,
    /// Each value that did not join the kernel of one of its operands, with that operand and the reason.
    refusals: Vec<(ValueId, ValueId, Refusal)>,
}

pub enum Piece {
    Region(Box<Region>),
    /// A value that shares its launch with no other.
    Alone(ValueId),
}

/// A value that a materialized one reads from memory, with the map of that read. The map is empty where it takes a split.
type Access = (ValueId, Map);

/// A value in a region of its own, with the map that places it there, and what it reads.
struct Apart {
    region: Region,
    place: Map,
    accesses: Vec<Access>,
}

struct Placed {
    piece: Piece,
    turn: usize,
    /// Whether another piece reads it. Until then it can wait for later pieces.
    is_read: bool,
}

struct Placer<'a> {
    graph: &'a Graph,
    target: &'a Target,
    inlining: Inlining,
    /// For each value, the materialized values that have it as a leaf.
    users: IndexVec<ValueId, Vec<ValueId>>,
    /// For each value, the place of its piece in `placed`.
    homes: IndexVec<ValueId, Option<usize>>,
    is_read: IndexVec<ValueId, bool>,
    placed: Vec<Placed>,
    /// The regions since the last barrier, with the newest last.
    open: Vec<usize>,
    turns: usize,
    refusals: Vec<(ValueId, ValueId, Refusal)>,
}

pub fn run(graph: &Graph, target: &Target) -> Partition {
    let (inlining, count) = (inline::choose(graph), graph.values.len());
    let mut materialized: Vec<_> =
        graph.values.indices().filter(|&id| inlining.is_needed[id] && !inlining.is_inlined[id]).collect();
    materialized.sort_by_key(|&id| (maker_of_small_part(graph, &inlining, id).unwrap_or(id), id));
    let mut users = index_vec![Vec::new(); count];
    for &id in &materialized {
        inlining.leaves[id].iter().for_each(|&leaf| users[leaf].push(id));
    }
    let (homes, is_read) = (index_vec![None; count], index_vec![false; count]);
    let (placed, open, turns, refusals) = Default::default();
    let mut placer = Placer { graph, target, inlining, users, homes, is_read, placed, open, turns, refusals };
    materialized.into_iter().for_each(|id| placer.place(id));

    let Placer { mut placed, is_read, inlining, refusals, .. } = placer;
    placed.sort_by_key(|placed| placed.turn);
    let pieces = placed.into_iter().map(|placed| placed.piece).collect();
    Partition { pieces, is_read, inlining, refusals }
}

/// A loop's `cat` comes long after its first pieces. A small part is placed right after the last value that it reads,
/// while that value's kernel is still recent.
fn maker_of_small_part(graph: &Graph, inlining: &Inlining, id: ValueId) -> Option<ValueId> {
    let is_small_part = matches!(graph[id].op, Op::Part { .. }) && hinted_elements(&graph[id].shape) <= SMALL;
    let is_made = |last: &ValueId| graph[*last].is_fusible() || matches!(graph[*last].op, Op::Product { .. });
    inlining.leaves[id].iter().copied().max().filter(|last| is_small_part && is_made(last))
}

fn storage(inlining: &Inlining, value: ValueId, is_read: bool) -> Storage {
    match (inlining.is_required[value], is_read) {
        (true, _) => Storage::Required,
        (_, true) if inlining.is_hoisted[value] => Storage::Hoisted,
        (_, true) => Storage::Private,
        _ => Storage::None,
    }
}

impl Partition {
    pub(crate) fn storage(&self, value: ValueId) -> Storage {
        storage(&self.inlining, value, self.is_read[value])
    }
}

/// A line for each piece, and then one for each pair of values that did not fuse.
impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for piece in &self.pieces {
            match piece {
                Piece::Alone(value) => writeln!(f, "alone: {value}")?,
                Piece::Region(region) => {
                    let is_stored =
                        |value| if self.storage(value) == Storage::None { "" } else { " (stored)" };
                    let values =
                        region.materialized().map(|term| format!("{}{}", term.value, is_stored(term.value)));
                    let kind = if region.product.is_some() { "product" } else { "rows" };
                    writeln!(f, "{kind} over {:?}: {}", region.domain, Vec::from_iter(values).join(", "))?;
                }
            }
        }
        self.refusals
            .iter()
            .try_for_each(|(value, operand, why)| writeln!(f, "{value} does not fuse with {operand}: {why}"))
    }
}

impl Placer<'_> {
    fn place(&mut self, id: ValueId) {
        let value = &self.graph[id];
        match &value.op {
            Op::Input(_) | Op::Output { .. } => {}
            Op::Result { .. } => self.homes[id] = self.homes[value.operands[0].value],
            Op::Product { .. } => self.start(id, Piece::Region(Region::of_product(self.graph, id).into())),
            _ if value.is_fusible() => self.place_fusible(id),
            op => {
                if matches!(op, Op::External(external) if external.effect == Effect::Barrier) {
                    self.open.clear();
                }
                self.start(id, Piece::Alone(id));
            }
        }
    }

    /// Places a value, after any inlined values that turn out to need storing first.
    fn place_fusible(&mut self, id: ValueId) {
        let mut pending = vec![id];
        while let Some(&next) = pending.last() {
            match self.alone(next) {
                Ok(alone) if let Some(costly) = self.costly_for_an_epilogue(next, &alone) => {
                    (self.inlining.is_inlined[costly], self.inlining.is_hoisted[costly]) = (false, true);
                    pending.push(costly);
                }
                Ok(alone) => {
                    pending.pop();
                    self.join_or_start(next, alone);
                }
                Err(inlined) => {
                    (self.inlining.is_inlined[inlined], self.inlining.is_required[inlined]) = (false, true);
                    pending.push(inlined);
                }
            }
        }
    }

    fn join_or_start(&mut self, id: ValueId, alone: Apart) {
        let accesses = &alone.accesses;
        let made_by =
            |home: usize| accesses.iter().map(|&(leaf, _)| leaf).find(|&leaf| self.homes[leaf] == Some(home));
        let mut candidates: Vec<_> =
            self.open.iter().rev().take(RECENT).map(|&home| (home, made_by(home))).collect();
        candidates.sort_by_key(|(_, operand)| operand.is_none());
        for (home, operand) in candidates {
            let is_late = |&(leaf, _): &Access| {
                self.homes[leaf].is_some_and(|other| self.placed[other].turn > self.placed[home].turn)
            };
            let waits = accesses.iter().any(is_late);
            let outcome = if waits && self.placed[home].is_read {
                Err(Refusal::Unsuited("another operand is made only after that kernel's results are needed"))
            } else if self.widens_for_a_reduction(home, id) {
                Err(Refusal::Unsuited("the kernel that reduces it can make it from the narrower product"))
            } else if self.would_stall(home, &alone.region) {
                Err(Refusal::Unsuited("its functions in f32 would keep the tensor cores waiting"))
            } else {
                self.joined(home, id, &alone)
            };
            match outcome {
                Ok(region) => {
                    self.placed[home].piece = Piece::Region(region.into());
                    self.homes[id] = Some(home);
                    return self.commit(home, waits);
                }
                Err(why) => self.refusals.extend(operand.map(|operand| (id, operand, why))),
            }
        }
        self.start(id, Piece::Region(alone.region.into()));
    }

    /// Whether an epilogue at `home` would store `id` wider than its product, for a reduction to read.
    fn widens_for_a_reduction(&self, home: usize, id: ValueId) -> bool {
        let Piece::Region(region) = &self.placed[home].piece else { return false };
        region.product.is_some()
            && !self.inlining.is_required[id]
            && self.graph[id].dtype.size() > self.graph[region.terms[0].value].dtype.size()
            && self.users[id].iter().any(|&user| matches!(self.graph[user].op, Op::Reduce(_)))
    }

    /// Whether `region` has exact f32 functions, which a large 16-bit matmul at `home` is too short to hide. An epilogue has
    /// so few warps that it takes longer over those than a pass through memory does.
    fn would_stall(&self, home: usize, region: &Region) -> bool {
        let Piece::Region(other) = &self.placed[home].piece else { return false };
        let product = &self.graph[other.terms[0].value];
        let is_exact = |term: &Term| {
            let value = &self.graph[term.value];
            matches!(term.role, Role::Apply(node) if needs_full_precision(node, value.accuracy != Accuracy::Full))
                && value.dtype == DType::F32
                && region.is_large(term)
        };
        other.product.is_some()
            && matches!(product.op, Op::Product { kind: Product::Matmul, .. })
            && self.target.device.has_tensor_core_kernels()
            && product.dtype.is_half()
            && product.operands[0].shape.last().is_some_and(|depth| depth.hint() < LONG_SUM)
            && hinted_elements(&region.domain) >= MANY
            && region.terms.iter().any(is_exact)
    }

    /// The error is an inlined value that must be stored first.
    fn alone(&self, id: ValueId) -> Result<Apart, ValueId> {
        let (mut empty, mut place) = Region::around(self.graph, id);
        let origin = |value| if self.inlining.is_inlined[value] { Origin::Inlined } else { Origin::Memory };
        let region = loop {
            let mut region = empty.clone();
            match region.add(self.graph, id, &place, &origin) {
                Ok(()) => break region,
                Err(FusionError::Split { axis, inner }) => {
                    empty.split(axis, inner).expect("only a GEMM refuses a split");
                    place.split(axis, inner);
                }
                Err(FusionError::Tangled(value)) if value != id => return Err(value),
                Err(_) => unreachable!("a value fits its own space"),
            }
        };
        let operands = match &self.graph[id].operands[..] {
            [choice] if self.graph.old_piece(choice.value).is_some() => &self.graph[choice].operands[..2],
            own => own,
        };
        let inlined = operands
            .iter()
            .map(|operand| operand.value)
            .filter(|&value| self.inlining.is_inlined[value] && !self.graph[value].is_virtual())
            .min();
        if let Some(inlined) = inlined.filter(|_| self.accepts(&region, None).is_err()) {
            return Err(inlined);
        }
        if let Some(small) = self.in_the_way_of_an_epilogue(&region) {
            return Err(small);
        }
        let (shape, layout) = space(self.graph, id);
        let access = |map: &Map| layout.compose(&shape, &region.domain, &place, map).unwrap_or_default();
        // Two kernels that make the same load line up by that.
        let loads = region.terms.iter().filter(|term| matches!(term.role, Role::Load(_)));
        let read = self.reads(&region).chain(loads.map(|term| (term.value, Some(&term.map))));
        let accesses = read.map(|(value, map)| (value, map.map(access).unwrap_or_default())).collect();
        Ok(Apart { region, place, accesses })
    }

    /// The recent product that `region` could be the epilogue of, if it could have all its small terms.
    fn product_before(&self, region: &Region) -> Option<usize> {
        let is_open_product = |&home: &usize| matches!(&self.placed[home].piece, Piece::Region(region) if region.product.is_some());
        let products = Vec::from_iter(self.open.iter().rev().take(RECENT).copied().filter(is_open_product));
        let mut large = region.terms.iter().filter(|term| region.is_large(term));
        let is_computed = large.clone().all(|term| epilogue::computes(&self.graph[term.value], term.role));
        let maker = |term: &Term| {
            self.homes[term.value].filter(|home| term.role == Role::Read && products.contains(home))
        };
        large.find_map(maker).filter(|_| region.columns.is_none() && is_computed)
    }

    /// A small inlined value, such as a mask of positions, without which `region` could be a recent product's epilogue.
    fn in_the_way_of_an_epilogue(&self, region: &Region) -> Option<ValueId> {
        self.product_before(region)?;
        let last = region.last_small(|term| !epilogue::computes(&self.graph[term.value], term.role))?.value;
        (self.inlining.is_inlined[last] && !self.graph[last].is_integer() && !self.graph[last].is_virtual())
            .then_some(last)
    }

    /// A small inlined value with a root or a quotient, as a batch norm's scale is, that a large epilogue would compute
    /// again for each element.
    fn costly_for_an_epilogue(&self, id: ValueId, alone: &Apart) -> Option<ValueId> {
        let region = &alone.region;
        let is_large = hinted_elements(&region.domain) >= MANY;
        let home = self.product_before(region).filter(|&home| is_large && !self.placed[home].is_read)?;
        let is_costly = |term: &Term| {
            matches!(term.role, Role::Apply(node) if node.instructions() >= 4 || matches!(node, Node::Binary(Binary::Div, ..)))
                && term.map.reach(&region.domain).hint() > 1
        };
        let last = region.last_small(is_costly)?.value;
        let value = &self.graph[last];
        let is_small = hinted_elements(&value.shape) <= hinted_elements(&region.domain) / MIN_REPEATS;
        let is_free = self.inlining.is_inlined[last] && value.dtype.is_float() && !value.is_kept;
        (is_free && is_small && self.joined(home, id, alone).is_ok()).then_some(last)
    }

    /// The region at `home` with one more value, if one launch can compute that. They must share a tensor, which aligns them.
    fn joined(&self, home: usize, id: ValueId, alone: &Apart) -> Result<Region, Refusal> {
        let Piece::Region(original) = &self.placed[home].piece else { unreachable!("only regions are open") };
        let origin = |value| match self.homes[value] {
            Some(other) if other == home => Origin::ThisRegion,
            _ if self.inlining.is_inlined[value] => Origin::Inlined,
            _ => Origin::Memory,
        };
        let (shape, _) = space(self.graph, id);
        let is_whole =
            |access: &Map| access.strides.len() == shape.len() && access.reach(&shape) == elements(&shape);
        let is_shared = |role| {
            matches!(role, Role::Materialized(_))
                || (matches!(role, Role::Read | Role::Load(_)) && original.product.is_none())
        };
        let pivots =
            alone.accesses.iter().filter(|(_, access)| is_whole(access)).filter_map(|(leaf, access)| {
                let is_pivot = |term: &Term| {
                    (term.value == *leaf && is_shared(term.role))
                        || (term.role == Role::Read && self.are_twins(term.value, *leaf))
                };
                Some((original.terms.iter().position(is_pivot)?, access))
            });
        let attempt = |pivot: usize, access: &Map| {
            let mut before = Region::clone(original);
            loop {
                let mut region = before.clone();
                let place = region.align(self.graph, id, pivot, access);
                let why = match place.and_then(|place| region.add(self.graph, id, &place, &origin)) {
                    Ok(()) => return self.accepts(&region, Some((home, id))).map(|()| region),
                    Err(FusionError::Split { axis, inner }) if before.split(axis, inner).is_some() => {
                        continue;
                    }
                    Err(FusionError::Never(why)) => why,
                    Err(_) => "strides cannot follow the views between them",
                };
                return Err(Refusal::Unsuited(why));
            }
        };
        let mut outcome = Err(Refusal::Unsuited("it reads no tensor of that kernel element by element"));
        for (pivot, access) in pivots.take(2) {
            outcome = outcome.or_else(|_| attempt(pivot, access));
        }
        // A read behind a reshape of padded rows has no map over the value's own axes, but two kernels can still make it alike.
        if outcome.is_err() && original.reads_like(&alone.region) {
            let mut region = Region::clone(original);
            if region.add(self.graph, id, &alone.place, &origin).is_ok() {
                return self.accepts(&region, Some((home, id))).map(|()| region);
            }
        }
        outcome
    }

    /// Whether two values are totals that one kernel has made, and lie alike. What finishes them then lines up too.
    fn are_twins(&self, first: ValueId, second: ValueId) -> bool {
        let [first, second] = [first, second].map(|id| (&self.graph[id], self.homes[id]));
        [first, second].iter().all(|(value, _)| matches!(value.op, Op::Reduce(_)))
            && first.1 == second.1
            && (&first.0.shape, &first.0.layout) == (&second.0.shape, &second.0.layout)
    }

    /// Asks the region's kind of kernel. `joining` is the region's home and its newest value. Every value that could yet
    /// be read from elsewhere counts as stored.
    fn accepts(&self, region: &Region, joining: Option<(usize, ValueId)>) -> Result<(), Refusal> {
        let is_inside = |&user: &ValueId| {
            joining.is_some_and(|(home, new)| user == new || self.homes[user] == Some(home))
        };
        let storage = |value: ValueId| {
            let is_read = self.is_read[value] || !self.users[value].iter().all(is_inside);
            storage(&self.inlining, value, is_read)
        };
        let expression = Expression::new(self.graph, region, &self.target.device, storage, |value| {
            self.graph[value].dtype
        });
        match &self.graph[region.terms[0].value].op {
            _ if region.product.is_none() => rows::accepts(&expression, self.target),
            Op::Product { kind: Product::Convolution(geometry), .. } => {
                convolution::accepts(&expression, self.target, geometry)
            }
            _ => gemm::accepts(&expression, self.target),
        }
    }

    /// The values that a region's expression reads from memory, each with its map unless it is a key or a source.
    fn reads<'r>(&self, region: &'r Region) -> impl Iterator<Item = (ValueId, Option<&'r Map>)> {
        region.terms.iter().filter_map(|term| match (term.role, &self.graph[term.value]) {
            (Role::Read, _) => Some((term.value, Some(&term.map))),
            (Role::Source, _) => Some((term.value, None)),
            (Role::Virtual, value) => Some((value.operands.first()?.value, None)),
            _ => None,
        })
    }

    fn start(&mut self, id: ValueId, piece: Piece) {
        self.homes[id] = Some(self.placed.len());
        self.placed.push(Placed { piece, turn: 0, is_read: false });
        self.commit(self.placed.len() - 1, true);
    }

    /// Notes what the piece at `home` reads. If it `waits`, it runs after all pieces that are placed.
    fn commit(&mut self, home: usize, waits: bool) {
        let operands = |id: ValueId| self.graph[id].operands.iter().map(|operand| operand.value);
        let read: Vec<_> = match &self.placed[home].piece {
            Piece::Region(region) => {
                let of_product = region.product.iter().flat_map(|_| operands(region.terms[0].value));
                self.reads(region).map(|(value, _)| value).chain(of_product).collect()
            }
            &Piece::Alone(id) => operands(id).collect(),
        };
        for value in read {
            self.is_read[value] = true;
            if let Some(maker) = self.homes[value] {
                self.placed[maker].is_read = true;
            }
        }
        if waits {
            self.turns += 1;
            self.placed[home].turn = self.turns;
            if matches!(self.placed[home].piece, Piece::Region(_)) {
                self.open.retain(|&open| open != home);
                self.open.push(home);
            }
        }
    }
}
