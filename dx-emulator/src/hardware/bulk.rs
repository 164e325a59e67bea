//! TMA (`cp.async.bulk`), which moves whole boxes between global and shared memory.
//!
//! The bytes move immediately, but the checks treat them as in flight until the wait.

use crate::check::clock::{Counter, Stamp};
use crate::check::shared::Use;
use crate::run::thread::{checked, with_block};

const PIECE: usize = 16;

/// 16 bytes of a box.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// Its address in shared memory.
    pub shared: u32,
    /// Its address in global memory.
    pub global: u64,
    /// How many of the bytes lie within the matrix in global memory.
    pub present: usize,
}

/// Copies the pieces to each block in the multicast mask `members`, or else to the thread's own block, and reports the
/// bytes to that block's mbarrier. Bytes that are not `present` arrive as zero.
pub fn load_bulk(pieces: &[Piece], mbarrier: u32, members: Option<u16>) {
    checked(|block| {
        let members = members.unwrap_or(1 << block.member());
        block.count_bulk(pieces);
        for member in (0..16).filter(|member| members >> member & 1 == 1) {
            let key = block.mbarrier(member, mbarrier)?;
            let stamp = block.phase_stamp(key);
            for piece in pieces {
                let range = block.shared_range_in(member, piece.shared, PIECE)?;
                block.check_shared(&range, Use::BulkWrite, stamp)?;
                let value = block.load_present(piece.global, PIECE, piece.present, stamp)?;
                block.shared[range].copy_from_slice(&value.to_le_bytes());
            }
            block.advance_mbarrier(key, 0, -((PIECE * pieces.len()) as i64))?;
        }
        Ok(())
    });
}

/// Copies pieces to global memory. A piece with any bytes `present` is written whole.
pub fn store_bulk(pieces: &[Piece]) {
    checked(|block| {
        // Kernels wait only until shared memory is read, so nothing is ever ordered after the writes.
        let endless = Stamp { time: u32::MAX, ..block.stamp(Counter::Stores) };
        block.count_bulk(pieces);
        block.thread().stores.start(());
        for piece in pieces {
            let value = block.load_shared(piece.shared, PIECE, Use::BulkRead)?;
            if piece.present > 0 {
                block.store_global(piece.global, PIECE, value, endless)?;
            }
        }
        Ok(())
    });
}

/// Closes the thread's current group of bulk stores.
pub fn commit_stores() {
    with_block(|block| block.thread().stores.committed += 1);
}

/// Waits until the thread's committed groups of bulk stores, except the last `newest`, have read shared memory.
pub fn wait_stores(newest: usize) {
    with_block(|block| {
        let thread = block.thread();
        thread.stores.finish(newest, &mut thread.clock.now.stores).for_each(drop);
    });
}
