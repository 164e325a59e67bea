//! Panics and printing, by which a kernel reports to the host.

use core::fmt;

/// What a panic on the GPU leaves in host memory before it traps.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PanicRecord {
    pub written: u32,
    pub line: u32,
    pub block: [u32; 3],
    pub thread: u32,
    /// The values for the `{}` placeholders in `message`, if `has_values` is not zero.
    pub values: [u64; 4],
    pub has_values: u32,
    /// This and `message` are NUL-terminated.
    pub file: [u8; 512],
    pub message: [u8; 512],
}

/// Panics at the user's line. Unlike `panic!`, it passes up to four numbers to the host, and needs no stack frame.
macro_rules! fail {
    ($template:literal $(, $value:expr)*) => {{
        #[cfg(target_os = "cuda")]
        $crate::arch::fail_at!(core::panic::Location::caller(), $template $(, $value)*);
        #[cfg(not(target_os = "cuda"))]
        panic!($template $(, $value)*)
    }};
}
pub(crate) use fail;

/// Like [`fail`], but at a location that was saved earlier, as `#[track_caller]` does not reach into closures.
macro_rules! fail_at {
    ($at:expr, $template:literal $(, $value:expr)*) => {{
        #[cfg(target_os = "cuda")]
        {
            let values = [$($value as u64,)* 0, 0, 0, 0];
            $crate::arch::report(Some($at), $template, true, values[0], values[1], values[2], values[3])
        }
        #[cfg(not(target_os = "cuda"))]
        dx_emulator::panic_at($at, &std::format!($template $(, $value)*))
    }};
}
pub(crate) use fail_at;

/// Prints one line. On the GPU it is cut after 255 bytes.
pub fn print_line(line: fmt::Arguments) {
    #[cfg(target_os = "cuda")]
    if has_room_for_line() {
        struct Line([u8; 256], usize);

        impl fmt::Write for Line {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                let kept = &text.as_bytes()[..text.floor_char_boundary(255 - self.1)];
                self.0[self.1..][..kept.len()].copy_from_slice(kept);
                self.1 += kept.len();
                if kept.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
            }
        }
        let mut text = Line([0; 256], 0);
        let _ = fmt::write(&mut text, line);
        let arguments = [text.0.as_ptr()];
        // SAFETY: the text is NUL-terminated, and the format takes one pointer.
        unsafe { vprintf(c"%s\n".as_ptr().cast(), arguments.as_ptr().cast()) };
    }
    #[cfg(not(target_os = "cuda"))]
    std::println!("{line}");
}

#[cfg(target_os = "cuda")]
pub use gpu::*;

#[cfg(target_os = "cuda")]
mod gpu {
    use super::PanicRecord;
    use crate::arch::{asm, block_index, thread_rank};
    use core::panic::{Location, PanicInfo};

    intrinsics! {
        #[link_name = "llvm.trap"]
        fn trap() -> !;
    }

    // SAFETY: this is the signature of the driver's `vprintf`.
    unsafe extern "C" {
        pub(super) fn vprintf(format: *const u8, arguments: *const u8) -> i32;
    }

    /// When its buffer is full, the driver silently overwrites the oldest lines. So printing stops at the limit, and
    /// the first line beyond it is replaced by a notice that the rest are lost.
    #[inline(always)]
    pub(super) fn has_room_for_line() -> bool {
        let (earlier, limit): (u64, u64);
        // SAFETY: `kernel_crate!` defines `dx_printed_lines` with two words, and the format takes one `u64`.
        unsafe {
            asm!("atom.global.add.u64 {}, [dx_printed_lines], 1;", out(reg64) earlier, options(nostack));
            asm!("ld.global.u64 {}, [dx_printed_lines + 8];", out(reg64) limit, options(nostack));
            if limit > 0 && earlier == limit {
                let notice = c"dx: a launch on this GPU can print %llu lines, and its later ones are lost: DX_DEVICE=cpu shows all\n";
                vprintf(notice.as_ptr().cast(), (&raw const limit).cast());
            }
        }
        limit == 0 || earlier < limit
    }

    #[inline(always)]
    pub fn report_panic(info: &PanicInfo) -> ! {
        let message = info.message().as_str().unwrap_or("run with DX_DEVICE=cpu to see this formatted message");
        report(info.location(), message, false, 0, 0, 0, 0)
    }

    // SAFETY: `kernel_crate!` gives it this signature. It wraps `write_report`, so that all panics share one copy.
    unsafe extern "Rust" {
        #[cold]
        #[link_name = "dx_report"]
        pub safe fn report(at: Option<&Location>, message: &str, has_values: bool, a: u64, b: u64, c: u64, d: u64)
        -> !;
    }

    /// The first thread to panic writes the record. The others wait until it is written, as any trap ends the grid.
    #[inline(always)]
    pub fn write_report(at: Option<&Location>, message: &str, has_values: bool, a: u64, b: u64, c: u64, d: u64) -> ! {
        /// # Safety
        /// `to` must have room for 511 bytes.
        #[inline]
        unsafe fn write(to: *mut u8, text: &str) {
            for index in 0..crate::arch::opaque(text.len().min(511) as u32) as usize {
                crate::arch::keep_rolled();
                unsafe { to.add(index).write_volatile(text.as_ptr().add(index).read()) };
            }
        }
        // SAFETY: `record` is null or the host's record, and only the thread that wins the `cas` writes it.
        unsafe {
            let (record, mut state): (*mut PanicRecord, u32);
            asm!("ld.global.u64 {}, [dx_panic_record];", out(reg64) record, options(nostack));
            asm!("atom.global.cas.b32 {}, [dx_panic_state], 0, 1;", out(reg32) state, options(nostack));
            if state == 0 {
                if let Some(record) = record.as_mut() {
                    write(record.file.as_mut_ptr(), at.map_or("", Location::file));
                    write(record.message.as_mut_ptr(), message);
                    (record.line, record.block, record.thread) =
                        (at.map_or(0, Location::line), block_index(), thread_rank());
                    (record.values, record.has_values, record.written) = ([a, b, c, d], has_values.into(), 1);
                }
                asm!("fence.sc.sys; st.volatile.global.u32 [dx_panic_state], 2;", options(nostack));
            }
            while state != 2 {
                asm!("nanosleep.u32 1000; ld.volatile.global.u32 {}, [dx_panic_state];", out(reg32) state, options(nostack));
            }
            trap()
        }
    }
}
