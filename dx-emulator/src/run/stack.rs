//! Turns a kernel thread's stack overflow into a fault of its kernel, so that it does not end the process.

use corosensei::trap::{CoroutineTrapHandler, TrapHandlerRegs};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

/// Unoptimised code copies its arrays, so this is several times what a GPU allows. It stays below the size of a huge
/// page, which the system would back with physical memory all at once.
pub const STACK_BYTES: usize = 2000 << 10;

thread_local! {
    static RUNNING: Cell<Option<CoroutineTrapHandler<Ending>>> = const { Cell::new(None) };
}

/// The process's previous SIGSEGV handler, usually Rust's own. It gets every fault that is not a kernel's overflow.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// How a thread's coroutine ends.
#[derive(Clone, Copy)]
pub enum Ending {
    Returned,
    Overflowed,
}

/// Runs `resume`, which enters the coroutine that `handler` belongs to.
#[inline]
pub fn guarded<R>(handler: CoroutineTrapHandler<Ending>, resume: impl FnOnce() -> R) -> R {
    RUNNING.set(Some(handler));
    let result = resume();
    RUNNING.set(None);
    result
}

/// Overflows the stack now if little is left. An overflow within the executor's own code might abandon a lock.
#[inline]
pub fn ensure_room() {
    const ROOM: usize = 64 << 10;

    #[cold]
    #[inline(never)]
    fn overflow() {
        std::hint::black_box(&mut [0u8; 2 * ROOM]);
    }

    let here = std::mem::MaybeUninit::<u8>::uninit();
    if RUNNING.get().is_some_and(|handler| !handler.stack_ptr_in_bounds(here.as_ptr().addr() - ROOM)) {
        overflow();
    }
}

/// The calling thread's alternate signal stack, on which the handler runs. Rust installs one only in a program whose
/// `main` is Rust's, and so not under Python.
pub struct SignalStack {
    _memory: Vec<u8>,
    previous: libc::stack_t,
}

impl SignalStack {
    pub fn install() -> Self {
        let mut memory = Vec::<u8>::with_capacity(128 << 10);
        let stack = libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.capacity() };
        let mut previous = stack;
        // SAFETY: the memory lives until `drop` has put the previous stack back.
        unsafe { libc::sigaltstack(&stack, &mut previous) };
        Self { _memory: memory, previous }
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: it was this thread's stack before, and its owner has not run since.
        unsafe { libc::sigaltstack(&self.previous, null_mut()) };
    }
}

/// Installs the SIGSEGV handler. Each thread that runs kernels also needs a [`SignalStack`].
pub fn catch_overflows() {
    // SAFETY: a `sigaction` is plain data, and the handler has the type that `SA_SIGINFO` asks for.
    PREVIOUS.get_or_init(|| unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, &mut previous);
        previous
    });
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes a valid `info` and `context`. Rust probes each page of a large frame, so an overflow
    // hits the guard page, which counts as part of the stack. The thread is then abandoned, like any that faults.
    unsafe {
        if let Some(handler) = RUNNING.get().filter(|handler| handler.stack_ptr_in_bounds((*info).si_addr().addr())) {
            return resume_with(handler.setup_trap_handler(|| Ending::Overflowed), &mut *context.cast());
        }
        match PREVIOUS.get() {
            Some(previous) if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                let handler: unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void) =
                    std::mem::transmute(previous.sa_sigaction);
                handler(signal, info, context)
            }
            // The instruction runs again, and faults under the previous action.
            Some(previous) => drop(libc::sigaction(signal, previous, null_mut())),
            None => {}
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn resume_with(TrapHandlerRegs { rip, rsp, rbp, rdi, rsi }: TrapHandlerRegs, context: &mut libc::ucontext_t) {
    use libc::{REG_RBP, REG_RDI, REG_RIP, REG_RSI, REG_RSP};
    for (register, value) in [(REG_RIP, rip), (REG_RSP, rsp), (REG_RBP, rbp), (REG_RDI, rdi), (REG_RSI, rsi)] {
        context.uc_mcontext.gregs[register as usize] = value as i64;
    }
}

#[cfg(target_arch = "aarch64")]
fn resume_with(TrapHandlerRegs { pc, sp, x0, x1, x29, lr }: TrapHandlerRegs, context: &mut libc::ucontext_t) {
    let machine = &mut context.uc_mcontext;
    (machine.pc, machine.sp) = (pc, sp);
    for (register, value) in [(0, x0), (1, x1), (29, x29), (30, lr)] {
        machine.regs[register] = value;
    }
}
