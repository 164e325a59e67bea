//! Loads, stores and asynchronous copies. Shared addresses are `u32`s, as a pointer would compile to generic loads.

use crate::arch::registers::Vector;

#[cfg(target_os = "cuda")]
use super::asm;
#[cfg(not(target_os = "cuda"))]
use super::emulator;

#[cfg(not(target_os = "cuda"))]
pub use emulator::Address;

#[cfg(target_os = "cuda")]
#[derive(Clone, Copy)]
pub enum Address {
    Shared(u32),
    Global(u64),
}

/// `$d` is a dollar sign, which the inner macro needs for its own repetition.
#[cfg(target_os = "cuda")]
macro_rules! load_from {
    ($d:tt $space:literal, $class:ident $address:expr, $bytes:expr, $wide_words:expr $(, $option:ident)*) => {{
        let (mut vector, mut w, mut d) = (Vector::ZERO, [0u32; 4], [0u64; 2]);
        macro_rules! issue {
            ($form:literal, $kind:ident $d($place:expr),*) => {
                asm!(concat!("ld.", $space, $form, ", [{at}];"), $d(out($kind) $place),*, at = in($class) $address, options(nostack $(, $option)*))
            };
        }
        match ($bytes, $wide_words) {
            (1, _) => issue!(".u8 {}", reg32 w[0]),
            (2, _) => issue!(".u16 {}", reg32 w[0]),
            (4, _) => issue!(".b32 {}", reg32 w[0]),
            (8, false) => issue!(".v2.b32 {{{}, {}}}", reg32 w[0], w[1]),
            (8, true) => issue!(".b64 {}", reg64 d[0]),
            (_, false) => issue!(".v4.b32 {{{}, {}, {}, {}}}", reg32 w[0], w[1], w[2], w[3]),
            (_, true) => issue!(".v2.b64 {{{}, {}}}", reg64 d[0], d[1]),
        }
        if $wide_words {
            vector.set(0, d[0]);
            vector.set(1, d[1]);
        } else {
            vector.0 = w;
        }
        vector
    }};
}

#[cfg(target_os = "cuda")]
macro_rules! store_to {
    ($d:tt $space:literal, $class:ident $address:expr, $bytes:expr, $wide_words:expr, $vector:expr) => {{
        let (w, d) = ($vector.0, [$vector.get::<u64>(0), $vector.get::<u64>(1)]);
        macro_rules! issue {
            ($type:literal, $values:literal, $kind:ident $d($value:expr),*) => {
                asm!(concat!("st.", $space, $type, " [{at}], ", $values, ";"), $d(in($kind) $value),*, at = in($class) $address, options(nostack))
            };
        }
        match ($bytes, $wide_words) {
            (1, _) => issue!(".u8", "{}", reg32 w[0]),
            (2, _) => issue!(".u16", "{}", reg16 w[0] as u16),
            (4, _) => issue!(".b32", "{}", reg32 w[0]),
            (8, false) => issue!(".v2.b32", "{{{}, {}}}", reg32 w[0], w[1]),
            (8, true) => issue!(".b64", "{}", reg64 d[0]),
            (_, false) => issue!(".v4.b32", "{{{}, {}, {}, {}}}", reg32 w[0], w[1], w[2], w[3]),
            (_, true) => issue!(".v2.b64", "{{{}, {}}}", reg64 d[0], d[1]),
        }
    }};
}

/// Reads `count` adjacent `T`s. Their total size is 1, 2, 4, 8 or 16 bytes, and the address is a multiple of it.
#[inline(always)]
pub unsafe fn load<T: dx_core::Element>(address: Address, count: u32) -> Vector {
    let bytes = count as usize * size_of::<T>();
    #[cfg(target_os = "cuda")]
    unsafe {
        match address {
            Address::Shared(at) => load_from!($ "shared", reg32 at, bytes, size_of::<T::Real>() == 8),
            Address::Global(at) => load_from!($ "global", reg64 at, bytes, size_of::<T::Real>() == 8, pure, readonly),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    Vector::from_bits(emulator::load(address, bytes))
}

/// Reads shared memory. Unlike with [`load`], the compiler removes the load if the value is not used.
#[inline(always)]
pub unsafe fn load_if_used(address: u32) -> u64 {
    #[cfg(target_os = "cuda")]
    let words = unsafe { load_from!($ "shared", reg32 address, 8, true, pure, readonly) };
    #[cfg(not(target_os = "cuda"))]
    let words = unsafe { load::<u64>(Address::Shared(address), 1) };
    words.get(0)
}

/// Asks for the 128 bytes around a global address to be brought into L2.
#[inline(always)]
#[cfg_attr(not(target_os = "cuda"), allow(unused_variables))]
pub fn prefetch(address: u64) {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("prefetch.global.L2 [{}];", in(reg64) address, options(nomem, nostack));
    }
}

/// Writes `count` adjacent `T`s, with the same rules for size and alignment as [`load`].
#[inline(always)]
pub unsafe fn store<T: dx_core::Element>(address: Address, count: u32, values: Vector) {
    let bytes = count as usize * size_of::<T>();
    #[cfg(target_os = "cuda")]
    unsafe {
        match address {
            Address::Shared(at) => store_to!($ "shared", reg32 at, bytes, size_of::<T::Real>() == 8, values),
            Address::Global(at) => store_to!($ "global", reg64 at, bytes, size_of::<T::Real>() == 8, values),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::store(address, bytes, values.to_bits());
}

/// Reads one element if `condition` holds, and otherwise returns zero. A global load is predicated, with no branch.
#[inline(always)]
pub unsafe fn load_if<T: dx_core::Element>(condition: bool, address: Address) -> T {
    #[cfg(target_os = "cuda")]
    if let Address::Global(at) = address {
        let (mut word, mut wide) = (0u32, [0u64; 2]);
        macro_rules! issue {
            ($form:literal, $($operands:tt)*) => {
                unsafe {
                    asm!(
                        concat!("{{ .reg .pred on; setp.ne.u32 on, {on}, 0; @on ld.global", $form, ", [{at}]; }}"),
                        $($operands)*, on = in(reg32) u32::from(condition), at = in(reg64) at, options(nostack, pure, readonly)
                    )
                }
            };
        }
        match size_of::<T>() {
            1 => issue!(".u8 {}", inout(reg32) word),
            2 => issue!(".u16 {}", inout(reg32) word),
            4 => issue!(".b32 {}", inout(reg32) word),
            8 => issue!(".b64 {}", inout(reg64) wide[0]),
            _ => issue!(".v2.b64 {{{}, {}}}", inout(reg64) wide[0], inout(reg64) wide[1]),
        }
        let mut vector = Vector::of(if size_of::<T>() < 8 { word.into() } else { wide[0] });
        vector.set(1, wide[1]);
        return vector.get(0);
    }
    if condition { unsafe { load::<T>(address, 1) }.get(0) } else { T::ZERO }
}

/// Writes one element if `condition` holds. As in [`load_if`], a global access is predicated.
#[inline(always)]
pub unsafe fn store_if<T: dx_core::Element>(condition: bool, address: Address, value: T) {
    #[cfg(target_os = "cuda")]
    if let Address::Global(at) = address {
        let vector = Vector::of(value);
        macro_rules! issue {
            ($type:literal, $values:literal, $($operands:tt)*) => {
                unsafe {
                    asm!(
                        concat!("{{ .reg .pred on; setp.ne.u32 on, {on}, 0; @on st.global", $type, " [{at}], ", $values, "; }}"),
                        $($operands)*, on = in(reg32) u32::from(condition), at = in(reg64) at, options(nostack)
                    )
                }
            };
        }
        return match size_of::<T>() {
            1 => issue!(".u8", "{}", in(reg32) vector.0[0]),
            2 => issue!(".u16", "{}", in(reg16) vector.0[0] as u16),
            4 => issue!(".b32", "{}", in(reg32) vector.0[0]),
            8 => issue!(".b64", "{}", in(reg64) vector.get::<u64>(0)),
            _ => issue!(".v2.b64", "{{{}, {}}}", in(reg64) vector.get::<u64>(0), in(reg64) vector.get::<u64>(1)),
        };
    }
    if condition {
        unsafe { set(address, value) };
    }
}

/// Reads one element for the user's code. If that code spins until the element changes, the CPU executor lets the
/// writing thread run, and so finds the race.
#[inline(always)]
pub unsafe fn get<T: dx_core::Element>(address: Address) -> T {
    let value = unsafe { load::<T>(address, 1) };
    #[cfg(not(target_os = "cuda"))]
    emulator::poll(address, value.to_bits());
    value.get(0)
}

#[inline(always)]
pub unsafe fn set<T: dx_core::Element>(address: Address, value: T) {
    unsafe { store::<T>(address, 1, Vector::of(value)) };
}

/// Starts a `cp.async` of 4, 8 or 16 bytes. With `present`, it reads that many and zero-fills the rest. Needs sm_80.
#[inline(always)]
pub unsafe fn copy_async(to: u32, from: u64, bytes: u32, present: Option<u32>) {
    #[cfg(target_os = "cuda")]
    unsafe {
        macro_rules! issue {
            ($cache:literal, $bytes:literal) => {
                match present {
                    None => asm!(
                        concat!("cp.async.", $cache, ".shared.global.L2::128B [{}], [{}], ", $bytes, ";"),
                        in(reg32) to, in(reg64) from, options(nostack)
                    ),
                    Some(present) => asm!(
                        concat!("cp.async.", $cache, ".shared.global [{}], [{}], ", $bytes, ", {};"),
                        in(reg32) to, in(reg64) from, in(reg32) present, options(nostack)
                    ),
                }
            };
        }
        match bytes {
            4 => issue!("ca", 4),
            8 => issue!("ca", 8),
            _ => issue!("cg", 16),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::copy_async(to, from, bytes as usize, present.unwrap_or(bytes) as usize);
}

/// Starts a `cp.async` of 4, 8 or 16 bytes, which writes zeros instead unless `condition` holds. It needs sm_80.
#[inline(always)]
pub unsafe fn copy_async_if(condition: bool, to: u32, from: u64, bytes: u32) {
    #[cfg(target_os = "cuda")]
    unsafe {
        macro_rules! issue {
            ($cache:literal, $bytes:literal) => {
                asm!(
                    concat!("{{ .reg .pred off; setp.eq.u32 off, {}, 0; cp.async.", $cache, ".shared.global [{}], [{}], ", $bytes, ", off; }}"),
                    in(reg32) u32::from(condition), in(reg32) to, in(reg64) from, options(nostack)
                )
            };
        }
        match bytes {
            4 => issue!("ca", 4),
            8 => issue!("ca", 8),
            _ => issue!("cg", 16),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::copy_async(to, from, bytes as usize, if condition { bytes as usize } else { 0 });
}

#[inline(always)]
pub fn commit_copies() {
    #[cfg(target_os = "cuda")]
    if super::has(super::Feature::AsyncCopies) {
        unsafe { asm!("cp.async.commit_group;", options(nostack)) };
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::commit_copies();
}

/// Waits for all the thread's committed groups of copies except the latest `NEWEST`.
#[inline(always)]
pub fn wait_copies<const NEWEST: usize>() {
    #[cfg(target_os = "cuda")]
    if super::has(super::Feature::AsyncCopies) {
        unsafe { asm!("cp.async.wait_group {};", const NEWEST, options(nostack)) };
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::wait_copies(NEWEST);
}
