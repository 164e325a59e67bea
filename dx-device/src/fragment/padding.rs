//! The CPU executor's reports of padding in a kernel's results. `gemm/padding.rs` has the reports for products.

use crate::arch;
use crate::view::extent::Extent;
use core::fmt;

/// The advice in reports about an accumulator that carries too large an extent.
pub const GIVE_EXTENT: &str = "give the accumulator its extent, as in `sum.with_extent_of(c.tile(row, col))`, or say \
                               by `sum.with_padding()` that the padding counts";

/// Describes an extent in words, for reports.
pub struct Inside(pub Extent);

impl fmt::Display for Inside {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [rows, cols] = self.0.len;
        match [self.0.is_known(0), self.0.is_known(1)] {
            [true, false] => write!(f, "only {rows} rows of the tile lie inside the matrix"),
            [false, true] => write!(f, "only {cols} columns of the tile lie inside the matrix"),
            _ => write!(f, "only {rows} x {cols} elements of the tile lie inside the matrix"),
        }
    }
}

/// Reports a store to the first `written[0]` x `written[1]` elements of a global tile, if that includes padding.
pub fn check_store(traced: Extent, written: [u32; 2]) {
    let ([rows, cols], [down, across]) = (traced.len, written);
    if down.min(across) > 0 && (down > rows || across > cols) && arch::checks_padding() {
        arch::report_padding(format_args!(
            "stores padding, as the result has {rows} x {cols} elements in this tile and the output at least {down} x {across}: \
             give the output the result's shape, or say by `sum.with_padding()` that the padding counts"
        ));
    }
}

/// Runs the user's closure for padding that the kernel takes for data, and reports it if the closure writes a result.
pub fn check_visit(traced: Extent, visit: &mut dyn FnMut()) {
    if arch::writes_result(visit) && arch::checks_padding() {
        arch::report_padding(format_args!("writes a result for padding, as {}: {GIVE_EXTENT}", Inside(traced)));
    }
}
