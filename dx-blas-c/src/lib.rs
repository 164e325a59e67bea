//! `libdx_blas.so`: the level 3 BLAS under its Fortran and CBLAS names, LAPACK's LU and Cholesky, and the calls of
//! `include/dx_blas.h`.

// Each module uses only those before it.
mod complain;

mod arguments;

mod next;

mod symbol;

mod xerbla;

mod report;

mod settings;

mod registry;

mod library;

mod routing;

mod blocking;

mod asynchronous;

mod on_host;

mod lu;

mod cholesky;

mod exports;

/// The loader calls this, so that even a process that makes no call writes its report, and a fork before the first call
/// is noticed.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = at_load;

extern "C" fn at_load() {
    report::open();
    // SAFETY: the library is never unloaded, and neither function unwinds.
    unsafe {
        libc::atexit(report::write);
        libc::pthread_atfork(None, None, Some(in_forked_child));
    }
}

extern "C" fn in_forked_child() {
    library::leave_to_parent();
    report::forget_calls();
}
