//! Reachability, which is all that the analyses need to reach their fixed points in one sweep.

/// Directed edges between numbered nodes.
pub struct Graph {
    /// For each node, its newest edge.
    heads: Vec<Option<u32>>,
    /// An edge's target, and the edge before it from the same node.
    edges: Vec<(u32, Option<u32>)>,
}

impl Graph {
    pub fn new(nodes: usize) -> Self {
        Self { heads: vec![None; nodes], edges: Vec::new() }
    }

    pub fn add_node(&mut self) -> usize {
        self.heads.push(None);
        self.heads.len() - 1
    }

    pub fn link(&mut self, from: usize, to: usize) {
        let previous = self.heads[from].replace(self.edges.len() as u32);
        self.edges.push((to as u32, previous));
    }

    /// For each node, whether a path leads to it from `start`.
    pub fn reach(&self, start: usize) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; self.heads.len()], vec![start]);
        while let Some(node) = pending.pop() {
            let mut edge = if std::mem::replace(&mut reached[node], true) { None } else { self.heads[node] };
            while let Some((to, previous)) = edge.map(|edge| self.edges[edge as usize]) {
                pending.push(to as usize);
                edge = previous;
            }
        }
        reached
    }
}
