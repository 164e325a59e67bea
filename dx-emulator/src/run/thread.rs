//! One thread: its state, and how its code reaches the block and the scheduler.

use super::block::Block;
use super::stack::{self, Ending};
use crate::check::clock::Clock;
use crate::fault::{Fault, FaultKind};
use crate::hardware::asynchronous::{self, InFlight};
use crate::hardware::memory::RecentReads;
use corosensei::Yielder;
use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::ptr;
use std::sync::Once;

/// A line of the user's kernel.
pub type Site = &'static Location<'static>;

#[derive(Clone, Copy)]
pub(crate) enum State {
    Ready,
    Waiting(&'static str),
    Exited,
}

pub(crate) struct Thread {
    pub state: State,
    /// The line of the kernel whose call into dx the thread is executing.
    pub site: Option<Site>,
    pub polled_at: Option<Site>,
    pub recent_reads: RecentReads,
    /// See [`crate::start_filling`].
    pub is_filling: bool,
    /// See [`crate::results_written`].
    pub results_written: u64,
    pub copies: InFlight<asynchronous::Copy>,
    pub tensor: InFlight<asynchronous::Product>,
    pub stores: InFlight<()>,
    pub clock: Clock,
    /// The number of consumer threads, once this thread has passed the block's fork.
    pub consumers: Option<usize>,
    yielder: *const Yielder<(), ()>,
}

impl Thread {
    pub fn new(clock: Clock) -> Self {
        let (recent_reads, copies, tensor, stores) = Default::default();
        Self {
            state: State::Ready,
            site: None,
            polled_at: None,
            recent_reads,
            is_filling: false,
            results_written: 0,
            copies,
            tensor,
            stores,
            clock,
            consumers: None,
            yielder: ptr::null(),
        }
    }
}

thread_local! {
    static CURRENT: Cell<*const RefCell<Block>> = const { Cell::new(ptr::null()) };
    static LAST_PANIC: Cell<String> = const { Cell::new(String::new()) };
}

pub(crate) struct CurrentGuard<'a>(std::marker::PhantomData<&'a ()>);

pub(crate) fn make_current(block: &RefCell<Block>) -> CurrentGuard<'_> {
    CURRENT.set(block);
    CurrentGuard(std::marker::PhantomData)
}

impl Drop for CurrentGuard<'_> {
    fn drop(&mut self) {
        CURRENT.set(ptr::null());
    }
}

#[inline]
pub(crate) fn with_block<R>(action: impl FnOnce(&mut Block) -> R) -> R {
    stack::ensure_room();
    // SAFETY: the pointer is null unless a `CurrentGuard` borrows the block.
    let block = unsafe { CURRENT.get().as_ref() };
    action(&mut block.expect("this works only inside a kernel: start one with its `launch`").borrow_mut())
}

/// [`with_block`] for an action that can stop the grid.
#[inline]
pub(crate) fn checked<R>(action: impl FnOnce(&mut Block) -> Result<R, Fault>) -> R {
    with_block(action).unwrap_or_else(|fault| stop(fault))
}

#[cold]
fn stop(fault: Fault) -> ! {
    with_block(|block| block.fault = Some(fault));
    suspend();
    unreachable!("a thread that faulted is never resumed")
}

pub(crate) fn main(yielder: &Yielder<(), ()>, body: &dyn Fn()) -> Ending {
    with_block(|block| block.thread().yielder = yielder);
    body();
    Ending::Returned
}

/// Returns to the scheduler, until the thread is next in the ready queue.
pub(crate) fn suspend() {
    let yielder = with_block(|block| block.thread().yielder);
    // SAFETY: the yielder lives on this thread's own stack, below this call.
    unsafe { &*yielder }.suspend(());
}

/// Keeps the panics of kernels off the terminal, as they come back as faults.
pub(crate) fn capture_panics() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let outer = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| match info.location() {
            Some(at) if !CURRENT.get().is_null() => {
                let message = info.payload_as_str().unwrap_or("no message");
                LAST_PANIC.set(format!("panicked at {}:{}: {message}", at.file(), at.line()));
            }
            _ => outer(info),
        }));
    });
}

/// Ends the running thread as a panic at `site` would.
pub fn panic_at(site: Site, message: &str) -> ! {
    LAST_PANIC.set(format!("panicked at {}:{}: {message}", site.file(), site.line()));
    std::panic::resume_unwind(Box::new(()))
}

pub(crate) fn last_panic() -> String {
    Some(LAST_PANIC.take()).filter(|text| !text.is_empty()).unwrap_or_else(|| "panicked".into())
}

/// The running thread's index in its block.
pub fn thread_index() -> [usize; 3] {
    with_block(|block| {
        let ([x, y, _], rank) = (block.common.launch.block, block.current % block.size);
        [rank % x, rank / x % y, rank / x / y]
    })
}

/// The running block's index in the grid.
pub fn block_index() -> [usize; 3] {
    with_block(|block| block.locate(block.rank, block.current).0)
}

/// Splits the block: from here on, the block means its first `consumers` threads, and the rest are the producer.
pub fn fork(consumers: usize) {
    if with_block(|block| block.thread().consumers.replace(consumers)).is_some() {
        refuse("splits its block into a producer and consumers for a second time: call one `run`, once");
    }
}

/// The number of consumers that was passed to [`fork`], or `None` before the fork.
pub fn consumers() -> Option<usize> {
    with_block(|block| block.thread().consumers)
}

/// Stops the grid if the running thread is in the producer, as `what` is an operation of the whole block.
pub fn refuse_producer(what: &str) {
    if with_block(|block| block.thread().consumers.is_some_and(|count| block.current % block.size >= count)) {
        refuse(&format!(
            "is in the producer, but only the consumers take part in a {what}: move it before `run`, or into their code"
        ));
    }
}

/// Ends the running thread. Nothing on its stack is dropped.
pub fn exit() -> ! {
    checked(Block::retire);
    suspend();
    unreachable!("a thread that ended is never resumed")
}

/// Calls `read` with the running launch.
pub fn launch_shape<R>(read: impl FnOnce(&crate::run::grid::Launch) -> R) -> R {
    with_block(|block| read(&block.common.launch))
}

/// Stops the grid, as the running thread gave an instruction operands that the hardware does not accept.
pub fn refuse(what: &str) -> ! {
    stop(with_block(|block| block.thread_fault(FaultKind::IllegalInstruction, what)))
}

/// Attributes what the thread does to `site`, until the guard is dropped.
pub fn enter(site: Site) -> SiteGuard {
    SiteGuard(with_block(|block| block.thread().site.replace(site)))
}

/// See [`enter`].
#[must_use]
pub struct SiteGuard(Option<Site>);

impl Drop for SiteGuard {
    fn drop(&mut self) {
        with_block(|block| block.thread().site = self.0);
    }
}
