//! What a context has done.

use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, Write};
use std::ops::Range;

/// An end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Place {
    /// Host memory.
    Host,
    /// A device, by its index in the context's list.
    Device(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host => write!(f, "host"),
            Self::Device(device) => write!(f, "device {device}"),
        }
    }
}

/// The totals of a context's work. They print as one line for each link and each device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The bytes over each link that was used, by its sender and receiver.
    pub bytes: BTreeMap<(Place, Place), u64>,
    /// The number of tasks that each device has launched.
    pub tasks: Vec<u64>,
    /// The number of tasks that an idle device took from another's queue.
    pub steals: u64,
    /// The number of tiles that were evicted from a cache to make room.
    pub evictions: u64,
    /// The most bytes that any one cache has held.
    pub peak_cache: usize,
}

impl Counters {
    /// The bytes that all devices have read from a place.
    pub fn bytes_from(&self, place: Place) -> u64 {
        self.bytes.iter().filter(|((from, _), _)| *from == place).map(|(_, bytes)| bytes).sum()
    }

    /// The bytes that a place has received.
    pub fn bytes_to(&self, place: Place) -> u64 {
        self.bytes.iter().filter(|((_, to), _)| *to == place).map(|(_, bytes)| bytes).sum()
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.bytes.iter().try_for_each(|((from, to), bytes)| writeln!(f, "{from} to {to}: {bytes} bytes"))?;
        self.tasks.iter().enumerate().try_for_each(|(device, tasks)| writeln!(f, "device {device}: {tasks} tasks"))?;
        write!(f, "{} steals, {} evictions, at most {} bytes in a cache", self.steals, self.evictions, self.peak_cache)
    }
}

/// One task or copy.
#[derive(Clone, Debug)]
pub struct Span {
    pub device: usize,
    /// The name of its stream: the device's kernels, or one link.
    pub track: String,
    pub name: &'static str,
    /// The tile that it writes.
    pub tile: super::view::TileId,
    pub seconds: Range<f64>,
}

/// When each task and copy ran. The times come from the GPUs' own clocks, or are simulated for CPU-backed devices.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub(super) devices: Vec<String>,
    pub(super) spans: Vec<Span>,
}

impl Timeline {
    /// Writes the timeline in Chrome's trace format, which Perfetto opens. Each device appears as a process, with one
    /// thread for its kernels and one for each link.
    ///
    /// # Errors
    /// If writing to `to` fails.
    pub fn write_json(&self, to: impl Write) -> io::Result<()> {
        let tracks = Vec::from_iter(BTreeSet::from_iter(self.spans.iter().map(|span| (span.device, &span.track))));
        // Perfetto reserves the id 0 for an idle processor, and takes a thread with its process's id as the main one.
        let (process, thread) = (|device: usize| device + 1, |track: usize| self.devices.len() + track + 1);
        let devices = self.devices.iter().enumerate().map(|(device, name)| {
            let name = format!("device {device}: {name}");
            json!({"ph": "M", "name": "process_name", "pid": process(device), "args": {"name": name}})
        });
        let names = tracks.iter().enumerate().map(|(track, &(device, name))| {
            json!({"ph": "M", "name": "thread_name", "pid": process(device), "tid": thread(track), "args": {"name": name}})
        });
        let spans = self.spans.iter().map(|Span { device, track, name, tile: (matrix, [row, col]), seconds }| {
            // Whole nanoseconds, so that rounding makes no two on a track overlap.
            let [start, end] = [seconds.start, seconds.end].map(|seconds| (seconds * 1e9).round());
            let track = tracks.partition_point(|other| *other < (*device, track));
            json!({
                "ph": "X", "name": name, "pid": process(*device), "tid": thread(track),
                "ts": start / 1e3, "dur": (end - start) / 1e3, "args": {"matrix": matrix, "row": row, "col": col},
            })
        });
        let mut to = io::BufWriter::new(to);
        write!(to, "{{\"traceEvents\": [")?;
        for (index, event) in devices.chain(names).chain(spans).enumerate() {
            write!(to, "{}\n{event}", if index == 0 { "" } else { "," })?;
        }
        writeln!(to, "\n]}}")?;
        to.flush()
    }
}
