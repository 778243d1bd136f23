//! One kernel: a domain, and an expression over it that grows by one member at a time.
//!
//! Each term has a map from the domain into its value's layout. Following a view composes maps, and splits an axis of
//! the domain where strides could not follow otherwise.

use crate::{
    graph::{Graph, Source, View},
    strides::{Map, Obstacle, elements, long_axes},
};
use kerf_core::{Dims, expr::Node};

/// A GEMM's rows are not split into runs shorter than this, unless all of them are few.
const MIN_ROWS: usize = 16;
const FEW_ROWS: usize = 256;

#[derive(Clone, Debug)]
pub struct Kernel {
    /// For a GEMM the product's shape. Otherwise axes longer than 1, from the outermost in.
    pub domain: Dims,
    /// A GEMM's operands.
    pub product: Option<[View; 2]>,
    /// Whether they are a convolution's.
    pub convolves: bool,
    /// Which axes count columns, once it reduces anything.
    pub columns: Option<Vec<bool>>,
    /// Each after those that it reads.
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug)]
pub struct Term {
    pub value: usize,
    pub map: Map,
    pub role: Role,
}

/// The numbers are those of earlier terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Accumulator,
    /// From memory.
    Read,
    /// A scalar, a position or a random number.
    Virtual,
    Apply(Node),
    Reduce(usize),
    /// The value as it is stored, if it is.
    Member(usize),
}

/// Why a member does not fit a kernel as it is.
pub enum Misfit {
    Split {
        axis: usize,
        inner: usize,
    },
    /// Strides cannot follow the views behind this value.
    Tangled(usize),
    Never,
}

/// How a kernel gets a value.
#[derive(PartialEq)]
pub enum Whence {
    Inlined,
    Member,
    Memory,
}

impl Kernel {
    /// For the product `value`, and nothing else yet.
    pub fn gemm(graph: &Graph, value: usize, operands: &[View; 2]) -> Self {
        let View { shape, map, .. } = graph.whole(value);
        let terms = [Role::Accumulator, Role::Member(0)].map(|role| Term { value, map: map.clone(), role });
        let convolves = matches!(graph.values[value].source, Source::Convolution { .. });
        Self { domain: shape, product: Some(operands.clone()), convolves, columns: None, terms: terms.into() }
    }

    /// An empty kernel that walks `member` in the order of its memory, and the map that places it.
    pub fn around(graph: &Graph, member: usize) -> (Self, Map) {
        let (shape, layout) = space(graph, member);
        let View { shape: domain, map, .. } =
            View { value: member, shape, map: layout.clone() }.permute(&layout.order());
        (Self { domain, product: None, convolves: false, columns: None, terms: Vec::new() }, map)
    }

    pub fn members(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter().filter(|term| matches!(term.role, Role::Member(_)))
    }

    /// Whether `map` is the same all along each row, and only there.
    pub fn is_row_shaped(&self, map: &Map) -> bool {
        self.columns.as_ref().is_some_and(|columns| {
            columns.iter().zip(&map.strides).all(|(&is_column, &stride)| is_column == (stride == 0))
        })
    }

    /// The extents of the axes that count columns, or of the others.
    pub fn extents(&self, of_columns: bool) -> Dims {
        self.axes(of_columns).map(|axis| self.domain[axis]).collect()
    }

    pub fn axes(&self, of_columns: bool) -> impl Iterator<Item = usize> {
        (0..self.domain.len())
            .filter(move |&axis| self.columns.as_ref().is_none_or(|columns| columns[axis]) == of_columns)
    }

    /// The map that places `member` so that it reads term number `pivot` where the kernel has it. `access` is how it
    /// reads that term's value, over its own space.
    pub fn align(&self, graph: &Graph, member: usize, pivot: usize, access: &Map) -> Result<Map, Misfit> {
        let (shape, layout) = space(graph, member);
        self.terms[pivot]
            .map
            .compose(&self.domain, &shape, access, &layout)
            .map_err(|obstacle| misfit(obstacle, member))
    }

    /// Adds `member`, whose space `place` maps the domain to. After an error the kernel is of no use.
    pub fn add(
        &mut self,
        graph: &Graph,
        member: usize,
        place: &Map,
        whence: &impl Fn(usize) -> Whence,
    ) -> Result<(), Misfit> {
        let (value, (shape, layout)) = (&graph.values[member], space(graph, member));
        let is_one_to_one = place.reach(&self.domain) == elements(&shape) && place.is_nested(&self.domain);
        let fills = elements(&shape) == elements(&self.domain);
        if !is_one_to_one || !(fills || self.is_row_shaped(place)) {
            return Err(Misfit::Never);
        }
        let (map, term) = if let Source::Reduce(_, operand) = &value.source {
            let follow = |to: &Map| {
                place.compose(&self.domain, &shape, &layout, to).map_err(|obstacle| misfit(obstacle, member))
            };
            let terms = follow(&operand.map)?;
            let map = follow(&value.layout)?;
            let reduced: Vec<_> = map.strides.iter().map(|&stride| stride == 0).collect();
            // Columns are the axes that it reduces or those that it keeps, whichever has the innermost.
            let own = reduced.iter().map(|is_reduced| Some(is_reduced) == reduced.last()).collect();
            let columns = self.columns.get_or_insert(own);
            let agrees = *columns == reduced
                || columns.iter().zip(&reduced).all(|(is_column, is_reduced)| is_column != is_reduced);
            if !fills || !agrees || self.product.is_some() {
                return Err(Misfit::Never);
            }
            let operand = self.trace(graph, operand.value, terms, whence)?;
            (map.clone(), self.push(member, map, Role::Reduce(operand)))
        } else {
            (place.clone(), self.compute(graph, member, place, whence)?)
        };
        self.push(member, map, Role::Member(term));
        Ok(())
    }

    /// Makes `axis` two. A GEMM can take the outer part of its rows as a batch, but not that of its columns. A
    /// convolution keeps its axes.
    pub fn split(&mut self, axis: usize, inner: usize) -> Option<()> {
        (!self.convolves).then_some(())?;
        let (rank, outer) = (self.domain.len(), self.domain[axis] / inner);
        if let Some(operands) = &mut self.product {
            let sums =
                (0..rank - 2).any(|batch| operands.iter().any(|side| side.shape[batch] > self.domain[batch]));
            let is_thin = axis == rank - 2 && inner < MIN_ROWS && self.domain[axis] > FEW_ROWS;
            (!sums && !is_thin && axis < rank - 1).then_some(())?;
            for (side, operand) in operands.iter_mut().enumerate() {
                if operand.shape[axis] == 1 || (side, axis) == (1, rank - 2) {
                    *operand = operand.clone().stack(axis, 1);
                } else {
                    operand.map.split(axis, inner);
                    operand.shape[axis] = inner;
                    operand.shape.insert(axis, outer);
                }
            }
        }
        self.domain[axis] = inner;
        self.domain.insert(axis, outer);
        self.columns.iter_mut().for_each(|columns| columns.insert(axis, columns[axis]));
        self.terms.iter_mut().for_each(|term| term.map.split(axis, inner));
        Some(())
    }

    /// The term for `value` at the indices of `map`.
    fn trace(
        &mut self,
        graph: &Graph,
        value: usize,
        map: Map,
        whence: &impl Fn(usize) -> Whence,
    ) -> Result<usize, Misfit> {
        let from = whence(value);
        let is_it = |term: &Term| {
            term.value == value
                && term.map == map
                && (from != Whence::Member || matches!(term.role, Role::Member(_)))
        };
        match (self.terms.iter().rposition(is_it), from) {
            (Some(term), _) => Ok(term),
            // Another thread has that element.
            (None, Whence::Member) => Err(Misfit::Never),
            (None, Whence::Memory) => Ok(self.push(value, map, Role::Read)),
            (None, Whence::Inlined) => self.compute(graph, value, &map, whence),
        }
    }

    fn compute(
        &mut self,
        graph: &Graph,
        index: usize,
        map: &Map,
        whence: &impl Fn(usize) -> Whence,
    ) -> Result<usize, Misfit> {
        let value = &graph.values[index];
        let mut terms = [0; 3];
        for (term, operand) in terms.iter_mut().zip(value.operands()) {
            let followed = if operand.map == value.layout {
                map.clone()
            } else {
                map.compose(&self.domain, &value.shape, &value.layout, &operand.map)
                    .map_err(|obstacle| misfit(obstacle, index))?
            };
            *term = self.trace(graph, operand.value, followed, whence)?;
        }
        match value.source {
            Source::Copy(_) => Ok(terms[0]),
            Source::Apply { node, .. } => {
                Ok(self.push(index, map.clone(), Role::Apply(node.map(|place| terms[place]))))
            }
            Source::Position | Source::Random(_) if self.product.is_some() => Err(Misfit::Never),
            _ => Ok(self.push(index, map.clone(), Role::Virtual)),
        }
    }

    fn push(&mut self, value: usize, map: Map, role: Role) -> usize {
        self.terms.push(Term { value, map, role });
        self.terms.len() - 1
    }
}

/// What computing `member` walks over: itself, or all the terms of a reduction.
pub fn space(graph: &Graph, member: usize) -> (Dims, Map) {
    let value = &graph.values[member];
    let Source::Reduce(_, View { shape, map, .. }) = &value.source else {
        return (value.shape.clone(), value.layout.clone());
    };
    let order = Some(map.order()).filter(|order| order.len() == long_axes(shape).len());
    (shape.clone(), Map::in_order(shape, &order.unwrap_or_else(|| long_axes(shape))))
}

fn misfit(obstacle: Obstacle, value: usize) -> Misfit {
    match obstacle {
        Obstacle::Split { axis, inner } => Misfit::Split { axis, inner },
        Obstacle::Tangled => Misfit::Tangled(value),
    }
}
