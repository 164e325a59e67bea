//! Decides whether dx takes a blocking call, or forwards it to the next BLAS in the process.

use crate::complain::complain;
use crate::library::{self, Library};
use crate::next::{Function, Integers};
use crate::report;
use crate::settings::Settings;
use crate::symbol::Symbol;
use crate::xerbla;
use anyhow::{Error, Result, ensure};
use dx::ElementType;
use dx_blas::tiled::Context;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

/// The tile size shrinks with the free memory. With smaller tiles than this, a GPU is slower than the CPU.
const LEAST_TILE: usize = 512;
/// A GPU that could not be opened is tried again after this long.
const PAUSE: Duration = Duration::from_secs(10);

/// The time before which dx does not try the GPU again, in seconds since the Unix epoch.
static PAUSED_UNTIL: AtomicU64 = AtomicU64::new(0);

/// How far a call has got, which decides whether it can still be forwarded if it fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Opening,
    /// None of the call's inputs has been overwritten yet.
    Whole,
    Overwriting,
}

/// The arguments of a routine that dx has.
pub trait Call {
    /// See [`intensity`]. The arguments have not been checked yet.
    fn intensity(&self) -> f64;

    /// The index in `names` of the first parameter that has a bad value.
    fn first_invalid(&self, names: &[&str]) -> Option<usize>;

    /// Writes LAPACK's `info` argument, if the routine has one.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn set_info(&self, _info: c_int) {}

    /// # Safety
    /// The arrays must be as large as the arguments say, and nothing else may write what the routine uses.
    unsafe fn run(&self, library: &mut Library, stage: &mut Stage) -> Result<()>;
}

/// The arithmetic intensity: real operations per byte transferred. Single precision counts as double: it has half the
/// bytes, but the CPU is twice as fast at it. `shortcut` relies on no call's intensity exceeding its largest size.
pub fn intensity(element: ElementType, multiply_adds: f64, elements: f64) -> f64 {
    let parts = if element.complex { 2.0 } else { 1.0 };
    2.0 * parts * parts * multiply_adds / (8.0 * parts * elements).max(1.0)
}

impl Symbol {
    /// Runs the call and returns `None`, or returns the function that it must be forwarded to.
    ///
    /// # Safety
    /// As for [`Call::run`].
    pub unsafe fn dispatch(&self, parameters: &[&str], call: &impl Call) -> Option<Function> {
        let settings = Settings::get();
        let next = self.next(if settings.has_report { 0 } else { settings.threshold as u32 });
        let is_done = match (next.integers, next.function) {
            (Integers::Mixed, _) => {
                self.give_up("the process has a BLAS with 32-bit integers and one with 64-bit ones")
            }
            (Integers::Wide, None) => self.give_up("the process's BLAS has 64-bit integers, and dx takes 32-bit ones"),
            (Integers::Wide, Some(_)) => {
                report::note("the process's BLAS has 64-bit integers, and dx takes 32-bit ones");
                false
            }
            (_, Some(_)) if call.intensity() < settings.threshold || !may_take(settings) => false,
            // SAFETY: the caller guarantees that the arrays are as large as the arguments say.
            (_, function) => unsafe { self.take(parameters, call, function.is_some()) },
        };
        if !is_done && settings.has_report {
            self.tally.forwarded.fetch_add(1, Relaxed);
        }
        next.function.filter(|_| !is_done)
    }

    /// Tries to run the call. Returns false if it must be forwarded, which happens only with `can_forward`.
    ///
    /// # Safety
    /// As for [`Call::run`].
    unsafe fn take(&self, parameters: &[&str], call: &impl Call, can_forward: bool) -> bool {
        let settings = Settings::get();
        if let Some(index) = call.first_invalid(parameters) {
            // Let the next BLAS judge: it may accept more flags, and can see the `xerbla_` of an `RTLD_LOCAL` module.
            if can_forward && settings.threshold > 0.0 {
                return false;
            }
            let position = index as c_int + 1;
            // SAFETY: the caller guarantees that `info` is writable.
            unsafe { call.set_info(-position) };
            let is_handled = xerbla::call_handler(self.names[0], position);
            if !is_handled && !can_forward {
                xerbla::print(self.names[0], position);
            }
            return is_handled || !can_forward;
        }
        let mut stage = Stage::Opening;
        let accept = |context: &Context| if can_forward { require_speed(context) } else { warn_of_executor(context) };
        let outcome = library::with_accepted(accept, |library| {
            stage = Stage::Whole;
            // SAFETY: the caller guarantees that the arrays are large enough, and that nothing else writes them.
            library.counted(&self.tally, |library| unsafe { call.run(library, &mut stage) })
        });
        match outcome {
            Ok(()) => return true,
            Err(error) if !can_forward || stage == Stage::Overwriting => self.give_up(&format!("{error:#}")),
            Err(error) => self.note_failure(&error, stage),
        }
        false
    }

    fn note_failure(&self, error: &Error, stage: Stage) {
        static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);
        report::note(&format!("{error:#}"));
        if error.is::<NoGpu>() {
            return PAUSED_UNTIL.store(u64::MAX, Relaxed);
        }
        if stage == Stage::Opening {
            PAUSED_UNTIL.store(now() + PAUSE.as_secs(), Relaxed);
        }
        if !HAS_COMPLAINED.swap(true, Relaxed) {
            complain(&format!("{} goes to the next BLAS: {error:#}", self.names[0].to_string_lossy()));
        }
    }

    /// Ends the process, as these routines cannot return an error, and their caller would go on with wrong numbers.
    fn give_up(&self, cause: &str) -> ! {
        complain(&format!("{} failed: {cause}", self.names[0].to_string_lossy()));
        std::process::exit(1)
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

fn may_take(settings: &Settings) -> bool {
    // Each worker of a forked pool would start CUDA, and a child cannot use CUDA once its parent has started it.
    if library::is_forked() && (settings.threshold > 0.0 || library::is_left_to_parent()) {
        report::note("this process was forked");
        return false;
    }
    PAUSED_UNTIL.load(Relaxed) <= now()
}

#[derive(Debug, thiserror::Error)]
#[error("there is no GPU")]
struct NoGpu;

fn is_unwanted_executor(context: &Context) -> bool {
    !context.devices()[0].is_gpu() && !Settings::get().wants_executor
}

fn require_speed(context: &Context) -> Result<()> {
    ensure!(!is_unwanted_executor(context), NoGpu);
    let has_room = context.tile_size() >= LEAST_TILE || Settings::get().sets_memory;
    ensure!(has_room, "the GPU has room for only {} bytes", context.cache_limit());
    Ok(())
}

fn warn_of_executor(context: &Context) -> Result<()> {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if is_unwanted_executor(context) && !HAS_WARNED.swap(true, Relaxed) {
        complain("no GPU can be used and no other library has this routine, so it runs on the slow CPU executor");
    }
    Ok(())
}
