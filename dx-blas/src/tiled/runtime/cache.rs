//! One device's cache of tiles, which evicts the least recently used.

use super::lanes::{Lanes, Ticket};
use crate::tiled::Result;
use crate::tiled::error::Error;
use crate::tiled::options::Failure;
use crate::tiled::view::{Tile, TileId};
use dx::{Buffer, Device};
use std::collections::{BTreeMap, VecDeque};

/// The memory that kernels may need outside the cache for copies of their operands, in tiles.
const WORKSPACE_TILES: usize = 5;
/// For a smaller tile than this, asking the driver for the free memory takes longer than the task.
const LEAST_CHECKED_BYTES: usize = 1 << 20;

/// The work that last wrote some memory, and what has read it since.
#[derive(Default)]
pub struct Access {
    pub written: Option<Ticket>,
    /// The last read on each lane.
    reads: Vec<Ticket>,
}

impl Access {
    /// What a write must wait for.
    pub fn all(&self) -> impl Iterator<Item = Ticket> {
        self.reads.iter().copied().chain(self.written)
    }

    pub fn note_read(&mut self, ticket: Ticket) {
        self.reads.retain(|other| other.0 != ticket.0);
        self.reads.push(ticket);
    }

    pub fn note_write(&mut self, ticket: Ticket) {
        *self = Self { written: Some(ticket), reads: Vec::new() };
    }
}

/// Device memory for one tile. It can be given to another tile while work still uses it, as the next write waits for
/// that work.
pub struct Slot {
    pub memory: Buffer<u8>,
    pub access: Access,
}

impl Slot {
    fn is_idle(&self, lanes: &Lanes) -> bool {
        self.access.all().all(|ticket| lanes.is_done(ticket))
    }
}

/// The outcome of looking for a slot.
pub enum Room {
    Found(Box<Slot>),
    /// A tile must be evicted first.
    Full,
    /// Spare slots of other sizes can be freed once their work is done.
    Later,
}

impl Room {
    fn found(slot: Slot) -> Self {
        Self::Found(Box::new(slot))
    }
}

pub struct Cache {
    /// A stream with no other work, so that new memory is ready at once.
    allocator: Device,
    /// In bytes. It is lowered when something else has taken the device's memory.
    pub limit: usize,
    /// The bytes of all slots, both those that hold tiles and the spare ones.
    bytes: usize,
    pub peak_bytes: usize,
    /// Each slot has its tile's latest values, or will once its write is done. The number is the time of its last use.
    tiles: BTreeMap<TileId, (Slot, u64)>,
    by_last_use: BTreeMap<u64, Tile>,
    uses: u64,
    /// Slots that hold no tile, by size, the oldest first.
    spares: BTreeMap<usize, VecDeque<Slot>>,
}

impl Cache {
    pub fn new(device: &Device, limit: usize) -> Result<Self> {
        let (tiles, by_last_use, spares) = Default::default();
        Ok(Self { allocator: device.fork()?, limit, bytes: 0, peak_bytes: 0, tiles, by_last_use, uses: 0, spares })
    }

    pub fn get(&self, tile: TileId) -> Option<&Slot> {
        self.tiles.get(&tile).map(|(slot, _)| slot)
    }

    pub fn get_mut(&mut self, tile: TileId) -> Option<&mut Slot> {
        self.tiles.get_mut(&tile).map(|(slot, _)| slot)
    }

    pub fn insert(&mut self, tile: Tile, slot: Slot) {
        self.uses += 1;
        self.tiles.insert(tile.id(), (slot, self.uses));
        self.by_last_use.insert(self.uses, tile);
    }

    fn remove(&mut self, tile: TileId) -> Option<Slot> {
        let (slot, last_use) = self.tiles.remove(&tile)?;
        self.by_last_use.remove(&last_use);
        Some(slot)
    }

    /// Marks a tile as the most recently used, if it is cached.
    pub fn touch(&mut self, tile: Tile) {
        if let Some(slot) = self.remove(tile.id()) {
            self.insert(tile, slot);
        }
    }

    pub fn least_recently_used(&self) -> Option<Tile> {
        self.by_last_use.values().next().copied()
    }

    pub fn discard(&mut self, tile: TileId) {
        if let Some(slot) = self.remove(tile) {
            self.spares.entry(slot.memory.len()).or_default().push_back(slot);
        }
    }

    pub fn discard_matrix(&mut self, matrix: u64) {
        let tiles = Vec::from_iter(self.tiles.range((matrix, [0; 2])..(matrix + 1, [0; 2])).map(|(tile, _)| *tile));
        tiles.into_iter().for_each(|tile| self.discard(tile));
    }

    fn take_spare(&mut self, bytes: usize) -> Option<Slot> {
        let slots = self.spares.get_mut(&bytes)?;
        let slot = slots.pop_front();
        if slots.is_empty() {
            self.spares.remove(&bytes);
        }
        slot
    }

    /// Looks for a slot of `bytes`, for a task whose tiles take `task_bytes` in all. The limit never falls below that.
    pub fn find_room(&mut self, bytes: usize, task_bytes: usize, lanes: &mut Lanes) -> Result<Room> {
        self.limit = self.limit.max(task_bytes);
        if self.spares.get(&bytes).is_some_and(|slots| slots[0].is_idle(lanes)) {
            return Ok(self.take_spare(bytes).map_or(Room::Full, Room::found));
        }
        // Free spare slots even if there is room. Otherwise calls with many different sizes would fill the device with
        // them.
        let before = self.bytes;
        while self.bytes + bytes > before.min(self.limit) {
            let Some((&size, _)) = self.spares.iter().find(|(_, slots)| slots[0].is_idle(lanes)) else { break };
            self.bytes -= self.take_spare(size).map_or(0, |slot| slot.memory.len());
        }
        if self.bytes + bytes <= self.limit {
            let may_shrink = self.bytes + bytes > task_bytes;
            if !(may_shrink && self.is_device_full(bytes)?) {
                match self.allocate(bytes, lanes) {
                    Err(Error::Device(error)) if may_shrink && matches!(*error, dx::Error::OutOfMemory { .. }) => {}
                    outcome => return outcome.map(Room::found),
                }
            }
            self.limit = self.bytes.max(task_bytes);
        }
        let otherwise = if self.bytes - self.spare_bytes() + bytes <= self.limit { Room::Later } else { Room::Full };
        Ok(self.take_spare(bytes).map_or(otherwise, Room::found))
    }

    /// Whether one more tile would leave too little memory for the kernels' workspace.
    fn is_device_full(&self, bytes: usize) -> Result<bool> {
        Ok(bytes >= LEAST_CHECKED_BYTES && self.allocator.free_memory()? < (1 + WORKSPACE_TILES) * bytes)
    }

    fn allocate(&mut self, bytes: usize, lanes: &mut Lanes) -> Result<Slot> {
        lanes.inject(
            "an allocation",
            |failure| if let Failure::Allocation(left) = failure { Some(left) } else { None },
        )?;
        let is_refused = matches!(lanes.failure, Some(Failure::RoomFor(room)) if self.bytes + bytes > room);
        let memory = self.allocator.temporary(if is_refused { usize::MAX } else { bytes })?;
        self.allocator.synchronize()?;
        self.bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.bytes);
        Ok(Slot { memory, access: Access::default() })
    }

    /// Frees the spare slots. No work may be using them.
    pub fn free_spares(&mut self) -> Result<()> {
        self.bytes -= self.spare_bytes();
        self.spares.clear();
        Ok(self.allocator.synchronize()?)
    }

    fn spare_bytes(&self) -> usize {
        self.spares.iter().map(|(size, slots)| size * slots.len()).sum()
    }

    /// Frees all memory. No work may be using it.
    pub fn clear(&mut self) {
        (self.tiles, self.by_last_use, self.spares, self.bytes) = Default::default();
        // The frees are stream-ordered, so the device gets the memory back only after this wait.
        let _ = self.allocator.synchronize();
    }
}
