//! What follows the product in a case.

use kerf_gemm::{Epilogue, TensorLayout};

/// An epilogue with all that it reads and writes.
#[derive(Clone)]
pub struct Tail {
    pub epilogue: Epilogue,
    pub inputs: Vec<TensorLayout>,
    pub scalars: Vec<f32>,
    pub outputs: Vec<TensorLayout>,
    /// Whether it maps integers to exact results.
    pub is_exact: bool,
}

impl Tail {
    pub fn plain(output: TensorLayout) -> Self {
        Self {
            epilogue: Epilogue::identity(),
            inputs: Vec::new(),
            scalars: Vec::new(),
            outputs: vec![output],
            is_exact: true,
        }
    }

    pub fn new(
        epilogue: Epilogue,
        inputs: &[&TensorLayout],
        scalars: &[f32],
        outputs: &[&TensorLayout],
    ) -> Self {
        let owned = |layouts: &[&TensorLayout]| layouts.iter().map(|&layout| layout.clone()).collect();
        Self {
            epilogue,
            inputs: owned(inputs),
            scalars: scalars.to_vec(),
            outputs: owned(outputs),
            is_exact: false,
        }
    }

    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }
}
