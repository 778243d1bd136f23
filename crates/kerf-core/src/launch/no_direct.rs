//! Takes the place of `direct` in a build without CUDA.

use super::planned::{Buffers, Planned};
use cubecl::prelude::Client;

pub enum Direct {}
pub enum Template {}
#[derive(Default)]
pub struct Graph(());

impl Direct {
    pub fn of(_: &Client) -> Option<Self> {
        None
    }

    pub fn template(&self, _: &dyn Planned) -> Option<Template> {
        match *self {}
    }

    pub fn launch(&self, _: &[(&Template, Buffers)], _: &mut Graph) -> Option<Result<(), String>> {
        match *self {}
    }
}
