//! The unit that the suite runs and reports.

use anyhow::Result;
use cubecl::prelude::Client;

/// Cases that share their kernels. Running it returns how many launches it checked.
pub struct Group {
    pub name: String,
    pub run: Box<Check>,
}

type Check = dyn Fn(&Client) -> Result<usize>;

impl Group {
    pub fn new(name: String, run: impl Fn(&Client) -> Result<usize> + 'static) -> Self {
        Self { name, run: Box::new(run) }
    }
}
