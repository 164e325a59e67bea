//! Atomic additions to global memory that return nothing (`red`), and so may take a whole vector.

use super::registers::Vector;
use super::{Address, AtomicOp, atomic};
#[cfg(target_os = "cuda")]
use super::{Feature, asm, has};
use dx_core::{Element, Scalar, bf16};

/// An `f32` has over twice the precision of a `bf16`, so rounding twice gives the same sum as rounding once.
#[inline(always)]
fn sum_of_bf16(x: u16, y: u16) -> u16 {
    bf16::from_f32(bf16::from_bits(x).to_f32() + bf16::from_bits(y).to_f32()).to_bits()
}

/// Adds to `count` adjacent `T`s, each atomically. The address must be a multiple of their total size.
#[inline(always)]
pub unsafe fn add_atomically<T: Element>(address: u64, count: u32, values: Vector) {
    let (scalar, size) = (T::TYPE.scalar, size_of::<T>());
    #[cfg(target_os = "cuda")]
    unsafe {
        macro_rules! issue {
            ($form:literal, $values:literal, $at:expr, $class:ident $($value:expr),*) => {
                asm!(concat!("red.relaxed.gpu.global.add.", $form, " [{}], ", $values, ";"), in(reg64) $at, $(in($class) $value,)* options(nostack))
            };
        }
        let (bytes, [w, x, y, z]) = (count as usize * size, values.0);
        match scalar {
            Scalar::F32 if bytes == 16 && has(Feature::VectorAtomics) => {
                issue!("v4.f32", "{{{}, {}, {}, {}}}", address, reg32 w, x, y, z);
            }
            Scalar::F16 if bytes == 16 && has(Feature::VectorAtomics) => {
                issue!("noftz.v4.f16x2", "{{{}, {}, {}, {}}}", address, reg32 w, x, y, z);
            }
            Scalar::BF16 if bytes == 16 && has(Feature::VectorAtomics) => {
                issue!("noftz.v4.bf16x2", "{{{}, {}, {}, {}}}", address, reg32 w, x, y, z);
            }
            Scalar::F16 if bytes == 2 => issue!("noftz.f16", "{}", address, reg16 w as u16),
            Scalar::BF16 if bytes == 2 && has(Feature::VectorAtomics) => {
                issue!("noftz.bf16", "{}", address, reg16 w as u16);
            }
            Scalar::BF16 if bytes == 2 => {
                let (mut guess, mut old) = (1, 0u16);
                while guess != old {
                    guess = old;
                    let new = sum_of_bf16(guess, w as u16);
                    asm!("atom.relaxed.gpu.global.cas.b16 {}, [{}], {}, {};", out(reg16) old, in(reg64) address, in(reg16) guess, in(reg16) new, options(nostack));
                }
            }
            Scalar::F32 | Scalar::F16 | Scalar::BF16 => {
                for index in 0..bytes / 4 {
                    let (at, word) = (address + 4 * index as u64, values.0[index]);
                    match scalar {
                        Scalar::F32 => issue!("f32", "{}", at, reg32 word),
                        Scalar::F16 => issue!("noftz.f16x2", "{}", at, reg32 word),
                        _ if has(Feature::VectorAtomics) => issue!("noftz.bf16x2", "{}", at, reg32 word),
                        _ => add_pair_of_bf16(at, word),
                    }
                }
            }
            _ => add_each::<T>(address, count, values),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    {
        if !address.is_multiple_of(u64::from(count) * size as u64) {
            super::emulator::refuse(&std::format!(
                "adds {count} elements at {address:#x}, which is not aligned for that"
            ));
        }
        if size > 2 {
            return unsafe { add_each::<T>(address, count, values) };
        }
        for index in 0..count {
            let (half, value) = (|bits| dx_core::f16::from_bits(bits).to_f32(), values.get::<u16>(index));
            let sum = |old: u16| match scalar {
                Scalar::F16 => dx_core::f16::from_f32(half(old) + half(value)).to_bits(),
                _ => sum_of_bf16(old, value),
            };
            let at = Address::Global(address + 2 * u64::from(index));
            super::emulator::atomic(at, size, false, &|old| Some(sum(old as u16).into()));
        }
    }
}

/// For elements of 4 or 8 bytes.
#[inline(always)]
unsafe fn add_each<T: Element>(address: u64, count: u32, values: Vector) {
    for index in 0..count {
        let at = Address::Global(address + u64::from(index) * size_of::<T>() as u64);
        unsafe { atomic(at, T::TYPE.scalar, AtomicOp::Add, Vector::of(values.get::<T>(index)).get(0)) };
    }
}

/// A compare-and-swap loop. Its first guess of the old value is zero, as sums often start from zero.
#[cfg(target_os = "cuda")]
#[inline(always)]
unsafe fn add_pair_of_bf16(address: u64, pair: u32) {
    let (mut guess, mut old) = (1, 0u32);
    while guess != old {
        guess = old;
        let half = |shift: u32| u32::from(sum_of_bf16((guess >> shift) as u16, (pair >> shift) as u16)) << shift;
        let swap = AtomicOp::SwapIf(guess.into());
        old = unsafe { atomic(Address::Global(address), Scalar::U32, swap, (half(0) | half(16)).into()) } as u32;
    }
}
