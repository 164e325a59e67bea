//! Special registers.

#[cfg(target_os = "cuda")]
use super::asm;
#[cfg(not(target_os = "cuda"))]
use super::emulator;

macro_rules! triples {
    ($($name:ident: $register:literal, $twin:expr;)*) => {$(
        #[inline(always)]
        pub fn $name() -> [u32; 3] {
            intrinsics! {
                #[link_name = concat!("llvm.nvvm.read.ptx.sreg.", $register, ".x")]
                fn x() -> u32;
                #[link_name = concat!("llvm.nvvm.read.ptx.sreg.", $register, ".y")]
                fn y() -> u32;
                #[link_name = concat!("llvm.nvvm.read.ptx.sreg.", $register, ".z")]
                fn z() -> u32;
            }
            #[cfg(target_os = "cuda")]
            unsafe {
                [x(), y(), z()]
            }
            #[cfg(not(target_os = "cuda"))]
            $twin.map(|value| value as u32)
        }
    )*};
}

triples! {
    thread_index: "tid", emulator::thread_index();
    block_index: "ctaid", emulator::block_index();
    launched_block_dim: "ntid", emulator::launch_shape(|launch| launch.block);
    grid_dim: "nctaid", emulator::launch_shape(|launch| launch.grid);
}

#[inline(always)]
pub fn thread_rank() -> u32 {
    let ([x, y, z], [width, height, _]) = (thread_index(), launched_block_dim());
    x + width * (y + height * z)
}

/// The warp's index. It passes through a shuffle, which tells ptxas that it can live in a uniform register.
///
/// Products call this in their loops, so LLVM must be free to merge and move it, even into a branch that only some
/// lanes take. That is why the shuffle involves only the active lanes, which all have the same value.
#[inline(always)]
pub fn uniform_warp_index() -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        let own = thread_rank() / 32;
        let index;
        asm!(
            "{{ .reg .b32 active, last; activemask.b32 active; bfind.u32 last, active; shfl.sync.idx.b32 {}, {}, last, 31, active; }}",
            out(reg32) index, in(reg32) own, options(pure, nomem, nostack)
        );
        index
    }
    #[cfg(not(target_os = "cuda"))]
    {
        thread_rank() / 32
    }
}

/// The address at which shared memory starts, a multiple of 1024.
#[inline(always)]
pub fn shared_base() -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        let address;
        asm!("mov.u32 {}, dx_shared;", out(reg32) address, options(pure, nomem, nostack));
        address
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::SHARED_BASE
}

/// The bytes of shared memory that the launch gave.
#[inline(always)]
pub fn shared_size() -> u32 {
    #[cfg(target_os = "cuda")]
    unsafe {
        let bytes;
        asm!("mov.u32 {}, %dynamic_smem_size;", out(reg32) bytes, options(pure, nomem, nostack));
        bytes
    }
    #[cfg(not(target_os = "cuda"))]
    emulator::launch_shape(|launch| launch.shared_bytes as u32)
}
