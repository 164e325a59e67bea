//! Relaxed atomic operations on 4 and 8 bytes. Their scope is the device, or the block for shared memory.

use super::Address;
#[cfg(target_os = "cuda")]
use super::asm;
use dx_core::Scalar;

#[derive(Clone, Copy, Debug)]
pub enum AtomicOp {
    Load,
    /// The returned value has no meaning.
    Store,
    Swap,
    /// Compare-and-swap: swaps only if the old value has these bits.
    SwapIf(u64),
    Add,
    Min,
    Max,
}

/// Applies `op` with `operand` to a `scalar`, and returns the old bits. Floats have no `Min` and `Max`.
#[inline(always)]
pub unsafe fn atomic(address: Address, scalar: Scalar, op: AtomicOp, operand: u64) -> u64 {
    use {AtomicOp::*, Scalar::*};
    #[cfg(target_os = "cuda")]
    unsafe {
        macro_rules! issue {
            ($class:ident $word:ty, $op:literal, $form:literal $(, $value:expr)*) => {{
                let old: $word;
                match address {
                    Address::Shared(at) => asm!(
                        concat!($op, ".relaxed.cta.shared.", $form, ";"),
                        out($class) old, in(reg32) at, $(in($class) $value as $word,)* options(nostack)
                    ),
                    Address::Global(at) => asm!(
                        concat!($op, ".relaxed.gpu.global.", $form, ";"),
                        out($class) old, in(reg64) at, $(in($class) $value as $word,)* options(nostack)
                    ),
                }
                old as u64
            }};
        }
        macro_rules! store {
            ($class:ident $word:ty, $type:literal) => {{
                match address {
                    Address::Shared(at) => asm!(
                        concat!("st.relaxed.cta.shared.", $type, " [{}], {};"),
                        in(reg32) at, in($class) operand as $word, options(nostack)
                    ),
                    Address::Global(at) => asm!(
                        concat!("st.relaxed.gpu.global.", $type, " [{}], {};"),
                        in(reg64) at, in($class) operand as $word, options(nostack)
                    ),
                }
                0
            }};
        }
        match (op, scalar) {
            (Load, U32 | I32 | F32) => issue!(reg32 u32, "ld", "b32 {}, [{}]"),
            (Load, _) => issue!(reg64 u64, "ld", "b64 {}, [{}]"),
            (Store, U32 | I32 | F32) => store!(reg32 u32, "b32"),
            (Store, _) => store!(reg64 u64, "b64"),
            (Swap, U32 | I32 | F32) => issue!(reg32 u32, "atom", "exch.b32 {}, [{}], {}", operand),
            (Swap, _) => issue!(reg64 u64, "atom", "exch.b64 {}, [{}], {}", operand),
            (SwapIf(seen), U32 | I32 | F32) => issue!(reg32 u32, "atom", "cas.b32 {}, [{}], {}, {}", seen, operand),
            (SwapIf(seen), _) => issue!(reg64 u64, "atom", "cas.b64 {}, [{}], {}, {}", seen, operand),
            (Add, F32) => issue!(reg32 u32, "atom", "add.f32 {}, [{}], {}", operand),
            (Add, F64) => issue!(reg64 u64, "atom", "add.f64 {}, [{}], {}", operand),
            (Add, U32 | I32) => issue!(reg32 u32, "atom", "add.u32 {}, [{}], {}", operand),
            (Add, _) => issue!(reg64 u64, "atom", "add.u64 {}, [{}], {}", operand),
            (Min, U32) => issue!(reg32 u32, "atom", "min.u32 {}, [{}], {}", operand),
            (Min, I32) => issue!(reg32 u32, "atom", "min.s32 {}, [{}], {}", operand),
            (Min, U64) => issue!(reg64 u64, "atom", "min.u64 {}, [{}], {}", operand),
            (Min, _) => issue!(reg64 u64, "atom", "min.s64 {}, [{}], {}", operand),
            (Max, U32) => issue!(reg32 u32, "atom", "max.u32 {}, [{}], {}", operand),
            (Max, I32) => issue!(reg32 u32, "atom", "max.s32 {}, [{}], {}", operand),
            (Max, U64) => issue!(reg64 u64, "atom", "max.u64 {}, [{}], {}", operand),
            (Max, _) => issue!(reg64 u64, "atom", "max.s64 {}, [{}], {}", operand),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    {
        let value = |bits: u64| match scalar {
            I32 => i128::from(bits as i32),
            I64 => i128::from(bits as i64),
            _ => i128::from(bits),
        };
        // In global memory, an atomic f32 addition flushes subnormal inputs and results to zero.
        let flush =
            |x: f32| if x.is_subnormal() && matches!(address, Address::Global(_)) { 0f32.copysign(x) } else { x };
        let float = |bits: u64| flush(f32::from_bits(bits as u32));
        super::emulator::atomic(address, scalar.size(), matches!(op, Store), &|old| match (op, scalar) {
            (Load, _) => None,
            (Swap | Store, _) => Some(operand),
            (SwapIf(seen), _) => (old == seen).then_some(operand),
            (Add, F32) => Some(flush(float(old) + float(operand)).to_bits().into()),
            (Add, F64) => Some((f64::from_bits(old) + f64::from_bits(operand)).to_bits()),
            (Add, _) => Some(old.wrapping_add(operand)),
            (Min, _) => Some(core::cmp::min_by_key(old, operand, |&bits| value(bits))),
            (Max, _) => Some(core::cmp::max_by_key(old, operand, |&bits| value(bits))),
        })
    }
}

/// Reads a flag in global memory with acquire ordering. Unlike a fence, this does not wait for earlier stores.
#[inline(always)]
pub unsafe fn acquire_flag(address: u64) -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        let value;
        asm!("ld.acquire.gpu.global.u32 {}, [{}];", out(reg32) value, in(reg64) address, options(nostack));
        value
    }
    #[cfg(not(target_os = "cuda"))]
    {
        let value = unsafe { atomic(Address::Global(address), Scalar::U32, AtomicOp::Load, 0) } as u32;
        if value != 0 {
            super::fence_device();
        }
        value
    }
}
