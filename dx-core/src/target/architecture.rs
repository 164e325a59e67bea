//! The table of GPU architectures: their limits, their features and their PTX versions.

use dx_layout::{Refusal, max, min, refusal};

/// The threads in a warp.
pub const WARP_SIZE: usize = 32;

/// A multiprocessor has four register files, and each warp takes its registers from one of them.
const REGISTER_FILES: usize = 4;
/// A thread's registers are allocated in multiples of this.
pub(crate) const REGISTER_STEP: usize = 8;
/// The most registers that a thread can have.
pub const MAX_REGISTERS: usize = 255;

/// A hardware feature that only some architectures have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// `cp.async` and mbarriers, which a pipeline needs.
    AsyncCopies,
    /// `redux.sync`, which reduces over a warp in one instruction.
    WarpReductions,
    /// Conversions to `bf16`, and to pairs of 16-bit floats.
    PackedConversions,
    /// Conversions to and from the 8-bit floats.
    Fp8Conversions,
    /// The Tensor Memory Accelerator (TMA), with its proxy fences, `elect.sync` and `stmatrix`.
    Tma,
    /// A TMA copy can name the block's own shared memory as its destination, instead of the cluster's.
    LocalTma,
    /// Clusters of blocks, which can reach one another's shared memory.
    Clusters,
    /// Programmatic dependent launch: a grid can start before the previous one has ended.
    DependentLaunch,
    /// Tensor cores keep one more bit of each sum than Ampere's do.
    WideSums,
    /// Hopper's asynchronous warpgroup product, `wgmma`. PTX that may use it runs on no other architecture.
    Wgmma,
    /// `setmaxnreg`, by which a producer gives registers to the consumers.
    RegisterTrading,
    /// Atomic additions of 16 bytes at once, and of `bf16`.
    VectorAtomics,
    /// The fused multiply-add of `bf16`.
    Bf16Arithmetic,
}

/// A set of features, as a bit mask, so that tests of it fold to constants in a GPU build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Features(u32);

impl Features {
    const NONE: Self = Self(0);

    const fn and(mut self, mut more: &[Feature]) -> Self {
        while let [first, rest @ ..] = more {
            self.0 |= 1 << *first as u32;
            more = rest;
        }
        self
    }

    /// Whether `feature` is in the set.
    #[inline(always)]
    pub const fn has(self, feature: Feature) -> bool {
        self.0 >> feature as u32 & 1 == 1
    }
}

const TURING: Features = Features::NONE;
const AMPERE: Features =
    TURING.and(&[Feature::AsyncCopies, Feature::WarpReductions, Feature::PackedConversions, Feature::Bf16Arithmetic]);
const ADA: Features = AMPERE.and(&[Feature::Fp8Conversions]);
const SINCE_HOPPER: Features =
    ADA.and(&[Feature::Tma, Feature::Clusters, Feature::DependentLaunch, Feature::VectorAtomics]);
const HOPPER: Features = SINCE_HOPPER.and(&[Feature::WideSums, Feature::Wgmma, Feature::RegisterTrading]);
// Blackwell multiplies with `mma.sync`. tcgen05 would need a feature here, a `Unit`, and rows in `Opcode::TABLE`.
const BLACKWELL: Features = SINCE_HOPPER.and(&[Feature::LocalTma]);

/// A compute capability that dx builds for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Architecture {
    /// Ten times the compute capability.
    pub sm: u32,
    /// The most shared memory that one block can have, in bytes.
    pub shared_bytes: usize,
    /// The shared memory of a multiprocessor, in bytes. The excess over `shared_bytes` is reserved per block.
    pub shared_bytes_per_sm: usize,
    /// A block's shared memory is allocated in multiples of this many bytes.
    pub shared_step: usize,
    /// The most warps that a multiprocessor runs at once.
    pub warps_per_sm: usize,
    /// The most blocks that a multiprocessor runs at once.
    pub blocks_per_sm: usize,
    /// The registers of a multiprocessor.
    pub registers_per_sm: usize,
    /// The major and minor version of the PTX that dx emits for it.
    pub ptx_version: [u32; 2],
    #[doc(hidden)]
    pub features: Features,
}

macro_rules! architectures {
    ($($sm:literal $shared:literal $per_sm:literal $step:literal $warps:literal $blocks:literal $ptx:tt $features:ident)*) => {
        impl Architecture {
            /// Every architecture, the oldest first.
            pub const ALL: &[Self] = &[$(Self {
                sm: $sm,
                shared_bytes: $shared << 10,
                shared_bytes_per_sm: $per_sm << 10,
                shared_step: $step,
                warps_per_sm: $warps,
                blocks_per_sm: $blocks,
                registers_per_sm: 64 << 10,
                ptx_version: $ptx,
                features: $features,
            }),*];

            /// The `sm` of every architecture, as a list for error messages.
            pub const NUMBERS: &str = architectures!(@list $($sm)*);
        }
    };
    (@list $last_but_one:literal $last:literal) => { concat!($last_but_one, " or ", $last) };
    (@list $first:literal $($rest:literal)*) => { concat!($first, ", ", architectures!(@list $($rest)*)) };
}

architectures! {
//  sm  KB: block, all  step  warps  blocks  PTX     features
    75       64    64   256   32     16      [8, 0]  TURING
    80      163   164   128   64     32      [8, 0]  AMPERE
    86       99   100   128   48     16      [8, 0]  AMPERE
    87      163   164   128   48     16      [8, 0]  AMPERE
    89       99   100   128   48     24      [8, 4]  ADA
    90      227   228   128   64     32      [8, 4]  HOPPER
    100     227   228   128   64     32      [8, 6]  BLACKWELL
    103     227   228   128   64     32      [8, 8]  BLACKWELL
    110     227   228   128   48     24      [9, 0]  BLACKWELL
    120      99   100   128   48     24      [8, 7]  BLACKWELL
    121      99   100   128   48     24      [8, 8]  BLACKWELL
}

impl Architecture {
    /// Returns the architecture whose compute capability is `sm / 10`.
    ///
    /// # Errors
    /// If `sm` is not in [`Self::ALL`].
    pub const fn of(sm: u32) -> Result<Self, Refusal> {
        let mut index = 0;
        while index < Self::ALL.len() {
            if Self::ALL[index].sm == sm {
                return Ok(Self::ALL[index]);
            }
            index += 1;
        }
        Err(refusal!(Invalid, "Sm<{}> is not known: use {}", sm as usize, text(Self::NUMBERS)))
    }

    /// Whether kernels for this architecture can use `feature`.
    pub const fn has(&self, feature: Feature) -> bool {
        self.features.has(feature)
    }

    /// Whether its PTX target ends in `a`, as `sm_90a` does.
    #[doc(hidden)]
    pub const fn is_specific(&self) -> bool {
        self.has(Feature::Wgmma)
    }

    /// Whether a kernel built for this architecture runs on a GPU of `sm`. Kernels run on their own architecture and on
    /// newer ones, except that those for sm_90 run only on sm_90.
    pub const fn runs_on(&self, sm: u32) -> bool {
        self.sm == sm || (self.sm < sm && !self.is_specific())
    }

    /// The most bytes of a kernel's parameters: the limit of its PTX version, which from 8.1 on is 32,764, less room
    /// for eight tensor maps that start on a multiple of 64 bytes.
    #[doc(hidden)]
    pub const fn parameter_bytes(&self) -> usize {
        if matches!(self.ptx_version, [8, 0]) { 4 << 10 } else { 31_680 }
    }

    /// Parses the `sm` from a name such as `90`, `sm_90a`, `compute_90` or `9.0`.
    #[doc(hidden)]
    pub fn number_in(name: &str) -> Option<u32> {
        let starts_with =
            |prefix: &&str| name.trim().get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
        let prefix = ["sm", "compute"].into_iter().find(starts_with).unwrap_or_default();
        let number = name.trim()[prefix.len()..].trim_start_matches('_').trim_end_matches(['a', 'A']);
        match number.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => {
                Some(10 * u32::from(major.parse::<u8>().ok()?) + minor.parse::<u32>().ok()?)
            }
            _ => number.parse().ok(),
        }
    }

    /// Returns the most registers that a thread can have if a multiprocessor is to hold `threads` threads.
    pub const fn registers_per_thread(&self, threads: usize) -> usize {
        let warps_per_file = max(threads, 1).div_ceil(WARP_SIZE).div_ceil(REGISTER_FILES);
        min(MAX_REGISTERS, self.registers_per_lane() / warps_per_file / REGISTER_STEP * REGISTER_STEP)
    }

    /// How many warps a multiprocessor has the registers for, if each thread needs `registers`.
    #[doc(hidden)]
    pub const fn warps_with(&self, registers: usize) -> usize {
        REGISTER_FILES * (self.registers_per_lane() / registers.next_multiple_of(REGISTER_STEP))
    }

    const fn registers_per_lane(&self) -> usize {
        self.registers_per_sm / REGISTER_FILES / WARP_SIZE
    }

    /// Returns the most bytes of shared memory that a block can have if a multiprocessor is to hold `blocks` blocks.
    pub const fn shared_bytes_of_each(&self, blocks: usize) -> usize {
        let reserved = self.shared_bytes_per_sm - self.shared_bytes;
        (self.shared_bytes_per_sm / max(blocks, 1) / self.shared_step * self.shared_step).saturating_sub(reserved)
    }
}
