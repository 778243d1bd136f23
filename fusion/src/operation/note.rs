//! The operations that Kerf adds to a window, to say what becomes of [lazy tensors](crate::execute). Burn never sees them.

use burn_ir::{CustomOpIr, OperationIr, TensorIr, TensorStatus};
use strum::{EnumString, IntoStaticStr};

/// What is said of some tensors.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr)]
pub enum Note {
    /// They are those of the recipes before it, and no results.
    #[strum(serialize = "kerf_resume")]
    Resume,
    /// They are no results.
    #[strum(serialize = "kerf_omit")]
    Omit,
    /// They are results, though the program has dropped them.
    #[strum(serialize = "kerf_keep")]
    Keep,
    /// The program holds them, so they are read as they would be stored.
    #[strum(serialize = "kerf_round")]
    Round,
    /// They are random, and their keys are results.
    #[strum(serialize = "kerf_keep_keys")]
    KeepKeys,
    /// It is the key of the next operation, which draws none.
    #[strum(serialize = "kerf_key")]
    Key,
    /// These two are the compiler's operations of the same names.
    #[strum(serialize = "kerf_remember")]
    Remember,
    #[strum(serialize = "kerf_recall")]
    Recall,
}

impl Note {
    pub fn on<'a>(self, tensors: impl IntoIterator<Item = &'a TensorIr>) -> OperationIr {
        let status = if matches!(self, Self::Resume | Self::Omit) {
            TensorStatus::ReadWrite
        } else {
            TensorStatus::ReadOnly
        };
        let tensors = Vec::from_iter(tensors.into_iter().map(|tensor| TensorIr { status, ..tensor.clone() }));
        OperationIr::Custom(CustomOpIr::new(self.into(), &tensors, &[]))
    }
}
