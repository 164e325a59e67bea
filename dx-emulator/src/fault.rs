//! What stops a grid.

use crate::run::thread::Site;
use std::fmt::{self, Write};

/// The class of a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// The kernel panicked.
    Panic,
    /// An access lies outside shared memory, or outside every argument.
    OutOfBounds,
    /// An address is not a multiple of the access's size.
    Misaligned,
    /// Two threads access one element, at least one of them writes it, and nothing orders the accesses.
    Race,
    /// Memory or registers that an asynchronous copy or a wgmma uses are accessed before the wait for it.
    MissingWait,
    /// No proxy fence separates a thread's access to shared memory from a later one by wgmma or TMA.
    MissingFence,
    /// A thread reads shared memory that nothing has written.
    Uninitialized,
    /// Only some threads reached a barrier or a collective.
    Divergence,
    /// Every thread waits, and none can go on.
    Deadlock,
    /// An instruction got operands that the hardware does not accept.
    IllegalInstruction,
    /// A thread needs more stack than it has.
    StackOverflow,
    /// A GPU stopped the kernel, and reported only an error code.
    Trap,
    /// Padding from beyond the edge of a matrix reaches a result.
    Padding,
}

/// Why a kernel stopped, and where.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fault {
    /// The class of the cause.
    pub kind: FaultKind,
    /// The kernel's name.
    pub kernel: String,
    /// The block's index, if it is known.
    pub block: Option<[usize; 3]>,
    /// The cause, with threads and source lines.
    pub message: String,
}

impl Fault {
    #[doc(hidden)]
    pub fn new(kind: FaultKind, kernel: &str, block: Option<[usize; 3]>, message: String) -> Self {
        Self { kind, kernel: kernel.into(), block, message }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.block {
            Some([x, y, z]) => write!(f, "kernel `{}`, block ({x}, {y}, {z}): {}", self.kernel, self.message),
            None => write!(f, "kernel `{}`: {}", self.kernel, self.message),
        }
    }
}

impl std::error::Error for Fault {}

pub(crate) fn line(site: Option<Site>) -> String {
    site.map_or_else(|| "an unknown line".into(), |site| format!("{}:{}", site.file(), site.line()))
}

/// Formats ascending thread ranks, as in `threads 0-15, 32`.
pub(crate) fn name_threads(ranks: &[usize]) -> String {
    const MAX_RUNS: usize = 6;
    let mut text = String::from(if ranks.len() == 1 { "thread " } else { "threads " });
    for (index, run) in ranks.chunk_by(|left, right| left + 1 == *right).enumerate() {
        let separator = if index == 0 { "" } else { ", " };
        let _ = match run {
            _ if index == MAX_RUNS => return text + &format!(", ... ({} in all)", ranks.len()),
            [first, .., last] => write!(text, "{separator}{first}-{last}"),
            _ => write!(text, "{separator}{}", run[0]),
        };
    }
    text
}
