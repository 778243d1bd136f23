//! A device's lazy tensors.
//!
//! Burn holds each as a buffer with no memory, so a use that Kerf does not hear of is an error and never a wrong value.
//! Its strides make every reader on the host copy it first, and its client tells Kerf of that copy's allocation.

use super::choice::{Choice, Recipe};
use crate::{device::Device, execute::tensor::allocation, trace::Call};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_ir::{TensorId, TensorIr};
use cubecl::prelude::Client;
use kerf_core::{DType, Dims, TensorLayout};
use parking_lot::Mutex;
use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

pub struct Lazies {
    /// One for the tensors that an operation has read, and one for the others. They are `None` where no tensor can be lazy.
    clients: Option<[Client; 2]>,
    /// By their allocations.
    all: Mutex<BTreeMap<usize, Arc<Lazy>>>,
}

pub struct Lazy {
    /// What Burn holds.
    pub tensor: CubeFusionHandle,
    /// It is set once that has memory and values.
    pub is_written: OnceLock<()>,
    pub(super) origin: Arc<Origin>,
    /// Its place among the lazy tensors of that window.
    pub(super) number: usize,
    pub(super) anchors: Vec<(Source, Anchor)>,
}

/// The call that made some lazy tensors.
pub struct Origin {
    /// No other choice has this number.
    pub id: u64,
    pub choice: Arc<Choice>,
    pub call: Call,
    pub scalars: Vec<f32>,
}

/// What an anchor is in that call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Tensor(TensorId),
    /// That of a random tensor.
    Key(TensorId),
    /// The output or the statistics of the attention at a position.
    Attention(usize, usize),
}

#[derive(Clone)]
pub struct Anchor {
    pub handle: CubeFusionHandle,
    /// With its true shape. It has Burn's global id if it is one of Burn's tensors.
    pub tensor: TensorIr,
}

impl Lazy {
    pub(super) fn recipe(&self) -> &(TensorIr, Recipe) {
        &self.origin.choice.lazies[self.number]
    }

    /// Whether no operation of its window has read it.
    pub fn is_unread(&self) -> bool {
        self.recipe().1.is_unread
    }

    pub fn shape(&self) -> Dims {
        self.recipe().0.shape.iter().map(|&relative| self.origin.call.extents[relative]).collect()
    }

    /// Whether Burn still has it. CubeCL's pool holds a buffer too, once that has memory.
    fn is_held(&self) -> bool {
        let memory = &self.tensor.handle.memory;
        if self.is_written.get().is_some() { !memory.can_mut() } else { !memory.is_free() }
    }
}

impl Lazies {
    /// `write_all` must give their values to all lazy tensors that are [unread](Lazy::is_unread), or to all others. So
    /// the host's read of a window's last result does not store attention's scores.
    pub fn new(device: &Device, write_all: impl Fn(bool) + Clone + Send + Sync + 'static) -> Self {
        // Burn's own kernels would read a lazy tensor without a word.
        let backlog = device.backlog.as_ref().filter(|_| device.target.fuses && device.takes_every_float());
        let [read, unread] = [false, true].map(|is_unread| {
            let write_all = write_all.clone();
            backlog?.thread.hooked_client(&device.client, move || write_all(is_unread))
        });
        Self { clients: read.zip(unread).map(Into::into), all: Mutex::default() }
    }

    pub fn are_possible(&self) -> bool {
        self.clients.is_some()
    }

    /// Those that Burn still has. This frees the anchors of the others.
    pub fn held(&self) -> Vec<Arc<Lazy>> {
        self.prune();
        self.all.lock().values().cloned().collect()
    }

    pub fn prune(&self) {
        self.all.lock().retain(|_, lazy| lazy.is_held());
    }

    /// Those among `tensors`, with their places.
    pub fn among<'a>(
        &self,
        tensors: impl Iterator<Item = Option<&'a CubeFusionHandle>>,
    ) -> Vec<(usize, Arc<Lazy>)> {
        let all = self.all.lock();
        let lazy = |(place, tensor): (usize, Option<&CubeFusionHandle>)| {
            Some((place, all.get(&allocation(&tensor?.handle))?.clone()))
        };
        tensors.take_while(|_| !all.is_empty()).enumerate().filter_map(lazy).collect()
    }

    /// Whether `tensor` has the client of lazy tensors, as one does that Burn made from such a tensor.
    pub fn is_hooked(&self, tensor: &CubeFusionHandle) -> bool {
        self.clients
            .iter()
            .flatten()
            .any(|client| std::ptr::eq(client.properties(), tensor.client.properties()))
    }

    /// Returns what Burn must hold for it.
    pub(super) fn add(
        &self,
        device: &Device,
        origin: &Arc<Origin>,
        number: usize,
        anchors: Vec<(Source, Anchor)>,
    ) -> CubeFusionHandle {
        let (clients, backlog) =
            self.clients.as_ref().zip(device.backlog.as_ref()).expect("tensors can be lazy here");
        let (like, extents) = (&origin.choice.lazies[number].0, &origin.call.extents);
        let (strides, elements) =
            unreadable_strides(&Dims::from_iter(like.shape.iter().map(|&relative| extents[relative])));
        let memory =
            backlog.thread.promise(elements.saturating_mul(like.dtype.size()).min(isize::MAX as usize));
        let tensor = device.tensor(memory, like.dtype, &strides);
        let lazy = Lazy {
            tensor: tensor.clone(),
            is_written: OnceLock::new(),
            origin: origin.clone(),
            number,
            anchors,
        };
        let client = clients[usize::from(lazy.is_unread())].clone();
        self.all.lock().insert(allocation(&tensor.handle), Arc::new(lazy));
        CubeFusionHandle { client, ..tensor }
    }
}

/// Strides with the last axis outermost, which no runtime reads without a copy, and the elements that they span.
fn unreadable_strides(shape: &[usize]) -> (Dims, usize) {
    let (&last, outer) = shape.split_last().expect("a tensor has an axis");
    let rest = TensorLayout::new(DType::U8, outer);
    let stride = rest.buffer_bytes().max(2);
    (rest.strides().iter().copied().chain([stride]).collect(), stride.saturating_mul(last))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{execute::tensor::copy, fixture::test_device};

    #[test]
    fn no_runtime_reads_these_strides_as_they_are() {
        let device = test_device(|_| ());
        for shape in [&[5][..], &[1, 5], &[5, 1], &[1, 2, 1], &[2, 3, 4, 1], &[2, 3, 4, 5]] {
            let (strides, elements) = unreadable_strides(shape);
            let layout = TensorLayout::new(DType::U8, shape).with_strides(&strides);
            assert!(!layout.overlaps_itself() && layout.buffer_bytes() <= elements);
            assert!(
                strides[shape.len() - 1] > 1
                    && !device.id.can_read_tensor(&shape.to_vec().into(), &strides[..].into())
            );
        }
    }

    #[test]
    fn a_use_that_is_not_heard_of_is_an_error() {
        let device = test_device(|_| ());
        let unbacked = device.backlog.as_ref().unwrap().thread.promise(64);
        let [from, to] = [unbacked, device.client.empty(64)]
            .map(|memory| device.tensor(memory, burn_std::DType::F32, &[1]));
        copy(&from, &to, &[16]);
        assert!([from, to].into_iter().all(|tensor| device.client.read_one(tensor.handle).is_err()));
    }
}
