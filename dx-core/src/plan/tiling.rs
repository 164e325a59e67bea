//! The partition of C into fragments: which thread owns which element.

use crate::target::architecture::WARP_SIZE;
use dx_layout::{Order, min, power_dividing};

/// How the rows, or the columns, of C are divided among warps, lanes and each thread's values.
///
/// A thread holds `count` of them, in groups of `group`. Its `i`th is
/// `warp * warp_step + lane * lane_step + i / group * group_step + i % group * value_step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Split {
    /// M or N. The split may cover more, and those indices are outside C.
    pub extent: u32,
    pub warps: u32,
    pub warp_step: u32,
    /// The bits of the lane number that make up `lane`.
    pub lane_mask: u32,
    pub lane_step: u32,
    pub count: u32,
    pub group: u32,
    pub group_step: u32,
    pub value_step: u32,
    /// `execute_shared` takes several passes over a C that is too large for the registers.
    pub passes: u32,
}

impl Split {
    /// `==` for a `const fn`, except that it ignores `passes`.
    pub const fn is(&self, other: &Self) -> bool {
        let has_same_warps = self.warps == other.warps && self.warp_step == other.warp_step;
        let has_same_lanes = self.lane_mask == other.lane_mask && self.lane_step == other.lane_step;
        let has_same_values =
            self.count == other.count && self.group == other.group && self.group_step == other.group_step;
        self.extent == other.extent
            && has_same_warps
            && has_same_lanes
            && has_same_values
            && self.value_step == other.value_step
    }

    /// The number of lanes along this axis.
    #[inline]
    pub const fn lanes(&self) -> u32 {
        1 << self.lane_mask.count_ones()
    }

    /// The index at which a lane starts, relative to its warp.
    #[inline(always)]
    pub const fn lane_offset(&self, lane: u32) -> u32 {
        let (mut packed, mut bit) = (0, 0);
        while bit < 5 {
            let below = self.lane_mask & ((1 << bit) - 1);
            packed |= (lane & self.lane_mask & 1 << bit) >> (bit - below.count_ones());
            bit += 1;
        }
        packed * self.lane_step
    }

    /// The index of a thread's `index`th value, relative to its first.
    #[inline(always)]
    pub const fn value_offset(&self, index: u32) -> u32 {
        index / self.group * self.group_step + index % self.group * self.value_step
    }

    /// The rows or columns that one pass covers.
    #[inline]
    pub const fn pass_step(&self) -> u32 {
        self.warps * self.lanes() * self.count
    }

    /// The largest origin of any warp in any pass.
    #[inline]
    pub const fn last_warp_origin(&self) -> u32 {
        (self.passes - 1) * self.pass_step() + (self.warps - 1) * self.warp_step
    }

    /// Whether the `index`th value of some thread lies beyond the extent.
    #[inline]
    pub const fn may_overhang(&self, index: u32) -> bool {
        self.last_warp_origin() + (self.lanes() - 1) * self.lane_step + self.value_offset(index) >= self.extent
    }

    /// How many of a thread's values are adjacent.
    #[inline]
    pub const fn run(&self) -> u32 {
        if self.value_step == 1 { self.group } else { 1 }
    }

    /// Each warp takes one contiguous range, within which the lanes take turns at `run` adjacent values.
    const fn in_stretches(extent: usize, warps: usize, lane_mask: u32, run: usize, count: usize) -> Self {
        let (lanes, run, count) = (1 << lane_mask.count_ones(), run as u32, count as u32);
        Self {
            extent: extent as u32,
            warps: warps as u32,
            warp_step: lanes * count,
            lane_mask,
            lane_step: run,
            count,
            group: run,
            group_step: lanes * run,
            value_step: 1,
            passes: 1,
        }
    }

    /// The same extent, with fewer groups in each pass. `None` if a pass has only one group.
    const fn in_more_passes(mut self) -> Option<Self> {
        let groups = self.count / self.group;
        let mut parts = 2;
        while parts <= groups && !groups.is_multiple_of(parts) {
            parts += 1;
        }
        if parts > groups {
            return None;
        }
        if self.value_step == 1 {
            self.warp_step /= parts;
        }
        self.count /= parts;
        self.passes *= parts;
        Some(self)
    }
}

/// How C is partitioned among the threads: the splits of its rows and of its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling(pub [Split; 2]);

impl Tiling {
    /// The number of warps that own a part of C. They are the first warps of the block.
    #[inline]
    pub const fn warps(&self) -> u32 {
        self.0[0].warps * self.0[1].warps
    }

    /// The number of values in a thread's fragment.
    #[inline]
    pub const fn values(&self) -> usize {
        self.0[0].count as usize * self.0[1].count as usize
    }

    /// Whether this tiling equals both the left half and the right half of `whole`, thread for thread.
    pub const fn is_half_of(&self, whole: &Self) -> bool {
        let [rows, cols] = self.0;
        let doubled = Split { extent: 2 * cols.extent, warp_step: whole.0[1].warp_step, count: 2 * cols.count, ..cols };
        rows.is(&whole.0[0]) && doubled.is(&whole.0[1]) && cols.warps == 1 && cols.lanes() * cols.count == cols.extent
    }

    /// The row and the column at which a warp starts.
    #[inline(always)]
    pub const fn warp_origin(&self, warp: u32) -> [u32; 2] {
        let [rows, cols] = &self.0;
        // `warp` is below `self.warps()`, so a single column of warps needs no division.
        let (down, across) = if cols.warps == 1 { (warp, 0) } else { (warp % rows.warps, warp / rows.warps) };
        [down * rows.warp_step, across * cols.warp_step]
    }

    /// The index in a thread's fragment of the value in its `row`th row and `col`th column. It is the order in which
    /// tensor cores hold their accumulators.
    #[inline(always)]
    pub const fn slot(&self, row: u32, col: u32) -> u32 {
        let [rows, cols] = &self.0;
        (row / rows.group * cols.count + col / cols.group * cols.group) * rows.group
            + row % rows.group * cols.group
            + col % cols.group
    }

    /// The accumulator layout of tensor cores. Warps take 16 rows in turn, so four of them hold a wgmma's 64 rows.
    const fn tensor(m: usize, n: usize, [down, across]: [usize; 2]) -> Self {
        let rows = Split {
            extent: m as u32,
            warps: down as u32,
            warp_step: 16,
            lane_mask: 0b11100,
            lane_step: 1,
            count: 2 * m.div_ceil(16 * down) as u32,
            group: 2,
            group_step: 16 * down as u32,
            value_step: 8,
            passes: 1,
        };
        Self([rows, Split::in_stretches(n, across, 0b00011, 2, 2 * n.div_ceil(8 * across))])
    }

    /// Ranks tilings by a thread's multiply-adds plus its loads, and then by the number of warps.
    const fn cost(&self) -> usize {
        let [rows, cols] = &self.0;
        let lines = if rows.value_step == 1 { rows.count + cols.count } else { rows.count + cols.count / 2 };
        (self.values() + lines as usize) * 64 + self.warps() as usize
    }

    const fn better_of(self, other: Self) -> Self {
        if other.cost() < self.cost() { other } else { self }
    }

    pub(crate) const fn for_mma(m: usize, n: usize, warps: usize, max_across: usize) -> Self {
        let (mut best, mut down) = (Self::tensor(m, n, [1, 1]), 1);
        while down <= min(warps, m.div_ceil(16)) {
            let across = fewest_parts(n.div_ceil(8), min(warps / down, max_across));
            best = best.better_of(Self::tensor(m, n, [down, across]));
            down += 1;
        }
        best
    }

    /// wgmma has no partial tiles, so the warpgroups must divide C exactly. Wide instructions read A less often.
    pub(crate) const fn for_wgmma(m: usize, n: usize, groups: usize, max_across: usize) -> Self {
        let (mut best, mut down) = (Self::tensor(m, n, [4, 1]), 1);
        while down <= groups {
            let mut across = min(groups / down, max_across);
            while !(n / 8).is_multiple_of(across) {
                across -= 1;
            }
            let tiling = Self::tensor(m, n, [4 * down, across]);
            if (m / 64).is_multiple_of(down) && tiling.values() <= best.values() {
                best = tiling;
            }
            down += 1;
        }
        best
    }

    /// `runs` are the most rows of A, and columns of B, that one load can take.
    pub(crate) const fn for_fma(
        m: usize,
        n: usize,
        [warps, max_across]: [usize; 2],
        runs: [usize; 2],
        c: Order,
    ) -> Self {
        // Where it can be, bit 0 of the lane moves along one axis and bit 1 along the other. Then pairs of lanes
        // share each wide load, and shared memory serves it in half the cycles.
        // Among tilings of equal cost the first wins, which has the most lanes along C's contiguous axis.
        const MASKS: [u32; 6] = [0b11110, 0b11010, 0b01010, 0b00010, 0b11111, 0b00000];
        const fn split(extent: usize, warps: usize, mask: u32, run: usize) -> Split {
            let count = extent.div_ceil(warps << mask.count_ones());
            Split::in_stretches(
                extent,
                extent.div_ceil(count << mask.count_ones()),
                mask,
                power_dividing(count, run),
                count,
            )
        }
        let all = WARP_SIZE as u32 - 1;
        let mut best = Self([split(m, 1, all, 1), split(n, 1, 0, 1)]);
        let mut choice = 0;
        while choice < MASKS.len() * warps {
            let (along_c, down) = (MASKS[choice / warps], choice % warps + 1);
            let mask = if matches!(c, Order::ColMajor) { along_c } else { all & !along_c };
            // For the same number of warps across, more warps down is never worse, so only the most are tried.
            if down == warps / (warps / down) {
                let tiling = Self([
                    split(m, down, mask, runs[0]),
                    split(n, min(warps / down, max_across), all & !mask, runs[1]),
                ]);
                best = if choice == 0 { tiling } else { best.better_of(tiling) };
            }
            choice += 1;
        }
        best
    }

    /// The same warps with the longer side cut into more passes. `None` if neither can be cut.
    pub(crate) const fn in_more_passes(self) -> Option<Self> {
        let [rows, cols] = self.0;
        let rows_are_longer = rows.count * rows.lanes() >= cols.count * cols.lanes();
        match (rows.in_more_passes(), cols.in_more_passes()) {
            (Some(rows), Some(_)) if rows_are_longer => Some(Self([rows, cols])),
            (_, Some(cols)) => Some(Self([rows, cols])),
            (Some(rows), None) => Some(Self([rows, cols])),
            (None, None) => None,
        }
    }
}

/// The fewest parts, up to `most`, that leave the largest part of `items` as small as it can be.
const fn fewest_parts(items: usize, most: usize) -> usize {
    items.div_ceil(items.div_ceil(most))
}
