//! Launching a batch that repeats as one graph.
//!
//! The graph owns no memory. Each call gives new arguments to the nodes whose addresses or scalars have changed, which costs
//! less than their launches.

use super::{
    driver::{Driver, Raw, checked},
    node::Node,
};
use cudarc::driver::sys::{self, CUgraph, CUgraphExec, CUgraphNode};
use std::{
    ptr::{null, null_mut},
    sync::Arc,
};

/// Fewer are launched directly in no more time.
const MIN_NODES: usize = 6;
/// Edges that wait for the end of a kernel, and for its `griddepcontrol.launch_dependents`.
const FULL_EDGE: [u8; 8] = [0; 8];
const PROGRAMMATIC_EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

/// What is known of a batch that may come again.
#[derive(Default)]
pub struct Graph {
    calls: usize,
    made: Option<Made>,
}

struct Made {
    graph: Raw<CUgraph>,
    executable: Raw<CUgraphExec>,
    /// Each with the arguments that it now has.
    nodes: Vec<(Raw<CUgraphNode>, Node)>,
}

impl Graph {
    /// Making a graph costs about as much as this many direct launches of its nodes.
    pub const PATIENCE: usize = 8;

    pub(super) fn launch(&mut self, driver: &Driver, nodes: Vec<Node>) -> Result<(), String> {
        self.calls += 1;
        if self.calls == Self::PATIENCE && nodes.len() >= MIN_NODES {
            self.made =
                Made::new(driver, &nodes).inspect_err(|cause| log::warn!("no graph was made: {cause}")).ok();
        }
        let Some(made) = self.made.as_mut().filter(|made| made.has_sites_of(&nodes)) else {
            return nodes.iter().try_for_each(Node::launch);
        };
        let (stream, executable) = (nodes[0].stream, made.executable.0);
        for ((raw, old), new) in made.nodes.iter_mut().zip(nodes) {
            if old.addresses != new.addresses || old.words != new.words {
                // SAFETY: the node is the graph's. Launches that are already queued keep their arguments.
                let set =
                    |node: &_| unsafe { sys::cuGraphExecKernelNodeSetParams_v2(executable, raw.0, node) };
                new.described(|node| checked("setting a node's arguments", set(node)))?;
                *old = new;
            }
        }
        // SAFETY: each node has the arguments of a direct launch.
        checked("a graph's launch", unsafe { sys::cuGraphLaunch(executable, stream.0) })
    }
}

impl Made {
    fn new(driver: &Driver, nodes: &[Node]) -> Result<Self, String> {
        let mut made = Self { graph: Raw(null_mut()), executable: Raw(null_mut()), nodes: Vec::new() };
        // SAFETY: each call gets handles that an earlier one made, and pointers to values that outlive it.
        unsafe {
            checked("making a graph", sys::cuGraphCreate(&mut made.graph.0, 0))?;
            for node in nodes {
                let (graph, mut raw) = (made.graph.0, null_mut());
                node.described(|node| {
                    checked("adding a node", sys::cuGraphAddKernelNode_v2(&mut raw, graph, null(), 0, node))
                })?;
                if let Some((before, _)) = made.nodes.last() {
                    let edge = if node.site.function.waits { PROGRAMMATIC_EDGE } else { FULL_EDGE };
                    checked("adding an edge", (driver.add_edges)(graph, &before.0, &raw, &edge, 1))?;
                }
                made.nodes.push((Raw(raw), node.clone()));
            }
            let status = sys::cuGraphInstantiateWithFlags(&mut made.executable.0, made.graph.0, 0);
            checked("instantiating a graph", status).map(|()| made)
        }
    }

    fn has_sites_of(&self, nodes: &[Node]) -> bool {
        self.nodes.len() == nodes.len()
            && self.nodes.iter().zip(nodes).all(|((_, old), new)| Arc::ptr_eq(&old.site, &new.site))
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        // SAFETY: nothing uses the handles again. The driver refuses a null one, and lets queued launches finish.
        unsafe {
            sys::cuGraphExecDestroy(self.executable.0);
            sys::cuGraphDestroy(self.graph.0);
        }
    }
}
