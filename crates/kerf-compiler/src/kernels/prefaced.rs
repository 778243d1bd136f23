//! A step of the rows kernel, and products that take one of its outputs as A. Their kernel does that step too if it can.

use kerf_core::launch::{Buffers, HostBuffers, Planned, Queue, Sizes};
use kerf_gemm::ProloguePlan;
use kerf_nn::Slots;

/// It takes the buffers of `rows`, and then those of `products` without their A's.
pub struct Prefaced {
    pub rows: Slots,
    /// The output of `rows` that is A.
    pub operand: usize,
    pub products: Box<dyn Planned>,
    pub members: usize,
    pub fused: Option<ProloguePlan>,
}

impl Prefaced {
    /// Calls `work` with the buffers of the rows, and those of the products. `a` takes the place of their A.
    fn with_parts<'a, B: Copy, T>(
        &self,
        buffers: &Buffers<'a, B>,
        a: Option<B>,
        work: impl FnOnce(&Buffers<B>, &Buffers<B>) -> T,
    ) -> T {
        let mut rest = *buffers;
        let own = rest.take(self.rows.sizes().counts());
        let a = [a.unwrap_or(own.outputs[self.operand])];
        let each = rest.inputs.chunks(rest.inputs.len() / self.members);
        let inputs = Vec::from_iter(each.flat_map(|others| a.iter().chain(others)).copied());
        work(&own, &Buffers { inputs: &inputs, ..rest })
    }
}

impl Planned for Prefaced {
    fn sizes(&self) -> Sizes {
        let (mut own, mut products) = (self.rows.sizes(), self.products.sizes());
        let each = products.inputs.len() / self.members;
        for member in (0..self.members).rev() {
            own.outputs[self.operand] = own.outputs[self.operand].max(products.inputs.remove(member * each));
        }
        [own, products].into_iter().sum()
    }

    fn enqueue(&self, queue: &mut Queue, buffers: &Buffers) {
        self.with_parts(buffers, None, |own, products| match &self.fused {
            Some(fused) => fused.enqueue(queue, own, products),
            None => {
                self.rows.enqueue(queue, own);
                self.products.enqueue(queue, products);
            }
        });
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        let own = self.with_parts(buffers, None, |own, _| self.rows.on_host(own));
        let products =
            self.with_parts(buffers, Some(&own[self.operand]), |_, products| self.products.on_host(products));
        [own, products].concat()
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        self.with_parts(buffers, None, |own, products| {
            self.rows.verify(own).and_then(|()| self.products.verify(products))
        })
    }
}
