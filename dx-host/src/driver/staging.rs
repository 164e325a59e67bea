//! Copies between a GPU and pageable memory. The driver does this on one core, at a fraction of the link's speed. Here,
//! several threads each copy pieces through their own page-locked staging buffer.

use super::stream::Stream;
use super::{check, lock};
use crate::Result;
use cudarc::driver::sys;
use std::num::NonZero;
use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::thread;

/// With smaller pieces, the driver's calls take much of the time.
const PIECE_BYTES: usize = 2 << 20;
const MAX_THREADS: usize = 12;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS));

/// The addresses of the idle staging buffers. Locking pages is slow, so they are never freed.
static SPARE_BUFFERS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// A 2D copy between the host and a GPU. `host` and `device` are each an address and a pitch in bytes.
#[derive(Clone, Copy)]
pub struct StagedCopy {
    pub host: (u64, usize),
    pub device: (u64, usize),
    pub line_bytes: usize,
    pub lines: usize,
}

/// A rectangle of the copy, which is stored without gaps in a staging buffer.
struct Piece {
    lines: Range<usize>,
    bytes: Range<usize>,
}

impl Piece {
    fn start_in(&self, (address, pitch): (u64, usize)) -> (u64, usize) {
        (address + (self.lines.start * pitch + self.bytes.start) as u64, pitch)
    }
}

fn pointer((address, pitch): (u64, usize), line: usize, byte: usize) -> *mut u8 {
    with_exposed_provenance_mut(address as usize + line * pitch + byte)
}

fn ranges(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

impl StagedCopy {
    fn pieces(&self) -> Vec<Piece> {
        let lines_at_once = (PIECE_BYTES / self.line_bytes.max(1)).max(1);
        let cut = |lines: Range<usize>| {
            ranges(self.line_bytes, PIECE_BYTES).map(move |bytes| Piece { lines: lines.clone(), bytes })
        };
        ranges(self.lines, lines_at_once).flat_map(cut).collect()
    }
}

impl Stream {
    /// Waits for the stream's work, and then for the copy.
    ///
    /// # Safety
    /// As for `Device::enqueue_copy`.
    pub unsafe fn upload_staged(&self, copy: StagedCopy) -> Result<()> {
        self.for_each_piece(copy, |piece, buffer| {
            let Piece { lines, bytes } = piece;
            for (index, line) in lines.clone().enumerate() {
                // SAFETY: the caller guarantees the host's lines, and a piece fits in the staging buffer.
                unsafe { pointer(buffer, index, 0).copy_from(pointer(copy.host, line, bytes.start), bytes.len()) };
            }
            // SAFETY: the caller guarantees the device's lines, and the buffer stays ours until the copy is done.
            unsafe { self.copy_directly(piece.start_in(copy.device), buffer, bytes.len(), lines.len()) }?;
            self.record(false)?.synchronize()
        })
    }

    /// Like `upload_staged`, but to the host. In each line, it writes only the bytes in `wanted(line)`.
    ///
    /// # Safety
    /// As for `Device::enqueue_copy`.
    pub unsafe fn download_staged(
        &self,
        copy: StagedCopy,
        wanted: &(dyn Fn(usize) -> Range<usize> + Sync),
    ) -> Result<()> {
        self.for_each_piece(copy, |piece, buffer| {
            let run = |line| wanted(line).start.max(piece.bytes.start)..wanted(line).end.min(piece.bytes.end);
            let runs = || piece.lines.clone().map(|line| (line, run(line))).filter(|(_, run)| !run.is_empty());
            // Copy only the range that spans the wanted bytes. For a triangular matrix, that is little more than half.
            let hull = runs().map(|(_, run)| run).reduce(|all, run| all.start.min(run.start)..all.end.max(run.end));
            let Some(bytes) = hull else { return Ok(()) };
            let needed = Piece { lines: piece.lines.clone(), bytes };
            // SAFETY: the caller guarantees the device's lines, and the piece fits in the buffer, which stays ours.
            unsafe {
                self.copy_directly(buffer, needed.start_in(copy.device), needed.bytes.len(), needed.lines.len())
            }?;
            self.record(false)?.synchronize()?;
            for (line, run) in runs() {
                let from = pointer(buffer, line - needed.lines.start, run.start - needed.bytes.start);
                // SAFETY: the caller guarantees the host's wanted bytes, and `run` lies within the downloaded piece.
                unsafe { pointer(copy.host, line, run.start).copy_from(from, run.len()) };
            }
            Ok(())
        })
    }

    fn for_each_piece(&self, copy: StagedCopy, pass: impl Fn(&Piece, (u64, usize)) -> Result<()> + Sync) -> Result<()> {
        self.synchronize()?;
        let pieces = copy.pieces();
        let next = AtomicUsize::new(0);
        let work = || {
            let buffer = self.take_buffer()?;
            while let Some(piece) = pieces.get(next.fetch_add(1, Relaxed)) {
                // After a failure the GPU may still use the buffer, so it is leaked.
                pass(piece, (buffer, piece.bytes.len()))?;
            }
            lock(&SPARE_BUFFERS).push(buffer);
            Ok(())
        };
        thread::scope(|scope| {
            // If a thread cannot be spawned, the others take its pieces.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers = Vec::from_iter((1..THREADS.min(pieces.len())).filter_map(spawn));
            let outcome = work();
            helpers.into_iter().map(|helper| helper.join().expect("a copy does not panic")).fold(outcome, Result::and)
        })
    }

    fn take_buffer(&self) -> Result<u64> {
        if let Some(buffer) = lock(&SPARE_BUFFERS).pop() {
            return Ok(buffer);
        }
        let mut buffer = null_mut();
        self.call(|| driver!(cuMemHostAlloc(&mut buffer, PIECE_BYTES, sys::CU_MEMHOSTALLOC_PORTABLE)))?;
        Ok(buffer.expose_provenance() as u64)
    }
}
