//! Streams on the CPU executor. Launches run immediately, so a stream only tracks, with vector clocks, the order that a
//! GPU would guarantee. Two kernels whose accesses to an element conflict and are unordered are reported as a race.

use dx_emulator::{Fault, FaultKind};
use dx_emulator::{Footprint, Region};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

static STREAMS: AtomicUsize = AtomicUsize::new(0);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A stream's launches up to the `number`th.
#[derive(Clone)]
struct Point {
    /// How many of the stream's launches the host has waited for. The `Arc`'s address identifies the stream.
    awaited: Arc<AtomicU64>,
    number: u64,
}

impl Point {
    fn is_awaited(&self) -> bool {
        self.awaited.load(SeqCst) >= self.number
    }

    fn includes(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.awaited, &other.awaited) && self.number >= other.number
    }
}

/// A vector clock: the launches that happen before some point. It may omit those that the host has waited for.
#[derive(Clone, Default)]
pub struct Clock(Vec<Point>);

impl Clock {
    fn includes(&self, point: &Point) -> bool {
        point.is_awaited() || self.0.iter().any(|known| known.includes(point))
    }

    fn add(&mut self, point: &Point) {
        if !self.includes(point) {
            self.0.retain(|known| !known.is_awaited() && !point.includes(known));
            self.0.push(point.clone());
        }
    }

    /// Records that the host has waited for all these launches.
    pub fn synchronize(&self) {
        for point in &self.0 {
            point.awaited.fetch_max(point.number, SeqCst);
        }
    }
}

pub struct CpuStream {
    awaited: Arc<AtomicU64>,
    launches: AtomicU64,
    clock: Mutex<Clock>,
}

impl CpuStream {
    /// The stream that every `Device::cpu()` shares, just as every `Device::gpu` of one GPU shares a stream.
    pub fn first() -> Arc<Self> {
        static FIRST: LazyLock<Arc<CpuStream>> = LazyLock::new(CpuStream::new);
        FIRST.clone()
    }

    pub fn new() -> Arc<Self> {
        STREAMS.fetch_add(1, SeqCst);
        Arc::new(Self { awaited: Arc::default(), launches: AtomicU64::new(0), clock: Mutex::default() })
    }

    /// With only one stream, launches need no race check, as any later fork is ordered after them.
    pub fn are_several() -> bool {
        STREAMS.load(SeqCst) > 1
    }

    pub fn record(&self) -> Clock {
        lock(&self.clock).clone()
    }

    pub fn wait(&self, event: &Clock) {
        let mut clock = lock(&self.clock);
        event.0.iter().for_each(|point| clock.add(point));
    }

    /// Records a launch that has run, and checks its accesses to each region against that buffer's history.
    pub fn launched(&self, kernel: &'static str, watched: &[(Region, Arc<History>)]) -> Result<(), Fault> {
        let mut clock = lock(&self.clock);
        let point = Point { awaited: self.awaited.clone(), number: self.launches.fetch_add(1, SeqCst) + 1 };
        clock.add(&point);
        for (region, history) in watched {
            let Some(footprint) = region.footprint() else { continue };
            history.add(region, Use { kernel, footprint, point: point.clone(), clock: clock.clone() })?;
        }
        Ok(())
    }
}

impl Drop for CpuStream {
    fn drop(&mut self) {
        self.record().synchronize();
        STREAMS.fetch_sub(1, SeqCst);
    }
}

/// What one launch did to a buffer.
struct Use {
    kernel: &'static str,
    footprint: Footprint,
    point: Point,
    clock: Clock,
}

/// The uses of a buffer that might still be running if this were a GPU.
#[derive(Default)]
pub struct History(Mutex<Vec<Use>>);

impl History {
    fn add(&self, region: &Region, new: Use) -> Result<(), Fault> {
        let mut uses = lock(&self.0);
        // An earlier use with the same footprint is redundant: whatever is ordered after the new use follows it too.
        uses.retain(|old| {
            !(old.point.is_awaited() || new.clock.includes(&old.point) && old.footprint == new.footprint)
        });
        for old in uses.iter().filter(|old| !new.clock.includes(&old.point)) {
            if let Some(conflict) = new.footprint.conflict(&old.footprint) {
                let [does, did] = conflict.verbs;
                let message = format!(
                    "it {does} {}, which kernel `{}` {did} in another stream, and nothing orders the two: add \
                     `this.wait(&other.record()?)?` between their launches",
                    region.element(conflict.address),
                    old.kernel
                );
                return Err(Fault::new(FaultKind::Race, new.kernel, None, message));
            }
        }
        uses.push(new);
        Ok(())
    }

    /// Records that the host has waited for all uses of the buffer.
    pub fn synchronize(&self) {
        lock(&self.0).drain(..).for_each(|old| old.clock.synchronize());
    }
}
