//! Devices with their caches, and the thread that feeds them.

use super::Result;
use super::options::{Options, Settings};
use super::report::{Counters, Timeline};
use super::runtime::Runtime;
use dx::Device;

/// Devices, a cache of tiles on each, and a thread that schedules their work.
///
/// Between scopes it keeps the caches' memory allocated, but no tile's values.
pub struct Context {
    pub(super) runtime: Runtime,
    devices: Vec<Device>,
    tile: usize,
    cache_limit: usize,
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}

impl Context {
    /// Opens the devices. With several GPUs, it measures their links.
    ///
    /// # Errors
    /// If an option is out of range, or a device cannot be opened.
    pub fn new(options: Options) -> Result<Self> {
        let settings = Settings::new(options)?;
        let (devices, tile, cache_limit) = (settings.devices.clone(), settings.tile, settings.cache_limit);
        Ok(Self { runtime: Runtime::start(settings)?, devices, tile, cache_limit })
    }

    /// Returns the devices, in the order in which [`Place`](super::Place) numbers them.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The side of a tile.
    pub fn tile_size(&self) -> usize {
        self.tile
    }

    /// The limit on the bytes of tiles that each device caches.
    #[doc(hidden)]
    pub fn cache_limit(&self) -> usize {
        self.cache_limit
    }

    /// Waits for all work, and frees the cache memory that holds no tile.
    #[doc(hidden)]
    pub fn free_spare_memory(&self) -> Result<()> {
        self.runtime.ask_when_idle(|scheduler| scheduler.free_spares())?
    }

    /// Returns the totals of the tasks and copies that were enqueued since the context was made.
    ///
    /// # Errors
    /// If the context's thread has stopped.
    pub fn counters(&self) -> Result<Counters> {
        self.runtime.ask(|scheduler| scheduler.counters())
    }

    /// Returns the timeline of the tasks and copies that have finished. It is empty without [`Options::with_timeline`].
    ///
    /// # Errors
    /// If the context's thread has stopped.
    pub fn timeline(&self) -> Result<Timeline> {
        self.runtime.ask(|scheduler| scheduler.timeline())
    }
}
