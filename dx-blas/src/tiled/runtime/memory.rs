//! Where the latest values of each tile are, and the copies that bring them where they are needed.

use super::cache::{Access, Cache, Room};
use super::changes::{self, Region};
use super::lanes::{Lanes, Work};
use crate::tiled::Result;
use crate::tiled::options::{Routing, Settings};
use crate::tiled::part::Part;
use crate::tiled::report::{Counters, Place};
use crate::tiled::task::Task;
use crate::tiled::view::{Tile, TileId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
struct HostTile {
    /// The regions whose latest values are only on devices, with no write-back enqueued yet.
    stale: Vec<Region>,
    access: Access,
}

/// The host's memory and all caches. All work is enqueued through this type, which records each use of a tile, so that
/// work finds its memory allocated and waits for whatever it conflicts with.
pub struct Memory {
    /// Declared first, so that its drop waits for all work before the caches free their memory.
    pub lanes: Lanes,
    settings: Arc<Settings>,
    caches: Vec<Cache>,
    host: BTreeMap<TileId, HostTile>,
    /// The matrices of which some element may have changed on the host.
    pub written_back: BTreeSet<u64>,
    pub counters: Counters,
}

impl Memory {
    pub fn new(settings: Arc<Settings>) -> Result<Self> {
        let caches = settings.devices.iter().map(|device| Cache::new(device, settings.cache_limit));
        Ok(Self {
            lanes: Lanes::new(settings.clone())?,
            caches: caches.collect::<Result<_>>()?,
            host: BTreeMap::new(),
            written_back: BTreeSet::new(),
            counters: Counters { tasks: vec![0; settings.devices.len()], ..Counters::default() },
            settings,
        })
    }

    pub fn has(&self, device: usize, tile: TileId) -> bool {
        self.caches[device].get(tile).is_some()
    }

    fn holders(&self, tile: TileId) -> impl Iterator<Item = usize> {
        (0..self.caches.len()).filter(move |&device| self.has(device, tile))
    }

    fn is_stale_on_host(&self, tile: TileId) -> bool {
        self.host.get(&tile).is_some_and(|host| !host.stale.is_empty())
    }

    pub fn is_on_host(&self, tile: TileId) -> bool {
        let has_arrived = |host: &HostTile| host.access.written.is_none_or(|ticket| self.lanes.is_done(ticket));
        self.host.get(&tile).is_none_or(|host| host.stale.is_empty() && has_arrived(host))
    }

    /// The address of a tile, the bytes between its columns, and its uses.
    fn locate(&mut self, place: Place, tile: Tile) -> ((u64, usize), &mut Access) {
        let size = tile.storage.element.size();
        match place {
            Place::Host => {
                let access = &mut self.host.entry(tile.id()).or_default().access;
                ((tile.storage.address_of(tile.start()), tile.storage.ld * size), access)
            }
            Place::Device(device) => {
                let slot = self.caches[device].get_mut(tile.id()).expect("it was given a slot");
                ((slot.memory.raw_address(), tile.ld() * size), &mut slot.access)
            }
        }
    }

    fn copy(&mut self, tile: Tile, region: Region, from: Place, to: Place) -> Result<()> {
        let (source, access) = self.locate(from, tile);
        let mut waits = Vec::from_iter(access.written);
        let (target, access) = self.locate(to, tile);
        waits.extend(access.all());
        let work = Work::Copy { tile, region, to: target, from: source };
        // SAFETY: `waits` has every conflicting use, and a scope keeps the host's memory until all work is done.
        let ticket = unsafe { self.lanes.submit((from, to), &waits, work) }?;
        self.locate(from, tile).1.note_read(ticket);
        self.locate(to, tile).1.note_write(ticket);
        *self.counters.bytes.entry((from, to)).or_default() += (region.len() * tile.storage.element.size()) as u64;
        Ok(())
    }

    /// Where `device` should get a tile that it lacks.
    fn source(&self, tile: TileId, device: usize) -> Place {
        let (to, routing) = (Place::Device(device), self.settings.routing);
        let speed = |from: Place| self.settings.links.speed(from, to);
        let has_arrived = |holder: usize| {
            let written = self.caches[holder].get(tile).and_then(|slot| slot.access.written);
            written.is_none_or(|ticket| self.lanes.is_done(ticket))
        };
        let fastest = |is_allowed: &dyn Fn(usize) -> bool| {
            let backlog = |from: &Place| self.lanes.backlog((*from, to));
            let allowed = self.holders(tile).filter(|&holder| is_allowed(holder)).map(Place::Device);
            allowed.max_by(|one, other| speed(*one).total_cmp(&speed(*other)).then(backlog(other).cmp(&backlog(one))))
        };
        let is_stale = self.is_stale_on_host(tile);
        let beats_host = |holder: usize| is_stale || speed(Place::Device(holder)) >= speed(Place::Host);
        let arrived =
            fastest(&|holder| (is_stale || routing != Routing::Host) && beats_host(holder) && has_arrived(holder));
        let coming = || fastest(&|holder| (is_stale || routing == Routing::Forwarding) && beats_host(holder));
        arrived.or_else(coming).unwrap_or(Place::Host)
    }

    /// Whether writing a tile back now would hold up the scheduler until kernels have finished it. Only a rectangle in
    /// page-locked memory is copied without the host's help.
    pub fn would_block(&self, tile: Tile) -> Result<bool> {
        let Some(host) = self.host.get(&tile.id()).filter(|host| !host.stale.is_empty()) else { return Ok(false) };
        let mut writes = self.caches.iter().filter_map(|cache| cache.get(tile.id())?.access.written);
        if writes.all(|ticket| self.lanes.is_done(ticket)) {
            return Ok(false);
        }
        let has_triangle = host.stale.iter().any(|region| region.part != Part::All);
        Ok(has_triangle || self.settings.devices[0].is_pageable(tile.storage.address, tile.storage.bytes())?)
    }

    pub fn write_back(&mut self, tile: Tile) -> Result<()> {
        if !self.is_stale_on_host(tile.id()) {
            return Ok(());
        }
        let backlog = |&holder: &usize| self.lanes.backlog((Place::Device(holder), Place::Host));
        let holder =
            self.holders(tile.id()).min_by_key(backlog).expect("the last copy is written back before it leaves");
        self.written_back.insert(tile.storage.id);
        let stale = std::mem::take(&mut self.host.entry(tile.id()).or_default().stale);
        stale.into_iter().try_for_each(|region| self.copy(tile, region, Place::Device(holder), Place::Host))
    }

    /// Gives a tile a slot on `device`, and copies its values there if `is_read`. Returns false if there is no room
    /// yet. `task_bytes` is the size of all tiles of its task.
    fn bring(&mut self, tile: Tile, device: usize, is_read: bool, task_bytes: usize) -> Result<bool> {
        while !self.has(device, tile.id()) {
            match self.caches[device].find_room(tile.bytes(), task_bytes, &mut self.lanes)? {
                Room::Later => return Ok(false),
                Room::Full => self.evict(device)?,
                Room::Found(slot) => {
                    let source = self.source(tile.id(), device);
                    self.caches[device].insert(tile, *slot);
                    self.counters.peak_cache = self.counters.peak_cache.max(self.caches[device].peak_bytes);
                    if is_read {
                        self.copy(tile, Region::whole(tile), source, Place::Device(device))?;
                    }
                }
            }
        }
        Ok(true)
    }

    fn evict(&mut self, device: usize) -> Result<()> {
        let tile = self.caches[device].least_recently_used().expect("an empty cache has room for a tile");
        if self.holders(tile.id()).count() == 1 {
            self.write_back(tile)?;
        }
        self.caches[device].discard(tile.id());
        self.counters.evictions += 1;
        Ok(())
    }

    /// Enqueues a task with the copies that it needs. False if it has to wait for room.
    pub fn run(&mut self, task: Task, device: usize) -> Result<bool> {
        let (inputs, output, place) = (task.inputs(), task.output.view.tile(), Place::Device(device));
        // All tiles of the task fit. Marked as the most recently used, none of them is evicted for another.
        inputs.iter().chain([&output]).for_each(|&tile| self.caches[device].touch(tile));
        let task_bytes = inputs.iter().chain([&output]).map(Tile::bytes).sum();
        // The output comes last. Its slot may get no values, so an early return must not leave it in the cache.
        for (tile, is_read) in inputs.iter().map(|&tile| (tile, true)).chain([(output, !task.replaces_tile())]) {
            if !self.bring(tile, device, is_read, task_bytes)? {
                return Ok(false);
            }
        }
        let (mut waits, mut addresses) = (Vec::from_iter(self.locate(place, output).1.all()), Vec::new());
        for &tile in inputs.iter().chain([&output]) {
            let ((address, _), access) = self.locate(place, tile);
            addresses.push(address);
            waits.extend(access.written);
        }
        // SAFETY: `waits` has every conflicting use, and only idle slots are freed.
        let ticket = unsafe { self.lanes.submit((place, place), &waits, Work::Compute { task, addresses }) }?;
        inputs.iter().for_each(|&tile| self.locate(place, tile).1.note_read(ticket));
        self.locate(place, output).1.note_write(ticket);
        let others = self.caches.iter_mut().enumerate().filter(|(other, _)| *other != device);
        others.for_each(|(_, cache)| cache.discard(output.id()));
        changes::add(&mut self.host.entry(output.id()).or_default().stale, Region::of(task.output));
        self.counters.tasks[device] += 1;
        Ok(true)
    }

    /// Drops the devices' copies of a tile. The host must have its latest values.
    pub fn invalidate(&mut self, tile: TileId) {
        self.caches.iter_mut().for_each(|cache| cache.discard(tile));
    }

    pub fn forget(&mut self, matrix: u64) {
        self.caches.iter_mut().for_each(|cache| cache.discard_matrix(matrix));
        self.host.retain(|tile, _| tile.0 != matrix);
        self.written_back.remove(&matrix);
    }

    /// Lets the caches grow again, as whatever took the device's memory may have freed it.
    pub fn restore_limits(&mut self) {
        self.caches.iter_mut().for_each(|cache| cache.limit = self.settings.cache_limit);
    }

    /// No work may be running.
    pub fn free_spares(&mut self) -> Result<()> {
        self.caches.iter_mut().try_for_each(Cache::free_spares)
    }

    /// Stops all work, and drops what the devices hold.
    pub fn abandon(&mut self) {
        self.lanes.abandon();
        self.caches.iter_mut().for_each(Cache::clear);
        self.host.clear();
    }
}
