//! The dependencies between jobs, which follow from the tiles that they read and write.

use crate::tiled::task::Task;
use crate::tiled::view::{Tile, TileId};
use std::collections::{BTreeMap, BTreeSet};

/// Jobs are numbered as they come.
pub type JobId = u64;

#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "nearly all are of the largest")]
pub enum Job {
    Compute(Task),
    WriteBack(Tile),
}

impl Job {
    fn read_and_written(&self) -> (Vec<TileId>, Option<TileId>) {
        match self {
            Self::Compute(task) => (task.inputs().iter().map(Tile::id).collect(), Some(task.output.view.tile().id())),
            Self::WriteBack(tile) => (vec![tile.id()], None),
        }
    }
}

struct Node {
    job: Job,
    blockers: usize,
    successors: Vec<JobId>,
}

/// The last job that writes a tile, and those that read it after that.
#[derive(Default)]
struct Users {
    writer: Option<JobId>,
    readers: BTreeSet<JobId>,
}

/// The jobs that are not yet enqueued on a device. Once a job is enqueued, events order it instead.
#[derive(Default)]
pub struct Graph {
    next_id: JobId,
    nodes: BTreeMap<JobId, Node>,
    users: BTreeMap<TileId, Users>,
    newly_ready: Vec<JobId>,
}

impl Graph {
    pub fn add(&mut self, job: Job) {
        let (id, (read, written), mut blockers) = (self.next_id, job.read_and_written(), BTreeSet::new());
        self.next_id += 1;
        for tile in read.into_iter().filter(|&tile| Some(tile) != written) {
            let users = self.users.entry(tile).or_default();
            blockers.extend(users.writer);
            users.readers.insert(id);
        }
        if let Some(tile) = written {
            let before = self.users.insert(tile, Users { writer: Some(id), readers: BTreeSet::new() });
            blockers.extend(before.into_iter().flat_map(|users| users.readers.into_iter().chain(users.writer)));
        }
        blockers.iter().for_each(|&blocker| self.node(blocker).successors.push(id));
        self.nodes.insert(id, Node { job, blockers: blockers.len(), successors: Vec::new() });
        self.newly_ready.extend(blockers.is_empty().then_some(id));
    }

    fn node(&mut self, id: JobId) -> &mut Node {
        self.nodes.get_mut(&id).expect("a job leaves no trace when it is removed")
    }

    pub fn job(&self, id: JobId) -> Job {
        self.nodes[&id].job
    }

    /// Takes the jobs that have become ready since the last call.
    pub fn take_ready(&mut self) -> Vec<JobId> {
        std::mem::take(&mut self.newly_ready)
    }

    pub fn remove(&mut self, id: JobId) {
        let Some(Node { job, successors, .. }) = self.nodes.remove(&id) else { return };
        let (read, written) = job.read_and_written();
        for tile in read.into_iter().chain(written) {
            let Some(users) = self.users.get_mut(&tile) else { continue };
            users.readers.remove(&id);
            users.writer.take_if(|writer| *writer == id);
            if users.writer.is_none() && users.readers.is_empty() {
                self.users.remove(&tile);
            }
        }
        for successor in successors {
            let node = self.node(successor);
            node.blockers -= 1;
            if node.blockers == 0 {
                self.newly_ready.push(successor);
            }
        }
    }

    pub fn will_write(&self, tile: TileId) -> bool {
        self.users.get(&tile).is_some_and(|users| users.writer.is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }
}
