//! Lanes: queues of work that run concurrently, one for each device's kernels and one for each link.
//!
//! On a GPU a lane is a stream. CPU-backed devices keep simulated time, and do each piece of work only at the moment
//! when it would end. So their work overlaps as on GPUs, and a missing wait gives wrong results there too.

use super::changes::Region;
use crate::tiled::error::Error;
use crate::tiled::options::{Failure, Settings};
use crate::tiled::part::Part;
use crate::tiled::report::{Place, Span};
use crate::tiled::task::Task;
use crate::tiled::view::Tile;
use crate::tiled::{Result, compute};
use dx::Event;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// On the simulated clock, a tile of any size costs as much as one of this side on a GPU of a DGX-1.
const MODEL_TILE: f64 = 2048.0;
const MODEL_FLOPS: f64 = 7e12;
const MODEL_LATENCY: f64 = 5e-6;

/// A lane's source and destination. A lane of kernels has its device as both.
pub type LaneId = (Place, Place);

/// Identifies one piece of work, by its lane and its sequence number in that lane.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(pub LaneId, u64);

#[expect(clippy::large_enum_variant, reason = "most are of the largest")]
pub enum Work {
    /// `to` and `from` are the tile's address and pitch in bytes. Only a copy to the host may cover part of a tile.
    Copy {
        tile: Tile,
        region: Region,
        to: (u64, usize),
        from: (u64, usize),
    },
    Compute {
        task: Task,
        addresses: Vec<u64>,
    },
}

enum Timing {
    Modelled(Range<f64>),
    /// The start is recorded only for a timeline.
    Events(Option<Event>, Event),
}

struct Lane {
    stream: dx::Device,
    finished: u64,
    pending: VecDeque<(Work, Timing)>,
}

pub struct Lanes {
    settings: Arc<Settings>,
    lanes: BTreeMap<LaneId, Lane>,
    /// The simulated time, in seconds.
    now: f64,
    /// For each GPU, where its timeline starts.
    origins: Vec<Event>,
    pub spans: Vec<Span>,
    pub failure: Option<Failure>,
}

/// The device that owns the lane's stream.
fn device_of(lane: LaneId) -> usize {
    match lane {
        (_, Place::Device(device)) | (Place::Device(device), Place::Host) => device,
        (Place::Host, Place::Host) => unreachable!("the host copies nothing to itself"),
    }
}

impl Lanes {
    pub fn new(settings: Arc<Settings>) -> Result<Self> {
        let origins = settings.devices.iter().map(|device| Ok(device.record_timed()?)).collect::<Result<_>>()?;
        Ok(Self { lanes: BTreeMap::new(), now: 0.0, origins, spans: Vec::new(), failure: settings.failure, settings })
    }

    pub fn is_done(&self, Ticket(lane, number): Ticket) -> bool {
        number < self.lanes[&lane].finished
    }

    pub fn backlog(&self, lane: LaneId) -> usize {
        self.lanes.get(&lane).map_or(0, |lane| lane.pending.len())
    }

    pub fn is_idle(&self) -> bool {
        self.lanes.values().all(|lane| lane.pending.is_empty())
    }

    /// Returns `None` if the work is done.
    fn timing(&self, Ticket(lane, number): Ticket) -> Option<&Timing> {
        let lane = &self.lanes[&lane];
        Some(&lane.pending[number.checked_sub(lane.finished)? as usize].1)
    }

    /// Injects the failure that a test has asked for. `kind` returns its countdown if it applies to this `call`.
    pub fn inject(&mut self, call: &'static str, kind: fn(&mut Failure) -> Option<&mut usize>) -> Result<()> {
        let Some(left) = self.failure.as_mut().and_then(kind) else { return Ok(()) };
        if let Some(fewer) = left.checked_sub(1) {
            *left = fewer;
            return Ok(());
        }
        self.failure = None;
        Err(Error::from(dx::Error::driver(call, 999, " (an injected error)")))
    }

    /// Enqueues `work` to start after `waits`.
    ///
    /// # Safety
    /// Its memory must stay allocated until it is done, and `waits` must order it after all work that it conflicts
    /// with.
    pub unsafe fn submit(&mut self, id: LaneId, waits: &[Ticket], work: Work) -> Result<Ticket> {
        let device = &self.settings.devices[device_of(id)];
        if let Entry::Vacant(entry) = self.lanes.entry(id) {
            entry.insert(Lane { stream: device.fork()?, finished: 0, pending: VecDeque::new() });
        }
        let (stream, mut start) = (self.lanes[&id].stream.clone(), self.now);
        let others = waits.iter().filter(|wait| wait.0 != id).filter_map(|&wait| self.timing(wait));
        for timing in others.chain(self.lanes[&id].pending.back().map(|last| &last.1).filter(|_| !stream.is_gpu())) {
            match timing {
                Timing::Modelled(seconds) => start = start.max(seconds.end),
                Timing::Events(_, end) => stream.wait(end)?,
            }
        }
        let timing = if stream.is_gpu() {
            let start = self.settings.has_timeline.then(|| stream.record_timed()).transpose()?;
            // SAFETY: the caller keeps the memory allocated, and the stream now waits for all conflicting work.
            unsafe { self.perform(id, &stream, &work) }?;
            let end = if start.is_some() { stream.record_timed() } else { stream.record() };
            Timing::Events(start, end?)
        } else {
            Timing::Modelled(start..start + self.modelled_seconds(id, &work))
        };
        let lane = self.lanes.get_mut(&id).expect("it was just made");
        lane.pending.push_back((work, timing));
        Ok(Ticket(id, lane.finished + lane.pending.len() as u64 - 1))
    }

    fn modelled_seconds(&self, (from, to): LaneId, work: &Work) -> f64 {
        let scale = MODEL_TILE / self.settings.tile as f64;
        MODEL_LATENCY
            + match work {
                Work::Copy { tile, .. } => {
                    tile.bytes() as f64 * scale.powi(2) / 1e9 / self.settings.links.speed(from, to)
                }
                Work::Compute { task, .. } => task.flops() * scale.powi(3) / MODEL_FLOPS,
            }
    }

    /// # Safety
    /// As for [`Self::submit`].
    unsafe fn perform(&mut self, id: LaneId, stream: &dx::Device, work: &Work) -> Result<()> {
        match work {
            &Work::Copy { tile, region, to, from } => {
                self.inject("a copy", |failure| if let Failure::Copy(left) = failure { Some(left) } else { None })?;
                let Region { start: [row, col], shape: [rows, cols], part } = region;
                let size = tile.storage.element.size();
                let [to, from] =
                    [to, from].map(|(address, pitch)| (address + (row * size + col * pitch) as u64, pitch));
                let wanted = |col| part.rows(col, rows).start * size..part.rows(col, rows).end * size;
                // SAFETY: the caller keeps both tiles allocated and free of conflicting work. A tile has the same
                // layout on every device.
                Ok(unsafe {
                    match id {
                        (Place::Device(source), Place::Device(_)) => {
                            stream.enqueue_copy_from(to.0, &self.settings.devices[source], from.0, tile.bytes())
                        }
                        _ if part == Part::All => stream.enqueue_copy(to, from, rows * size, cols),
                        _ => stream.download_parts(to, from, rows * size, cols, &wanted),
                    }
                }?)
            }
            Work::Compute { task, addresses } => {
                self.inject("a launch", |failure| if let Failure::Launch(left) = failure { Some(left) } else { None })?;
                // SAFETY: the caller keeps the task's tiles allocated and free of conflicting work.
                Ok(unsafe { compute::enqueue(stream, task, addresses, self.settings.math_mode) }?)
            }
        }
    }

    /// Records what the GPUs have finished, or advances the simulated time until the next piece of work ends. Returns
    /// false if nothing has finished.
    pub fn advance(&mut self) -> Result<bool> {
        let (mut finished, mut earliest) = (Vec::new(), None::<(f64, LaneId)>);
        for (&id, lane) in &self.lanes {
            match lane.pending.front() {
                Some((_, Timing::Events(_, end))) if end.is_done()? => finished.push(id),
                Some((_, Timing::Modelled(seconds))) if earliest.is_none_or(|(end, _)| seconds.end < end) => {
                    earliest = Some((seconds.end, id));
                }
                _ => {}
            }
        }
        finished.extend(earliest.map(|(_, id)| id));
        finished.iter().try_for_each(|&id| self.finish_first(id)).map(|()| !finished.is_empty())
    }

    fn finish_first(&mut self, id: LaneId) -> Result<()> {
        let (lane, device) = (self.lanes.get_mut(&id).expect("it has work"), device_of(id));
        let ((work, timing), stream) = (lane.pending.pop_front().expect("it has work"), lane.stream.clone());
        lane.finished += 1;
        let seconds = match timing {
            Timing::Modelled(seconds) => {
                self.now = seconds.end;
                // SAFETY: the caller of `submit` keeps the memory allocated, and all conflicting work has ended.
                unsafe { self.perform(id, &stream, &work) }?;
                seconds
            }
            Timing::Events(None, _) => return Ok(()),
            Timing::Events(Some(start), end) => {
                start.since(&self.origins[device])?.as_secs_f64()..end.since(&self.origins[device])?.as_secs_f64()
            }
        };
        if self.settings.has_timeline {
            let (track, name, tile) = match work {
                Work::Copy { tile, .. } => (format!("{} to {}", id.0, id.1), "copy", tile),
                Work::Compute { task, .. } => ("kernels".into(), task.routine, task.output.view.tile()),
            };
            self.spans.push(Span { device, track, name, tile: tile.id(), seconds });
        }
        Ok(())
    }

    /// Waits for what GPUs have been given, and drops the rest. Then every ticket counts as done.
    pub fn abandon(&mut self) {
        for lane in self.lanes.values_mut() {
            // An error means that the GPU has faulted, and then its work has stopped too.
            let _ = lane.stream.synchronize();
            lane.finished += lane.pending.drain(..).count() as u64;
        }
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        self.abandon();
    }
}
