//! Strides: choosing them for results, and following them through views.

use kerf_core::{DType, Dims, TensorLayout};

/// TMA needs rows aligned to this many bytes.
const ROW_ALIGNMENT: usize = 16;

/// From a position in some shape to an index. An axis of length 1 has stride 0, so equal maps compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Map {
    pub strides: Dims,
    pub offset: usize,
}

/// Why strides cannot express a composition.
#[derive(Debug, PartialEq)]
pub enum Obstacle {
    /// Strides can express it once this axis is split in two, of which the inner has this length.
    Split {
        axis: usize,
        inner: usize,
    },
    Tangled,
}

impl Map {
    pub fn new(shape: &[usize], strides: &[usize]) -> Self {
        let strides =
            shape.iter().zip(strides).map(|(&extent, &stride)| if extent == 1 { 0 } else { stride });
        Self { strides: strides.collect(), offset: 0 }
    }

    /// Every position has index 0.
    pub fn uniform(rank: usize) -> Self {
        Self { strides: Dims::from_elem(0, rank), offset: 0 }
    }

    pub fn dense(shape: &[usize]) -> Self {
        Self::in_order(shape, &long_axes(shape))
    }

    /// Dense, with the second axis innermost.
    pub fn channels_last(shape: &[usize]) -> Self {
        Self::new(shape, &Self::in_order(shape, &channels_last_order(shape.len())).strides)
    }

    /// Whether the second axis is innermost, though it varies along a later one.
    pub fn has_channels_last(&self) -> bool {
        let order = self.order();
        order.last() == Some(&1) && order.iter().any(|&axis| axis > 1)
    }

    /// Dense, with the axes of `order` from the outermost in.
    pub fn in_order(shape: &[usize], order: &[usize]) -> Self {
        let (mut map, mut stride) = (Self::uniform(shape.len()), 1usize);
        for &axis in order.iter().rev() {
            map.strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis]);
        }
        map
    }

    /// In rows that are aligned for tensor cores.
    pub fn padded(shape: &[usize], dtype: DType) -> Self {
        let mut padded = Dims::from(shape);
        if let Some(row) = padded.last_mut() {
            *row = row.next_multiple_of(ROW_ALIGNMENT / dtype.size());
        }
        Self::new(shape, &Self::dense(&padded).strides)
    }

    /// The axes along which it varies, from the outermost in memory to the innermost.
    pub fn order(&self) -> Dims {
        let mut axes: Dims = (0..self.strides.len()).filter(|&axis| self.strides[axis] > 0).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        axes
    }

    /// The positions of `shape`, not counting broadcasts.
    pub fn reach(&self, shape: &[usize]) -> usize {
        elements(&self.distinct(shape))
    }

    /// `shape`, with length 1 where it is broadcast.
    pub fn distinct(&self, shape: &[usize]) -> Dims {
        shape
            .iter()
            .zip(&self.strides)
            .map(|(&extent, &stride)| if stride == 0 { 1 } else { extent })
            .collect()
    }

    /// Whether each axis steps over all that the inner ones reach, so that only broadcasts share an index.
    pub fn is_nested(&self, shape: &[usize]) -> bool {
        self.order().windows(2).all(|pair| self.strides[pair[0]] >= self.strides[pair[1]] * shape[pair[1]])
    }

    /// The elements of a buffer for `shape`, with the padding of its last row.
    pub fn span(&self, shape: &[usize]) -> usize {
        let spans = shape.iter().zip(&self.strides).map(|(extent, &stride)| extent.saturating_mul(stride));
        if shape.contains(&0) { 0 } else { spans.fold(1, usize::max) }
    }

    /// Splits `axis` in two, of which the inner has length `inner`.
    pub fn split(&mut self, axis: usize, inner: usize) {
        self.strides.insert(axis, self.strides[axis] * inner);
    }

    /// As a layout. An axis of length 1 gets the stride that it would have in rows, since a caller may look at that too.
    pub fn layout(&self, dtype: DType, shape: &[usize]) -> TensorLayout {
        let (mut strides, mut span) = (self.strides.clone(), 1);
        for axis in (0..shape.len()).rev() {
            if shape[axis] == 1 {
                let outer = (0..axis).rfind(|&outer| shape[outer] != 1).map_or(0, |outer| strides[outer]);
                strides[axis] = if span > 1 { span.max(outer) } else { 1 };
            }
            span = span.max(strides[axis].saturating_mul(shape[axis]));
        }
        TensorLayout::new(dtype, shape).with_strides(&strides).with_offset(self.offset)
    }

    /// Follows this map, which is over `domain`, from one layout of `shape` into another. Where this map gives a
    /// position's index under `from`, the result gives that position's index under `to`.
    pub fn compose(
        &self,
        domain: &[usize],
        shape: &[usize],
        from: &Self,
        to: &Self,
    ) -> Result<Self, Obstacle> {
        if from.reach(shape) != elements(shape) || !from.is_nested(shape) {
            return Err(Obstacle::Tangled);
        }
        // Axes that follow each other under both maps are one run.
        let mut runs = smallvec::SmallVec::<[Run; 5]>::new();
        for axis in from.order() {
            let run = Run { length: shape[axis], from: from.strides[axis], to: to.strides[axis], last: 0 };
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
    length: usize,
    from: usize,
    to: usize,
    /// The furthest that the domain goes along it.
    last: usize,
}

/// The axes of an image from the outermost in, with its channels last.
pub fn channels_last_order(rank: usize) -> Dims {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// The elements from one row to the next, where CubeCL's allocator pads rows up to `alignment` bytes.
pub fn pitch(row: usize, size: usize, alignment: usize) -> usize {
    let step = (row * size).next_power_of_two().clamp(ROW_ALIGNMENT, alignment.max(ROW_ALIGNMENT));
    if row == 1 { row } else { (row * size).next_multiple_of(step) / size }
}

pub fn elements(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
}

/// The axes that have not length 1.
pub fn long_axes(shape: &[usize]) -> Dims {
    (0..shape.len()).filter(|&axis| shape[axis] != 1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use kerf_core::host::position;
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

    fn index(map: &Map, position: &[usize]) -> usize {
        map.offset + position.iter().zip(&map.strides).map(|(at, stride)| at * stride).sum::<usize>()
    }

    #[test]
    fn a_composition_is_right_at_every_position_or_refused() {
        let (mut random, mut outcomes) = (StdRng::seed_from_u64(0), [0; 3]);
        for _ in 0..20_000 {
            let mut some = |below: usize| (0..3).map(|_| random.random_range(0..below)).collect::<Dims>();
            let [mut domain, shape] =
                [4, 6].map(|most| some(most).iter().map(|extent| extent + 1).collect::<Dims>());
            let mut outer = Map { offset: some(3)[0], ..Map::new(&domain, &some(7)) };
            let to = Map { offset: 5, ..Map::new(&shape, &some(4)) };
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
            for at in (0..elements(&domain)).map(|element| position(&domain, element)) {
                let mut positions = (0..elements(&shape)).map(|element| position(&shape, element));
                let reached = positions.find(|inner| index(&from, inner) == index(&outer, &at)).unwrap();
                assert_eq!(index(&composed, &at), index(&to, &reached));
            }
        }
        assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
    }

    #[test]
    fn padded_rows_keep_their_pitch_across_an_axis_of_length_one() {
        let shape = [2, 1, 197];
        let padded = Map::padded(&shape, DType::BF16);
        assert_eq!(
            (padded.layout(DType::BF16, &shape).strides(), padded.span(&shape)),
            (&[200, 200, 1][..], 400)
        );
        assert_eq!(Map::dense(&[1, 4, 1]).layout(DType::F32, &[1, 4, 1]).strides(), [4, 1, 1]);
    }
}
