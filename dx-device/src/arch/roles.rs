//! Instructions for warp specialisation (`elect`, `setmaxnreg`, `exit`) and for programmatic dependent launch.

#[cfg(not(target_os = "cuda"))]
use super::emulator::{self, Group};
#[cfg(target_os = "cuda")]
use super::{Feature, asm, has};

/// True in exactly one lane, the same each time. ptxas knows that, so the guarded code can use uniform registers.
#[inline(always)]
pub fn elect() -> bool {
    #[cfg(target_os = "cuda")]
    if has(Feature::Tma) {
        let elected: u32;
        unsafe {
            asm!("{{ .reg .pred one; elect.sync _|one, -1; selp.u32 {}, 1, 0, one; }}", out(reg32) elected, options(nostack))
        };
        return elected != 0;
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::collective(Group::Warp, "elect", &mut (), |_| {});
    super::thread_rank().is_multiple_of(32)
}

/// Sets the number of registers for each thread of the warpgroup. `MORE` says whether the number goes up.
///
/// # Safety
/// The block must have enough registers to give, and the code that follows must fit in the new number.
#[inline(always)]
pub unsafe fn set_registers<Registers: super::Count, const MORE: bool>() {
    #[cfg(target_os = "cuda")]
    unsafe {
        match MORE {
            true => asm!("setmaxnreg.inc.sync.aligned.u32 {};", const Registers::COUNT, options(nostack)),
            false => asm!("setmaxnreg.dec.sync.aligned.u32 {};", const Registers::COUNT, options(nostack)),
        }
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::collective(Group::Warpgroup, "setmaxnreg", &mut (), |_| {});
}

/// Programmatic dependent launch: lets the next grid start as room comes free. The CPU runs one grid at a time.
#[inline(always)]
pub fn let_next_grid_start() {
    #[cfg(target_os = "cuda")]
    if has(Feature::DependentLaunch) {
        unsafe { asm!("griddepcontrol.launch_dependents;", options(nostack)) };
    }
}

/// Programmatic dependent launch: waits until the previous grid has ended.
#[inline(always)]
pub fn wait_for_last_grid() {
    #[cfg(target_os = "cuda")]
    if has(Feature::DependentLaunch) {
        unsafe { asm!("griddepcontrol.wait;", options(nostack)) };
    }
}

/// Ends the thread. The loop avoids an `unreachable`, as LLVM does not inline a call that leads to one. For the same
/// reason, the callers are `inline(always)`.
///
/// # Safety
/// No copy that the thread started may still use shared memory once the block ends.
#[inline(always)]
pub unsafe fn exit() -> ! {
    #[cfg(target_os = "cuda")]
    loop {
        unsafe { asm!("exit;", options(nostack)) };
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::exit()
}
