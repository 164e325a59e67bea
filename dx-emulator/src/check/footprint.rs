//! Which elements of an argument a grid has touched, so that the host can find races between streams.

use super::global::Touch;
use crate::run::grid::Region;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// For each kind of access, a bit for each element of a [`Region`].
#[derive(Debug)]
pub struct Marks([Vec<AtomicU64>; 4]);

impl Marks {
    /// Returns marks for this region, with no element touched yet.
    pub fn new(region: &Region) -> Self {
        let words = ((region.addresses.end - region.addresses.start) as usize / region.element_bytes).div_ceil(64);
        let zeros = |touch| if region.writable || touch == Touch::Read { words } else { 0 };
        Self(Touch::ALL.map(|touch| std::iter::repeat_with(AtomicU64::default).take(zeros(touch)).collect()))
    }
}

/// For each kind of access, the ranges of addresses that a grid touched, in ascending order.
#[derive(Debug, PartialEq, Eq)]
pub struct Footprint([Vec<Range<u64>>; 4]);

/// An element that two grids must not use at once.
pub struct Conflict {
    /// Its address.
    pub address: u64,
    /// What each grid does to it, such as "writes".
    pub verbs: [&'static str; 2],
}

impl Region {
    #[inline]
    pub(crate) fn mark(&self, address: u64, bytes: usize, touch: Touch) {
        let Some(marks) = &self.marks else { return };
        let offset = (address - self.addresses.start) as usize;
        for index in offset / self.element_bytes..(offset + bytes).div_ceil(self.element_bytes) {
            let (word, bit) = (&marks.0[touch as usize][index / 64], 1 << (index % 64));
            // Most bits are already set, and testing first avoids taking the cache line from other cores.
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, Relaxed);
            }
        }
    }

    /// What a grid has touched, if the region has marks.
    pub fn footprint(&self) -> Option<Footprint> {
        Some(Footprint(self.marks.as_ref()?.0.each_ref().map(|words| {
            let mut ranges = Vec::<Range<u64>>::new();
            for (index, word) in words.iter().enumerate() {
                let bits = word.load(Relaxed);
                for bit in (0..u64::BITS - bits.leading_zeros()).filter(|bit| bits >> bit & 1 == 1) {
                    let start = self.addresses.start + ((64 * index + bit as usize) * self.element_bytes) as u64;
                    let end = start + self.element_bytes as u64;
                    match ranges.last_mut() {
                        Some(last) if last.end == start => last.end = end,
                        _ => ranges.push(start..end),
                    }
                }
            }
            ranges
        })))
    }
}

impl Footprint {
    /// One conflict with `other`, if there is any.
    pub fn conflict(&self, other: &Self) -> Option<Conflict> {
        let pairs = Touch::ALL.into_iter().flat_map(|own| Touch::ALL.map(|theirs| [own, theirs]));
        pairs.filter(|[own, theirs]| own.conflicts_with(*theirs)).find_map(|[own, theirs]| {
            let others = &other.0[theirs as usize];
            let address = self.0[own as usize].iter().find_map(|range| {
                let next = others.get(others.partition_point(|other| other.end <= range.start))?;
                (next.start < range.end).then(|| next.start.max(range.start))
            })?;
            Some(Conflict { address, verbs: [own.verb(), theirs.verb()] })
        })
    }
}
