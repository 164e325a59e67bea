//! The indices of threads and blocks, and their barriers and fences.

use crate::arch;

macro_rules! indices {
    ($source:ident: $($(#[$doc:meta])* $name:ident = $axis:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() -> usize {
            crate::arch::$source()[$axis] as usize
        }
    )*};
}

/// The running thread.
pub mod thread {
    indices! { thread_index:
        /// CUDA's `threadIdx.x`.
        idx_x = 0;
        /// CUDA's `threadIdx.y`.
        idx_y = 1;
        /// CUDA's `threadIdx.z`.
        idx_z = 2;
    }

    /// The thread's number in its block, with x running fastest.
    #[inline(always)]
    pub fn rank() -> usize {
        crate::arch::thread_rank() as usize
    }

    /// The number of threads in the block. Once a block has split into a producer and consumers, only consumers count.
    #[inline(always)]
    pub fn count() -> usize {
        crate::arch::thread_count() as usize
    }
}

/// The running block.
pub mod block {
    indices! { block_index:
        /// CUDA's `blockIdx.x`.
        idx_x = 0;
        /// CUDA's `blockIdx.y`.
        idx_y = 1;
        /// CUDA's `blockIdx.z`.
        idx_z = 2;
    }
    indices! { block_dim:
        /// CUDA's `blockDim.x`.
        dim_x = 0;
        /// CUDA's `blockDim.y`.
        dim_y = 1;
        /// CUDA's `blockDim.z`.
        dim_z = 2;
    }
}

/// The running grid.
pub mod grid {
    indices! { grid_dim:
        /// CUDA's `gridDim.x`.
        dim_x = 0;
        /// CUDA's `gridDim.y`.
        dim_y = 1;
        /// CUDA's `gridDim.z`.
        dim_z = 2;
    }
}

/// Waits for all threads of the block, and makes their writes visible to one another, like CUDA's `__syncthreads`.
///
/// All threads must reach the same call, or the CPU executor reports a `Divergence`. It does not wait for asynchronous
/// copies: use [`copy_wait`](crate::copy_wait) for those. [`Shared`](crate::Shared) has an example.
#[track_caller]
#[inline(always)]
pub fn sync_threads() {
    let _site = arch::enter();
    arch::sync_block();
}

/// A memory fence, like CUDA's `__threadfence_block`. The other threads of the block see this thread's earlier accesses
/// before its later ones.
#[track_caller]
#[inline(always)]
pub fn fence_block() {
    let _site = arch::enter();
    arch::fence_block();
}

/// A memory fence, like CUDA's `__threadfence`. All threads of the device see this thread's earlier accesses before its
/// later ones.
///
/// To hand data to another block, write it, call this fence, and set an atomic flag. The other block waits for the
/// flag, calls this fence, and then reads the data.
#[track_caller]
#[inline(always)]
pub fn fence_device() {
    let _site = arch::enter();
    arch::fence_device();
}

/// Prints a line from each thread that runs it.
///
/// On a GPU the lines appear when the launch ends, and each is cut off after 255 bytes. A launch prints at most 131,072
/// lines, followed by one that says that the rest are lost.
#[macro_export]
macro_rules! println {
    () => { $crate::println!("") };
    ($($arguments:tt)*) => { $crate::arch::print_line(::core::format_args!($($arguments)*)) };
}
