//! Decides which device runs which task, and when.

use super::graph::{Graph, Job, JobId};
use super::memory::Memory;
use crate::tiled::Result;
use crate::tiled::algorithms::Call;
use crate::tiled::error::Error;
use crate::tiled::options::Settings;
use crate::tiled::part::Part;
use crate::tiled::report::{Counters, Place, Timeline};
use crate::tiled::task::Task;
use crate::tiled::view::{Storage, Tile, View};
use dx::Pinned;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// How many tasks may be enqueued on a single device. The tiles of later tasks are copied while it runs the first.
const LONE_BACKLOG: usize = 192;
/// The same limit with several devices. It is low, so that tasks stay in the queues, where they can be stolen.
const SHARED_BACKLOG: usize = 8;
/// A device steals work if its queue is empty and fewer than this many of its tasks are in flight.
const IDLE_BACKLOG: usize = 2;
/// A device that steals work picks among this many of the tasks that would run last.
const STEALING_CHOICES: usize = 16;
/// In a block of the output with this side, an H100 multiplies f64 about as fast as PCIe 5 brings the inputs. A larger
/// one would only delay the first and the last results.
const BALANCED_SIDE: usize = 12288;

pub enum Progress {
    Made,
    /// Nothing can be done until a GPU finishes some work.
    Waiting,
    Idle,
}

pub struct Scheduler {
    /// Declared first, so that its drop waits for all copies before their memory is unpinned.
    memory: Memory,
    settings: Arc<Settings>,
    graph: Graph,
    /// For each device, the tasks that are ready. It takes the oldest.
    queues: Vec<BTreeSet<JobId>>,
    /// The write-backs that are ready, in the order in which they start.
    write_backs: VecDeque<(JobId, Tile)>,
    pins: BTreeMap<u64, Pinned>,
    /// A refused pin costs only speed, so the work goes on, and the next `sync` reports it.
    refused_pin: Option<Error>,
    failure: Option<Error>,
}

impl Scheduler {
    pub fn new(settings: Settings) -> Result<Self> {
        let (queues, settings) = (vec![BTreeSet::new(); settings.devices.len()], Arc::new(settings));
        let memory = Memory::new(settings.clone())?;
        Ok(Self {
            memory,
            settings,
            graph: Graph::default(),
            queues,
            write_backs: VecDeque::new(),
            pins: BTreeMap::new(),
            refused_pin: None,
            failure: None,
        })
    }

    pub fn add_call(&mut self, call: &Call) {
        if self.failure.is_none() {
            call.tasks(self.block_side(call)).into_iter().for_each(|task| self.graph.add(Job::Compute(task)));
        }
    }

    /// The side of the blocks in which a call's output is computed, in tiles.
    fn block_side(&self, call: &Call) -> usize {
        let (&Settings { tile, cache_limit, .. }, output) = (&*self.settings, call.output.view);
        let room = cache_limit / output.storage.element.size();
        let views = call.inputs().into_iter().map(|(_, view)| view).chain([output]);
        let all_fits = views.map(|view| view.shape[0] * view.shape[1]).sum::<usize>() <= room;
        // A third each for this block, for the next, and for the inputs on their way.
        let side = (room / 3 * self.queues.len()).isqrt();
        (if all_fits { side.min(BALANCED_SIDE * self.queues.len().isqrt()) } else { side } / tile).max(1)
    }

    pub fn add_write_backs(&mut self, view: View, part: Part) {
        if self.failure.is_none() {
            view.tiles(part).into_iter().for_each(|tile| self.graph.add(Job::WriteBack(tile)));
        }
    }

    pub fn pin(&mut self, storage: Storage) {
        if self.failure.is_none() && !self.pins.contains_key(&storage.id) {
            // SAFETY: `release` drops the pin while no work is running, and before the scope gives the memory back.
            match unsafe { self.settings.devices[0].pin(storage.address, storage.bytes()) } {
                Ok(pinned) => drop(self.pins.insert(storage.id, pinned)),
                Err(error) => self.refused_pin = Some(error.into()),
            }
        }
    }

    pub fn is_modelled(&self) -> bool {
        !self.settings.devices[0].is_gpu()
    }

    pub fn is_coherent(&mut self, view: View, part: Part) -> bool {
        // Make progress, so that a caller that polls in a loop also advances the simulated time.
        self.step();
        let mut tiles = view.tiles(part).into_iter().map(|tile| tile.id());
        self.failure.is_none() && tiles.all(|tile| !self.graph.will_write(tile) && self.memory.is_on_host(tile))
    }

    pub fn invalidate(&mut self, view: View, part: Part) {
        view.tiles(part).iter().for_each(|tile| self.memory.invalidate(tile.id()));
    }

    pub fn outcome(&mut self) -> Result<()> {
        self.failure.clone().or_else(|| self.refused_pin.take()).map_or(Ok(()), Err)
    }

    /// No work may be running. A failure is cleared with the last matrix, since it may have spoilt any of them.
    pub fn release(&mut self, matrices: &[Storage], is_last: bool) -> Result<()> {
        for matrix in matrices {
            self.memory.forget(matrix.id);
            self.pins.remove(&matrix.id);
        }
        if is_last {
            self.memory.restore_limits();
        }
        self.refused_pin.take_if(|_| is_last);
        if is_last { self.failure.take() } else { self.failure.clone() }.map_or(Ok(()), Err)
    }

    pub fn has_written_back(&self, matrix: u64) -> bool {
        self.memory.written_back.contains(&matrix)
    }

    pub fn free_spares(&mut self) -> Result<()> {
        self.memory.free_spares()
    }

    pub fn counters(&self) -> Counters {
        self.memory.counters.clone()
    }

    pub fn timeline(&self) -> Timeline {
        let devices = self.settings.devices.iter().map(ToString::to_string).collect();
        Timeline { devices, spans: self.memory.lanes.spans.clone() }
    }

    fn fail(&mut self, error: Error) {
        self.memory.abandon();
        self.queues.iter_mut().for_each(BTreeSet::clear);
        self.write_backs.clear();
        (self.graph, self.failure) = (Graph::default(), Some(error));
    }

    /// Enqueues a task on each device that can take one, or else looks for work that has finished.
    pub fn step(&mut self) -> Progress {
        let outcome = self.hand_out().and_then(|handed_out| Ok(handed_out || self.memory.lanes.advance()?));
        match outcome.map_err(|error| self.fail(error)) {
            _ if self.graph.is_empty() && self.memory.lanes.is_idle() => Progress::Idle,
            Ok(false) => Progress::Waiting,
            _ => Progress::Made,
        }
    }

    fn hand_out(&mut self) -> Result<bool> {
        let mut has_moved = self.sort_ready()?;
        for device in 0..self.queues.len() {
            if self.queues[device].is_empty() && self.backlog(device) < IDLE_BACKLOG {
                self.steal_for(device);
            }
            let Some(&id) = self.queues[device].first().filter(|_| !self.is_saturated(device)) else { continue };
            if self.memory.run(self.task(id), device)? {
                self.queues[device].remove(&id);
                self.graph.remove(id);
                self.sort_ready()?;
                has_moved = true;
            }
        }
        Ok(has_moved)
    }

    /// Queues the tasks that have become ready, and starts the write-backs that can start. False if there were neither.
    fn sort_ready(&mut self) -> Result<bool> {
        let ready = self.graph.take_ready();
        for &id in &ready {
            match self.graph.job(id) {
                Job::Compute(task) => {
                    let device = self.home(&task);
                    self.queues[device].insert(id);
                }
                Job::WriteBack(tile) => self.write_backs.push_back((id, tile)),
            }
        }
        let mut has_moved = !ready.is_empty();
        while let Some(&(id, tile)) = self.write_backs.front() {
            if self.memory.would_block(tile)? {
                break;
            }
            self.memory.write_back(tile)?;
            self.write_backs.pop_front();
            self.graph.remove(id);
            has_moved = true;
        }
        Ok(has_moved)
    }

    fn task(&self, id: JobId) -> Task {
        let Job::Compute(task) = self.graph.job(id) else { unreachable!("only tasks are queued") };
        task
    }

    fn backlog(&self, device: usize) -> usize {
        self.memory.lanes.backlog((Place::Device(device), Place::Device(device)))
    }

    fn is_saturated(&self, device: usize) -> bool {
        self.backlog(device) >= if self.queues.len() == 1 { LONE_BACKLOG } else { SHARED_BACKLOG }
    }

    /// Whether a device has the output, which later tasks will need too, and how many of the inputs.
    fn affinity(&self, task: &Task, device: usize) -> (bool, usize) {
        let inputs = task.inputs().iter().filter(|tile| self.memory.has(device, tile.id())).count();
        (self.memory.has(device, task.output.view.tile().id()), inputs)
    }

    /// The device with most affinity for the task. Ties go by a 2D cyclic distribution of the output's tiles, in which
    /// the devices of a row or a column share inputs.
    fn home(&self, task: &Task) -> usize {
        let (count, [row, col]) = (self.queues.len(), task.output.view.tile().index);
        let down = (1..=count.isqrt()).rfind(|down| count.is_multiple_of(*down)).unwrap_or(1);
        let dealt = row % down + col % (count / down) * down;
        (0..count).max_by_key(|&device| (self.affinity(task, device), device == dealt)).unwrap_or(dealt)
    }

    fn steal_for(&mut self, thief: usize) {
        let overloaded = (0..self.queues.len()).filter(|&device| self.is_saturated(device));
        let Some(victim) = overloaded.max_by_key(|&device| self.queues[device].len()) else { return };
        let choices = self.queues[victim].iter().rev().take(STEALING_CHOICES).copied();
        let gain = |&id: &JobId| (self.affinity(&self.task(id), thief), !self.affinity(&self.task(id), victim).0);
        if let Some(id) = choices.max_by_key(gain) {
            self.queues[victim].remove(&id);
            self.queues[thief].insert(id);
            self.memory.counters.steals += 1;
        }
    }
}
