//! The instructions. Each has its PTX for the GPU, and for the CPU a twin that follows the PTX manual.
//!
//! No other device code knows whether it is compiled for a GPU. Barriers and shuffles are LLVM intrinsics, because LLVM
//! knows that those are convergent, and does not know that of `asm!`.

// An `unsafe` block with no comment issues its function's instruction, or emulates it. An `unsafe fn` with no section
// on safety requires what the PTX manual requires for its instruction: above all, valid and aligned addresses.
#![allow(clippy::undocumented_unsafe_blocks, clippy::missing_safety_doc, missing_docs)]

/// Declares LLVM intrinsics for the GPU, with whichever ABI name this version of rustc accepts.
macro_rules! intrinsics {
    ($($declarations:tt)*) => {
        // SAFETY: LLVM refuses an intrinsic that is declared with other types than its own.
        #[cfg(all(target_os = "cuda", dx_unadjusted_abi))]
        #[allow(improper_ctypes)]
        unsafe extern "unadjusted" { $($declarations)* }

        // SAFETY: LLVM checks the types here too.
        #[cfg(all(target_os = "cuda", not(dx_unadjusted_abi)))]
        #[allow(improper_ctypes)]
        unsafe extern "llvm-intrinsic" { $($declarations)* }
    };
}

mod atomic;
pub mod builtins;
mod checking;
mod convert;
mod index;
mod inline;
mod kernel;
mod ldmatrix;
mod math;
mod mbarrier;
mod memory;
mod mma;
mod padding;
mod pairs;
mod reduction;
pub mod registers;
mod report;
mod roles;
mod stmatrix;
mod sync;
#[cfg(not(target_os = "cuda"))]
mod tensor_model;
mod tma;
mod wgmma;

pub use atomic::*;
pub use checking::*;
pub use convert::*;
pub use index::*;
pub use kernel::*;
pub use ldmatrix::*;
pub use math::*;
pub use mbarrier::*;
pub use memory::*;
pub use mma::*;
pub use padding::*;
pub use pairs::*;
pub use reduction::*;
pub use report::*;
pub use roles::*;
pub use stmatrix::*;
pub use sync::*;
pub use tma::*;
pub use wgmma::*;

#[cfg(target_os = "cuda")]
use core::arch::asm;
pub use dx_core::Feature;
#[cfg(not(target_os = "cuda"))]
use dx_emulator as emulator;

/// A count that is known at compile time.
pub trait Count {
    const COUNT: usize;
}

/// Tells the builder how many registers a product needs, as only the builder knows the kernel's launch bounds.
#[inline(always)]
pub fn require_registers<Registers: Count>() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!("// dx: registers {}", const Registers::COUNT, options(nomem, nostack));
    }
}

/// Returns `value`, but hides it from LLVM. A loop with this bound is not unrolled, and a constant that is added to it
/// stays the last term, which ptxas folds into the instruction as an immediate offset.
#[inline(always)]
pub fn opaque(value: u32) -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        let hidden;
        asm!("mov.u32 {}, {};", out(reg32) hidden, in(reg32) value, options(pure, nomem, nostack));
        hidden
    }
    #[cfg(not(target_os = "cuda"))]
    value
}

/// Returns zero, in a way that not even ptxas can fold.
#[inline(always)]
pub fn hidden_zero() -> u32 {
    if cfg!(target_os = "cuda") { shared_size() >> 24 } else { 0 }
}

/// Returns `value` as if it were computed at this point. LLVM then cannot hoist what depends on it out of a loop, where
/// it would occupy a register throughout.
#[inline(always)]
pub fn here<T: dx_core::Element>(value: T) -> T {
    #[cfg(target_os = "cuda")]
    {
        let mut words = crate::arch::registers::Vector::of(value);
        pin(&mut words.0[..size_of::<T>().div_ceil(4)], size_of::<T>() == 8);
        words.get(0)
    }
    #[cfg(not(target_os = "cuda"))]
    value
}

/// [`opaque`] for a global address.
#[inline(always)]
pub fn opaque_address(address: u64) -> u64 {
    #[cfg(target_os = "cuda")]
    unsafe {
        let hidden;
        asm!("mov.u64 {}, {};", out(reg64) hidden, in(reg64) address, options(pure, nomem, nostack));
        hidden
    }
    #[cfg(not(target_os = "cuda"))]
    address
}

/// Makes LLVM compute these registers before this point, and use them only after it. Set `as_pairs` for 64-bit values.
#[inline(always)]
pub fn pin(registers: &mut [u32], as_pairs: bool) {
    #[cfg(target_os = "cuda")]
    for index in 0..registers.len() >> u32::from(as_pairs) {
        if as_pairs {
            unsafe {
                let pair = registers.as_mut_ptr().cast::<u64>().add(index);
                let mut bits = pair.read_unaligned();
                asm!("// {}", inout(reg64) bits, options(nomem, nostack));
                pair.write_unaligned(bits);
            }
        } else {
            unsafe { asm!("// {}", inout(reg32) registers[index], options(nomem, nostack)) };
        }
    }
    #[cfg(not(target_os = "cuda"))]
    {
        let _ = as_pairs;
        emulator::use_registers(registers);
    }
}

/// Stops ptxas from unrolling the loop whose body starts with this.
#[inline(always)]
pub fn keep_rolled() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!(".pragma \"nounroll\";", options(nomem, nostack));
    }
}

/// Keeps ptxas from moving instructions across this point, with a branch that is never taken.
#[inline(always)]
pub fn end_basic_block() {
    #[cfg(target_os = "cuda")]
    unsafe {
        asm!(
            "{{ .reg .pred never; .reg .b32 size; mov.u32 size, %dynamic_smem_size;",
            "setp.gt.u32 never, size, 0xffffff; @never trap; }}",
            options(nomem, nostack)
        );
    }
}
