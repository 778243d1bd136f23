//! Keeping channels last through a reshape that strides cannot follow.
//!
//! Group norm sees `[batch, channels, height, width]` as `[batch, groups, rest]`. With channels last, `rest` is no evenly
//! spaced axis, so that reshape is a copy. Work on the copy is done on the image instead, in a *refined* shape that has the
//! axes of both: `[batch, groups, channels of a group, height, width]`. The copy is then never needed.

use super::{View, values::Values};
use crate::strides::elements;
use kerf_core::Dims;

/// For each axis of a shape, the lengths of its parts.
pub struct Refinement(Vec<Dims>);

impl Refinement {
    /// The one in which the first of `views` that is a copy of an image can be read from that image. Without such a view,
    /// each axis of `shape` stays whole.
    pub fn of(values: &Values, views: &[View], shape: &[usize]) -> Self {
        let refining = |view: &View| {
            let image = values.image_behind(view).filter(|_| view.shape[..] == *shape)?;
            let refinement = Self::common(shape, &image.shape)?;
            image.reshape(&refinement.shape(shape)).map(|_| refinement)
        };
        views
            .iter()
            .find_map(refining)
            .unwrap_or_else(|| Self(shape.iter().map(|&own| [own][..].into()).collect()))
    }

    /// `shape`, cut wherever an axis of `other` starts.
    fn common(shape: &[usize], other: &[usize]) -> Option<Self> {
        let parts = |axis: usize| {
            let (outer, inner) = (elements(&shape[axis..]), elements(&shape[axis + 1..]));
            let starts = (0..other.len()).map(|own| elements(&other[own..]));
            let cuts = starts.filter(|&cut| inner < cut && cut < outer);
            let spans: Dims = [outer].into_iter().chain(cuts).chain([inner]).collect();
            spans.windows(2).map(|pair| pair[0].is_multiple_of(pair[1]).then(|| pair[0] / pair[1])).collect()
        };
        (0..shape.len()).map(parts).collect::<Option<_>>().map(Self)
    }

    /// The parts of `shape`, which may have length 1 where the refined shape has not.
    pub fn shape(&self, shape: &[usize]) -> Dims {
        let axes = self.0.iter().zip(shape);
        axes.flat_map(|(parts, &extent)| parts.iter().map(move |&part| part.min(extent))).collect()
    }

    /// `view` in the refined shape.
    pub fn view(&self, values: &Values, view: &View) -> View {
        let shape = self.shape(&view.shape);
        if shape.len() == view.shape.len() {
            return view.clone();
        }
        let image = values.image_behind(view).and_then(|image| image.reshape(&shape));
        image.or_else(|| view.reshape(&shape)).expect("strides can always split an axis")
    }
}
