//! Finds the fewest moduli with which every element of the product is accurate enough, and the power of two that scales
//! each line.
//!
//! Rounding a scaled line to integers changes each element by at most 1/2. So an element of the product changes by up
//! to half the sum of both lines' magnitudes, which must be small relative to that element of `|A| |B|`. That element
//! has a lower bound which needs no matrix product. Any two lines are both nonzero in at least `common` places. The
//! arithmetic mean of their products there is at least the geometric mean, and that splits into one factor for each
//! line.

use super::moduli::{MIN_COUNT, NORMS};
use super::survey::{NOT_FINITE, Survey};
use dx::prelude::*;

const THREADS: usize = 1024;

/// Covers the rounding of the sums in a [`Survey`], and of the arithmetic here.
const MARGIN: f32 = 1.01;

/// The accuracy that the host asks for, and the limit on the number of moduli.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Demand {
    /// The number of real values in a line: K, or 2K for complex types.
    pub terms: u32,
    pub max_count: u32,
    /// The largest error that an element may have, relative to that element of `|A| |B|`.
    pub tolerance: f32,
    /// 2^bits, for the mantissa bits asked for. Scaling takes the power of two above a line's largest element to at
    /// least this, so that small differences between large elements survive the rounding.
    pub units: f32,
}

/// The largest mean magnitude and 2-norm among an operand's lines, each relative to its line's geometric mean.
#[derive(Clone, Copy)]
pub struct Spread {
    pub mean: f32,
    pub norm: f32,
}

impl Demand {
    /// The fewest moduli that meet the demand, or else zero. `longest` is the largest norm in any [`Survey`].
    #[inline]
    pub fn count(self, [a, b]: [Spread; 2], longest: f32, common: u32) -> u32 {
        let is_enough = |&count: &u32| {
            // Scaling brings a line's norm to at least half the limit, so these bound each element's rounding error.
            let [of_a, of_b] = [a.norm, b.norm].map(|norm| norm / NORMS[count as usize]);
            let error = a.mean * of_b + b.mean * of_a + of_a * of_b * (self.terms as f32 / common as f32);
            error <= self.tolerance && self.units * longest <= NORMS[count as usize]
        };
        (MIN_COUNT as u32..self.max_count + 1).find(is_enough).unwrap_or(0)
    }
}

/// Writes the number of moduli to `count`, or zero if the product must be native, and the exponent of each line's scale
/// to `shifts`. The first `lines_of_a` surveys are those of A.
#[cfg(any(feature = "f32", feature = "f64"))]
#[kernel(sm = 80, block = THREADS, shared = 32)]
pub fn decide(
    demand: Demand,
    surveys: Global<u32, ColMajor>,
    lines_of_a: usize,
    count: GlobalVectorMut<u32>,
    shifts: GlobalVectorMut<i32>,
    shared: SharedMemory,
) {
    // `zeros` has each operand's largest number of zeros in a line. `worst` has the `Spread` of A, that of B, and the
    // largest norm. It holds them as bits, as positive floats sort in the same order as their bits.
    let (zeros, worst) = (shared.vector::<u32>(2), shared.vector::<u32>(5));
    if thread::rank() < 5 {
        worst.set(thread::rank(), 0);
    }
    if thread::rank() < 2 {
        zeros.set(thread::rank(), 0);
    }
    sync_threads();
    let own_lines = || {
        let lines = (thread::rank()..surveys.rows()).step_by(THREADS);
        lines.map(|line| (line, Survey::from_words(|word| surveys.get(line, word))))
    };
    // A line of zeros is exact.
    let nonzero = || {
        own_lines().filter(|(_, survey)| survey.top > 0).map(|(line, survey)| (usize::from(line >= lines_of_a), survey))
    };
    for (role, survey) in nonzero() {
        zeros.atomic(role).fetch_max(if survey.top == NOT_FINITE {
            demand.terms
        } else {
            demand.terms - survey.normal
        });
    }
    sync_threads();

    let common = demand.terms.saturating_sub(zeros.get(0) + zeros.get(1));
    let norm = |survey: Survey| MARGIN * math::sqrt(survey.squares);
    for (role, survey) in nonzero().filter(|_| common > 0) {
        let over_mean = MARGIN * math::exp2(survey.halvings() / common as f32);
        worst.atomic(2 * role).fetch_max((over_mean * survey.sum / common as f32).to_bits());
        worst.atomic(2 * role + 1).fetch_max((over_mean * norm(survey)).to_bits());
        worst.atomic(4).fetch_max(norm(survey).to_bits());
    }
    sync_threads();

    let spread = |role: usize| Spread {
        mean: f32::from_bits(worst.get(2 * role)),
        norm: f32::from_bits(worst.get(2 * role + 1)),
    };
    let chosen =
        if common > 0 { demand.count([spread(0), spread(1)], f32::from_bits(worst.get(4)), common) } else { 0 };
    if thread::rank() == 0 {
        count.set(0, chosen);
    }
    for (line, survey) in own_lines().filter(|_| chosen > 0) {
        let room = ((NORMS[chosen as usize] / norm(survey)).to_bits() >> 23) as i32 - 127;
        shifts.set(line, if survey.top > 0 { room - (survey.top as i32 + 1 - 1023) } else { 0 });
    }
}
