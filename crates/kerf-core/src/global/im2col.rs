//! What TMA's im2col mode walks: a box of each image, pixel after pixel and then on to the next image.

const MAX_STRIDE: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Im2colAxis {
    pub extent: usize,
    pub stride: usize,
    /// From the image's first and last pixel to the box's.
    pub lower: isize,
    pub upper: isize,
    /// The largest offset that a load adds to each pixel.
    pub span: usize,
}

#[derive(Clone, Debug)]
pub struct Im2col {
    pub(super) images: usize,
    /// From the outermost in.
    pub(super) axes: Vec<Im2colAxis>,
}

impl Im2col {
    /// `None` past the hardware's limits. Its axes share 16 bits for each corner, and for the offset.
    pub fn new(images: usize, axes: Vec<Im2colAxis>) -> Option<Self> {
        let values = 1 << (16 / axes.len());
        let fits = |axis: &Im2colAxis| {
            [axis.lower, axis.upper].iter().all(|corner| (-values / 2..values / 2).contains(corner))
                && axis.span < values as usize
                && axis.stride <= MAX_STRIDE
        };
        axes.iter().all(fits).then_some(Self { images, axes })
    }
}
