//! The moduli, and the constants with which the Chinese remainder theorem joins residues.

use dx::prelude::*;

/// They are pairwise coprime. The product of all is below 2^126, so a joined sum fits an `i128`.
pub const MODULI: [u32; 16] = [256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197, 193];

/// With fewer moduli, rounding could raise a line's norm by more than the margin that [`NORMS`] leaves.
pub const MIN_COUNT: usize = 4;

/// The longest K for which a sum of products of signed residues fits an `i32`. A sum modulo 256 may wrap, but that does
/// not change its residue.
pub const MAX_DEPTH: usize = 1 << 17;

/// The bits of [`Weight::fraction`].
pub const FRACTION_BITS: u32 = 18;

/// The most moduli that a product of `T`s takes. With more, the speed-up would be too small to justify the workspace.
pub const fn max_count<T: Element>() -> usize {
    if size_of::<T::Real>() == 4 { 10 } else { MODULI.len() }
}

/// The number of real products, or *planes*, for each modulus.
pub const fn planes<T: Element>() -> usize {
    if T::TYPE.complex { 3 } else { 1 }
}

/// The product of the first `count` moduli.
pub const fn range(count: usize) -> u128 {
    if count == 0 { 1 } else { range(count - 1) * MODULI[count - 1] as u128 }
}

/// The largest 2-norm that a scaled line may have, for each number of moduli. By the Cauchy-Schwarz inequality, a dot
/// product is then at most 0.4 of the range.
pub static NORMS: [f32; MODULI.len() + 1] = {
    let (mut norms, mut count) = ([0.0; MODULI.len() + 1], 0);
    while count < norms.len() {
        norms[count] = (range(count) / 5 * 2).isqrt() as f32;
        count += 1;
    }
    norms
};

/// The number that is 1 modulo one of the moduli, and 0 modulo the others.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Weight {
    /// The weight, least significant word first.
    pub words: [u32; 4],
    /// The weight divided by the range, in fixed point.
    pub fraction: u32,
    pub modulus: u32,
}

/// The constants that join the residues, for one number of moduli.
#[derive(Clone, Copy)]
pub struct Basis {
    pub weights: [Weight; MODULI.len()],
    pub range: u128,
}

pub static BASES: [Basis; MODULI.len() + 1] = {
    let none = Weight { words: [0; 4], fraction: 0, modulus: 0 };
    let (mut bases, mut count) = ([Basis { weights: [none; MODULI.len()], range: 1 }; MODULI.len() + 1], 1);
    while count < bases.len() {
        bases[count].range = range(count);
        let mut index = 0;
        while index < count {
            bases[count].weights[index] = weight(range(count), MODULI[index]);
            index += 1;
        }
        count += 1;
    }
    bases
};

const fn weight(range: u128, modulus: u32) -> Weight {
    let (others, mut inverse) = (range / modulus as u128, 1);
    while others * inverse as u128 % modulus as u128 != 1 {
        inverse += 1;
    }
    let value = others * inverse as u128;
    Weight {
        words: [value as u32, (value >> 32) as u32, (value >> 64) as u32, (value >> 96) as u32],
        fraction: ((inverse << FRACTION_BITS) + modulus / 2) / modulus,
        modulus,
    }
}

/// A sum of residues times their weights. Carries between its words are propagated only at the end.
#[derive(Clone, Copy, Default)]
pub struct Joined {
    words: [u64; 4],
    fraction: u32,
}

impl Joined {
    /// `residue` may be up to three times its modulus.
    #[inline]
    pub fn add(&mut self, residue: u32, weight: Weight) {
        for word in 0..4 {
            self.words[word] += u64::from(residue) * u64::from(weight.words[word]);
        }
        self.fraction += residue * weight.fraction;
    }

    /// The integer nearest to zero that has the added residues. `fraction` has an error of up to 0.03, so the result is
    /// right only if its magnitude is at most 0.47 of `range`.
    #[inline]
    pub fn value(self, range: u128) -> i128 {
        let sum = (0..4).fold(0_u128, |sum, word| sum.wrapping_add(u128::from(self.words[word]) << (32 * word)));
        let ranges = (self.fraction + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
        sum.wrapping_sub(range.wrapping_mul(ranges.into())) as i128
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn residues_give_their_integer_back_up_to_the_ends_of_the_range() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (count, basis) in BASES.iter().enumerate().skip(MIN_COUNT) {
            let end = (basis.range / 100 * 47) as i128;
            for value in [0, -1, end, -end].into_iter().chain((0..200).map(|_| rng.i128(-end..end))) {
                for excess in 0..3 {
                    let mut joined = Joined::default();
                    for (&modulus, weight) in MODULI[..count].iter().zip(basis.weights) {
                        joined.add(value.rem_euclid(modulus.into()) as u32 + excess * modulus, weight);
                    }
                    assert_eq!(joined.value(basis.range), value, "with {count} moduli");
                }
            }
        }
    }
}
