//! Tells a program of a bad argument, as the BLAS and LAPACK do.

use crate::complain::complain;
use std::ffi::{CStr, c_char, c_int};

// SAFETY: `xerbla.c` defines them, and the BLAS and CBLAS give the handlers these types.
unsafe extern "C" {
    safe static dx_fortran_handler: Option<unsafe extern "C" fn(*const c_char, &c_int, usize)>;
    safe static dx_cblas_handler: Option<unsafe extern "C" fn(c_int, *const c_char, *const c_char, ...)>;
}

/// Calls the process's global `xerbla_` or `cblas_xerbla`, and returns false if there is none. The handler may call the
/// BLAS again or never return, so no lock may be held.
pub fn call_handler(symbol: &CStr, position: c_int) -> bool {
    if let Some(name) = symbol.to_string_lossy().strip_suffix('_') {
        let Some(handler) = dx_fortran_handler else { return false };
        let name = format!("{:6}", name.to_uppercase());
        // Handlers that are written in C may expect a null-terminated string.
        let terminated = format!("{name}\0");
        // SAFETY: `terminated` has at least `name.len()` bytes.
        unsafe { handler(terminated.as_ptr().cast(), &position, name.len()) };
        return true;
    }
    let Some(handler) = dx_cblas_handler else { return false };
    // SAFETY: `RowMajorStrg` is an `int` in netlib's CBLAS, and the strings are null-terminated.
    unsafe {
        // If this flag is set, netlib's handlers swap argument positions, as its row-major routines swap arguments.
        if let Some(is_row_major) = libc::dlsym(libc::RTLD_DEFAULT, c"RowMajorStrg".as_ptr()).cast::<c_int>().as_mut() {
            *is_row_major = 0;
        }
        handler(position, symbol.as_ptr(), c"".as_ptr());
    }
    true
}

pub fn print(symbol: &CStr, position: c_int) {
    complain(&format!("argument {position} of {} has a bad value", symbol.to_string_lossy()));
}
