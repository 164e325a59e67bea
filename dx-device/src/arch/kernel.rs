//! What a kernel's entry tells the code that it calls: the architecture, the block's size, and when the block *forks*
//! into consumers and a producer.
//!
//! On the GPU, the builder declares a register for each of these constants. The entry also states their values as
//! assumptions, so LLVM folds them in all inlined code. Only a function that is not inlined reads the registers.

#[cfg(target_os = "cuda")]
use super::asm;
#[cfg(not(target_os = "cuda"))]
use super::emulator;
use super::index::{launched_block_dim, thread_index};
use dx_core::{Dim3, Feature, Fork};

// The user's crate of kernels defines these, so that dx-device is compiled only once for all architectures.
// SAFETY: `kernel_crate!` gives them these signatures.
#[cfg(target_os = "cuda")]
unsafe extern "Rust" {
    safe fn dx_target_sm() -> u32;
    safe fn dx_target_features() -> dx_core::Features;
}

/// Defines what a crate of kernels needs once: its architecture, its global variables, and a panic handler. As all of
/// those are then in the crate itself, most kernels need no link step.
#[doc(hidden)]
#[macro_export]
macro_rules! kernel_crate {
    ($sm:expr) => {
        #[unsafe(no_mangle)]
        fn dx_target_sm() -> u32 {
            $sm
        }

        #[unsafe(no_mangle)]
        fn dx_target_features() -> $crate::arch::Features {
            const { $crate::arch::features_of($sm) }
        }

        ::core::arch::global_asm!(
            ".extern .shared .align 1024 .b8 dx_shared[];",
            // The host stores the address of the `PanicRecord` here when it loads the module.
            ".visible .global .align 8 .u64 dx_panic_record;",
            ".global .align 4 .u32 dx_panic_state;",
            // The number of lines that this launch has printed, and the number that the driver's buffer holds. The
            // second is zero if the host sets no limit.
            ".visible .global .align 8 .u64 dx_printed_lines[2];",
        );

        #[cold]
        #[inline(never)]
        #[unsafe(no_mangle)]
        fn dx_report(
            at: Option<&::core::panic::Location>,
            message: &str,
            has_values: bool,
            a: u64,
            b: u64,
            c: u64,
            d: u64,
        ) -> ! {
            $crate::arch::write_report(at, message, has_values, a, b, c, d)
        }

        // Inlined, so that a panic builds no `PanicInfo` on the stack. Omitted if the crate already has a handler.
        #[cfg(not(dx_has_panic_handler))]
        #[panic_handler]
        #[inline(always)]
        fn panic(info: &::core::panic::PanicInfo) -> ! {
            $crate::arch::report_panic(info)
        }
    };
}

pub use dx_core::Features;

pub const fn features_of(sm: u32) -> Features {
    dx_layout::require!(dx_core::Architecture::of(sm)).features
}

/// Whether the architecture that the kernel is built for has `feature`.
#[inline(always)]
pub fn has(feature: Feature) -> bool {
    #[cfg(target_os = "cuda")]
    {
        dx_target_features().has(feature)
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::launch_shape(|launch| launch.features.has(feature))
}

/// Rejects a description for `Sm<sm>`, which has these `features`, if the kernel's architecture cannot run it.
#[inline(always)]
pub fn require_sm(sm: u32, features: Features) {
    #[cfg(target_os = "cuda")]
    let target = dx_target_sm();
    #[cfg(not(target_os = "cuda"))]
    let target = emulator::launch_shape(|launch| launch.sm);
    if target < sm || (features.has(Feature::Wgmma) && !has(Feature::Wgmma)) {
        // The builder finds this comment, and fails the build.
        #[cfg(target_os = "cuda")]
        unsafe {
            asm!("// dx: the description is for another architecture");
        }
        #[cfg(not(target_os = "cuda"))]
        emulator::refuse(&std::format!("uses Sm<{sm}> in a kernel for sm = {target}: give both one value"));
    }
}

#[cfg(target_os = "cuda")]
macro_rules! constant {
    ($register:literal) => {{
        let value: u32;
        unsafe { asm!(concat!("mov.u32 {}, ", $register, ";"), out(reg32) value, options(pure, nomem, nostack)) };
        value
    }};
}

/// Whether `when` is the point at which this kernel's block forks.
#[inline(always)]
pub fn forks(when: Fork) -> bool {
    #[cfg(target_os = "cuda")]
    {
        constant!("dx_fork") == when as u32
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::launch_shape(|launch| launch.fork == when)
}

/// The value of the kernel's option `blocks_per_sm`.
#[inline(always)]
pub fn blocks_per_sm() -> u32 {
    #[cfg(target_os = "cuda")]
    {
        constant!("dx_blocks_per_sm")
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::launch_shape(|launch| launch.blocks_per_sm as u32)
}

/// Lets LLVM fold everything that depends on the kernel's launch bounds. The arguments must be the true bounds.
#[inline(always)]
pub unsafe fn assume_bounds(block: Dim3, fork: Fork, blocks: usize) {
    let ([x, y, z], [width, height, depth]) = (thread_index(), launched_block_dim());
    // Not a loop, as LLVM deletes a loop that contains only assumptions.
    let assume = |index: u32, size: u32, known: usize| unsafe {
        core::hint::assert_unchecked(size == known as u32);
        core::hint::assert_unchecked(index < known as u32);
    };
    assume(x, width, block.x);
    assume(y, height, block.y);
    assume(z, depth, block.z);
    unsafe {
        core::hint::assert_unchecked(forks(fork));
        core::hint::assert_unchecked(blocks_per_sm() == blocks as u32);
    }
}

/// The number of threads in the block, not counting producer threads even before the fork. It is a constant.
#[inline(always)]
pub fn least_threads() -> u32 {
    let [x, y, z] = launched_block_dim();
    x * y * z - if forks(Fork::Never) { 0 } else { dx_core::PRODUCER_THREADS as u32 }
}

/// The block's dimensions as the kernel's code sees them. After a fork, they cover only the consumers.
#[inline(always)]
pub fn block_dim() -> [u32; 3] {
    let [x, y, z] = launched_block_dim();
    #[cfg(target_os = "cuda")]
    let x = if forks(Fork::Never) {
        x
    } else if forks(Fork::AtEntry) {
        least_threads()
    } else {
        // LLVM treats this register as a variable. ptxas sees one constant before the fork, and another after it.
        let width;
        unsafe { asm!("mov.u32 {}, dx_width;", out(reg32) width, options(nomem, nostack)) };
        width
    };
    #[cfg(not(target_os = "cuda"))]
    let x = emulator::consumers().map_or(x, |count| count as u32);
    [x, y, z]
}

#[inline(always)]
pub fn thread_count() -> u32 {
    let [x, y, z] = block_dim();
    x * y * z
}

/// Whether the block has at least `count` threads. The first test is a constant, and usually decides.
#[inline(always)]
pub fn has_threads(count: u32) -> bool {
    count <= least_threads() || count <= thread_count()
}

/// Shrinks the block, as the kernel's code sees it, to its first [`least_threads`]. Every thread calls this once.
#[inline(always)]
pub fn fork() {
    #[cfg(target_os = "cuda")]
    if forks(Fork::AtRun) {
        unsafe { asm!("mov.u32 dx_width, {};", in(reg32) least_threads(), options(nomem, nostack)) };
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::fork(least_threads() as usize);
}
