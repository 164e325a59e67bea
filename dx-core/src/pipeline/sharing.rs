//! The part of the cost model that runs on the device. It chooses the split of K for a kernel that lists its own tiles.

use super::stream_k::Rounds;

/// The costs in cycles from which a kernel chooses its split of K.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct Sharing {
    step: u32,
    /// The cycles to send a partial sum, and to add a received one.
    send: u32,
    receive: u32,
    /// How many workers should share each tile's K: the model's best number, or the user's.
    parts: u32,
    /// Not zero if the user has chosen that number.
    is_fixed: u32,
}

impl Sharing {
    /// If `parts` is given, it fixes how many workers share each tile's K.
    pub(super) fn new([step, send, receive]: [u32; 3], steps: usize, parts: Option<usize>) -> Self {
        let best = (steps * step as usize / receive as usize).isqrt();
        Self {
            step,
            send,
            receive,
            parts: parts.unwrap_or(best).try_into().unwrap_or(u32::MAX),
            is_fixed: parts.is_some().into(),
        }
    }

    /// The costs for workers that take tiles from a queue. After a few rounds they end at different times anyway, so a
    /// split of the last round saves much less.
    #[inline]
    #[must_use]
    pub fn with_queue(self, rounds: Rounds) -> Self {
        Self { step: if rounds.groups / 2 > rounds.workers { self.step / 3 } else { self.step }, ..self }
    }

    #[inline]
    fn cycles_of_last_round(&self, rounds: Rounds, sharers: u32) -> u64 {
        let (rest, step) = (rounds.rest(), u64::from(self.step));
        if sharers == 0 {
            return u64::from(rest.min(1) * rounds.steps) * step;
        }
        let received = u64::from(sharers.div_ceil(rest.max(1)) - 1) * u64::from(self.receive);
        u64::from((rest * rounds.steps).div_ceil(sharers)) * step + u64::from(self.send) + received
    }

    /// How many workers should share the K steps of the last round.
    #[inline]
    pub fn sharers(&self, rounds: Rounds) -> u32 {
        if self.is_fixed != 0 {
            return rounds.sharers(self.parts);
        }
        let option = |parts: u32| (self.cycles_of_last_round(rounds, rounds.sharers(parts)), rounds.sharers(parts));
        let evenly = self.parts.min(rounds.max_sharers() / rounds.rest().max(1));
        option(1).min(option(evenly)).min(option(u32::MAX)).1
    }
}
