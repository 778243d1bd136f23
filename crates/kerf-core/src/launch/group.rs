//! Giving one launch to the members of a group that have the same kernel.

use super::queue::Queue;
use std::{collections::VecDeque, sync::OnceLock};

/// Independent *members*, which queue the same kernels each time. It takes CUDA with inline PTX.
#[derive(Debug, Default)]
pub struct Group {
    /// For each launch, the members whose next launch is part of it.
    order: OnceLock<Vec<Vec<usize>>>,
}

impl Group {
    /// Queues what `enqueue` does for each of that many `members`. Those of one member stay in order.
    pub fn enqueue(&self, queue: &mut Queue, members: usize, enqueue: impl Fn(&mut Queue, usize)) {
        let kernels = |member| Queue::kernels(queue.client, |dry| enqueue(dry, member));
        let ids = |member| kernels(member).iter().map(|kernel| kernel.id()).collect();
        let order = self.order.get_or_init(|| order((0..members).map(ids).collect()));
        let hold = |member| {
            queue.held = Some(Vec::new());
            enqueue(queue, member);
            queue.held.take().unwrap_or_default()
        };
        let mut held: Vec<_> = (0..members).map(hold).collect();
        for launch in order {
            queue.launch_together(launch.iter().map(|&member| held[member].remove(0)).collect());
        }
    }
}

/// The next launch is that of a kernel which no member has later, if there is one, so that all who have it are ready.
fn order<Id: PartialEq + Clone>(mut members: Vec<VecDeque<Id>>) -> Vec<Vec<usize>> {
    let mut order = Vec::new();
    loop {
        let is_ready =
            |id: &&Id| members.iter().all(|kernels| kernels.front() == Some(id) || !kernels.contains(id));
        let next = || members.iter().filter_map(VecDeque::front);
        let Some(id) = next().find(is_ready).or(next().next()).cloned() else { return order };
        let takers: Vec<_> =
            (0..members.len()).filter(|&member| members[member].front() == Some(&id)).collect();
        takers.iter().for_each(|&member| _ = members[member].pop_front());
        order.push(takers);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_waits_for_the_members_that_need_another_first() {
        let members = ["gr", "pg", "ppgr", "x"].map(|kernels| kernels.chars().collect());
        assert_eq!(order(members.into()), [vec![1, 2], vec![2], vec![0, 1, 2], vec![0, 2], vec![3]]);
    }
}
