//! Strides: choosing them for results, and following them through views.

use kerf_core::{DType, Dims};
use kerf_size::Size;
use smallvec::SmallVec;

/// TMA needs rows aligned to this many bytes.
const ROW_ALIGNMENT: usize = 16;

/// A size for each axis.
pub type Shape = SmallVec<[Size; 5]>;

/// From a position in some shape to an index. An axis of length 1 has stride 0, so equal maps compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Map {
    pub strides: Shape,
    pub offset: Size,
}

/// Why strides cannot express a composition.
#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// Strides can express it once this axis is split in two, of which the inner has this length.
    Split {
        axis: usize,
        inner: Size,
    },
    Tangled,
}

impl Map {
    pub fn new(shape: &[Size], strides: &[Size]) -> Self {
        let strides =
            shape.iter().zip(strides).map(|(&extent, &stride)| if extent == 1 { Size::ZERO } else { stride });
        Self { strides: strides.collect(), offset: Size::ZERO }
    }

    /// Every position has index 0.
    pub fn uniform(rank: usize) -> Self {
        Self { strides: Shape::from_elem(Size::ZERO, rank), offset: Size::ZERO }
    }

    pub fn dense(shape: &[Size]) -> Self {
        Self::in_order(shape, &long_axes(shape))
    }

    /// Dense, with the second axis innermost.
    pub fn channels_last(shape: &[Size]) -> Self {
        Self::new(shape, &Self::in_order(shape, &channels_last_order(shape.len())).strides)
    }

    /// Whether the second axis is innermost, though it varies along a later one.
    pub fn has_channels_last(&self) -> bool {
        let order = self.order();
        order.last() == Some(&1) && order.iter().any(|&axis| axis > 1)
    }

    /// Dense, with the axes of `order` from the outermost in.
    pub fn in_order(shape: &[Size], order: &[usize]) -> Self {
        let (mut map, mut stride) = (Self::uniform(shape.len()), Size::ONE);
        for &axis in order.iter().rev() {
            map.strides[axis] = stride;
            stride *= shape[axis];
        }
        map
    }

    /// In rows that are aligned for tensor cores.
    pub fn padded(shape: &[Size], dtype: DType) -> Self {
        let mut padded = Shape::from(shape);
        if let Some(row) = padded.last_mut() {
            *row = row.next_multiple_of(ROW_ALIGNMENT / dtype.size());
        }
        Self::new(shape, &Self::dense(&padded).strides)
    }

    /// The axes along which it varies, from the outermost in memory to the innermost.
    pub fn order(&self) -> Dims {
        let mut axes: Dims = (0..self.strides.len()).filter(|&axis| self.strides[axis] > 0).collect();
        axes.sort_by(|&first, &second| descending(self.strides[first], self.strides[second]));
        axes
    }

    /// The positions of `shape`, not counting broadcasts.
    pub fn reach(&self, shape: &[Size]) -> Size {
        elements(&self.distinct(shape))
    }

    /// `shape`, with length 1 where it is broadcast.
    pub fn distinct(&self, shape: &[Size]) -> Shape {
        shape
            .iter()
            .zip(&self.strides)
            .map(|(&extent, &stride)| if stride == 0 { Size::ONE } else { extent })
            .collect()
    }

    /// Whether each axis steps over all that the inner ones reach, so that only broadcasts share an index.
    pub fn is_nested(&self, shape: &[Size]) -> bool {
        self.order().windows(2).all(|pair| self.strides[pair[0]] >= self.strides[pair[1]] * shape[pair[1]])
    }

    /// The elements of a buffer for `shape`, with the padding of its last row.
    pub fn span(&self, shape: &[Size]) -> Size {
        let spans = shape.iter().zip(&self.strides).map(|(&extent, &stride)| extent * stride);
        if shape.contains(&Size::ZERO) { Size::ZERO } else { spans.fold(Size::ONE, Size::max) }
    }

    /// Splits `axis` in two, of which the inner has length `inner`.
    pub fn split(&mut self, axis: usize, inner: Size) {
        self.strides.insert(axis, self.strides[axis] * inner);
    }

    /// Follows this map, which is over `domain`, from one layout of `shape` into another. Where this map gives a
    /// position's index under `from`, the result gives that position's index under `to`.
    pub fn compose(&self, domain: &[Size], shape: &[Size], from: &Self, to: &Self) -> Result<Self, Obstacle> {
        if from.reach(shape) != elements(shape) || !from.is_nested(shape) {
            return Err(Obstacle::Tangled);
        }
        // Axes that follow each other under both maps are one run.
        let mut runs = SmallVec::<[Run; 5]>::new();
        for axis in from.order() {
            let run =
                Run { length: shape[axis], from: from.strides[axis], to: to.strides[axis], last: Size::ZERO };
            match runs.last_mut() {
                Some(outer) if (outer.from, outer.to) == (run.from * run.length, run.to * run.length) => {
                    *outer = Run { length: outer.length * run.length, ..run };
                }
                _ => runs.push(run),
            }
        }

        let mut rest = self.offset.checked_sub(from.offset).ok_or(Obstacle::Tangled)?;
        let mut composed = Self { offset: to.offset, ..Self::uniform(domain.len()) };
        for run in &mut runs {
            (run.last, rest) = (rest / run.from, rest % run.from);
            composed.offset += run.last * run.to;
        }
        for (axis, (&extent, &stride)) in
            domain.iter().zip(&self.strides).enumerate().filter(|(_, (_, stride))| **stride > 0)
        {
            let run = runs.iter_mut().find(|run| run.from <= stride).ok_or(Obstacle::Tangled)?;
            let step = stride / run.from;
            if stride % run.from > 0 || step >= run.length {
                return Err(Obstacle::Tangled);
            }
            if (extent - 1) * step >= run.length {
                let inner = run.length / step;
                let divides = run.length % step == 0 && extent % inner == 0;
                return Err(if divides { Obstacle::Split { axis, inner } } else { Obstacle::Tangled });
            }
            run.last += (extent - 1) * step;
            composed.strides[axis] = step * run.to;
        }
        if rest == 0 && runs.iter().all(|run| run.last < run.length) {
            Ok(composed)
        } else {
            Err(Obstacle::Tangled)
        }
    }
}

#[derive(Clone, Copy)]
struct Run {
    length: Size,
    from: Size,
    to: Size,
    /// The furthest that the domain goes along it.
    last: Size,
}

/// The axes of an image from the outermost in, with its channels last.
pub fn channels_last_order(rank: usize) -> Dims {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// The elements from one row to the next, where CubeCL's allocator pads rows up to `alignment` bytes.
pub fn pitch(row: Size, size: usize, alignment: usize) -> Size {
    let mut step = ROW_ALIGNMENT;
    while step < alignment && row * size > step {
        step *= 2;
    }
    if row == 1 { row } else { (row * size).next_multiple_of(step) / size }
}

/// The order that puts larger strides first.
pub fn descending(first: Size, second: Size) -> std::cmp::Ordering {
    second.partial_cmp(&first).expect("sizes have a total order")
}

/// A shape that is the same in every call.
pub fn constant(shape: &[usize]) -> Shape {
    shape.iter().map(|&extent| Size::new(extent)).collect()
}

pub fn elements(shape: &[Size]) -> Size {
    shape.iter().copied().product()
}

/// The elements in the recorded call, for a choice that only costs time.
pub fn hinted_elements(shape: &[Size]) -> usize {
    shape.iter().fold(1, |count, extent| count.saturating_mul(extent.hint()))
}

/// The axes that have not length 1.
pub fn long_axes(shape: &[Size]) -> Dims {
    (0..shape.len()).filter(|&axis| shape[axis] != 1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use kerf_core::host::position;
    use kerf_size::Sizes;
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

    fn index(map: &Map, position: &[usize]) -> Size {
        map.offset + position.iter().zip(&map.strides).map(|(&at, &stride)| stride * at).sum::<Size>()
    }

    fn positions(shape: &[Size]) -> impl Iterator<Item = Vec<usize>> {
        let extents: Dims = Sizes::HINTS.all(shape);
        (0..hinted_elements(shape)).map(move |element| position(&extents, element).to_vec())
    }

    #[test]
    fn a_composition_is_right_at_every_position_or_refused() {
        let (mut random, mut outcomes) = (StdRng::seed_from_u64(0), [0; 3]);
        for _ in 0..20_000 {
            let mut some =
                |below: usize| (0..3).map(|_| Size::new(random.random_range(0..below))).collect::<Shape>();
            let [mut domain, shape] =
                [4, 6].map(|most| some(most).iter().map(|&extent| extent + 1).collect::<Shape>());
            let mut outer = Map { offset: some(3)[0], ..Map::new(&domain, &some(7)) };
            let to = Map { offset: Size::new(5), ..Map::new(&shape, &some(4)) };
            let mut order = long_axes(&shape);
            order.shuffle(&mut random);
            let from =
                if random.random() { Map::in_order(&shape, &order) } else { Map::padded(&shape, DType::F32) };

            let composed = loop {
                match outer.compose(&domain, &shape, &from, &to) {
                    Ok(composed) => break Some(composed),
                    Err(Obstacle::Tangled) => break None,
                    Err(Obstacle::Split { axis, inner }) => {
                        outer.split(axis, inner);
                        domain.insert(axis, domain[axis] / inner);
                        domain[axis + 1] = inner;
                    }
                }
            };
            outcomes[composed.as_ref().map_or(0, |_| 1 + usize::from(domain.len() > 3))] += 1;
            let Some(composed) = composed else { continue };
            for at in positions(&domain) {
                let reached =
                    positions(&shape).find(|inner| index(&from, inner) == index(&outer, &at)).unwrap();
                assert_eq!(index(&composed, &at), index(&to, &reached));
            }
        }
        assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
    }
}
