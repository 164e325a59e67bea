//! What is kept for each exported name: its counts, and where its calls are forwarded.

use crate::next::{Function, Global, Integers, Next};
use once_cell::race::OnceBox;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

/// The counts of one symbol's calls, for the report.
pub struct Tally {
    pub taken: AtomicU64,
    pub tasks: AtomicU64,
    pub forwarded: AtomicU64,
}

impl Tally {
    pub const fn new() -> Self {
        Self { taken: AtomicU64::new(0), tasks: AtomicU64::new(0), forwarded: AtomicU64::new(0) }
    }
}

/// An exported name of a blocking routine.
pub struct Symbol {
    /// The symbol's own name, and then other names under which a BLAS may have the same routine.
    pub names: &'static [&'static CStr],
    pub tally: Tally,
    /// The next BLAS's routine, if there was one when this library was loaded.
    linked: OnceBox<Global>,
    /// Null before the first call. A replaced route is never freed, so readers need no lock.
    route: AtomicPtr<Route>,
}

inventory::collect!(&'static Symbol);

struct Route {
    next: Next,
    /// A call whose sizes are all below this is forwarded without computing its intensity.
    small: u32,
}

impl Symbol {
    pub const fn new(names: &'static [&'static CStr]) -> Self {
        Self { names, tally: Tally::new(), linked: OnceBox::new(), route: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// Finds the routine ahead of the first call, if the program links a BLAS. A look-up takes the loader's lock, which
    /// a module's constructor may hold while it waits for the thread that calls.
    pub fn at_load(&self) {
        if let Some(global) = Global::find(self.names) {
            self.linked.get_or_init(|| Box::new(global));
        }
    }

    #[inline]
    fn last_route(&self) -> Option<&'static Route> {
        // SAFETY: the pointer is null, or comes from a leaked box.
        unsafe { self.route.load(Acquire).as_ref() }
    }

    /// Where calls were last forwarded to.
    pub fn next_function(&self) -> Option<Function> {
        self.last_route()?.next.function
    }

    /// The next BLAS's routine, if the call is so small that computing its intensity would slow it noticeably.
    #[inline]
    pub fn shortcut(&self, largest_size: u32) -> Option<Function> {
        self.last_route().filter(|route| largest_size < route.small && route.next.is_current())?.next.function
    }

    /// Finds the next BLAS's routine, and caches it. `shortcut` then forwards calls whose sizes are all below `small`.
    pub fn next(&self, small: u32) -> &'static Next {
        if let Some(route) = self.last_route().filter(|route| route.next.is_current()) {
            return &route.next;
        }
        let next = self.linked.get().map_or_else(|| Next::find(self.names), Global::to_next);
        let small = if next.integers == Integers::Mixed { 0 } else { small };
        let route: &Route = Box::leak(Box::new(Route { next, small }));
        self.route.store(std::ptr::from_ref(route).cast_mut(), Release);
        &route.next
    }
}
