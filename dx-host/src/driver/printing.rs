//! Keeps the output of `dx::println!` within the driver's printf buffer, which silently overwrites its oldest lines.

use super::stream::Stream;
use super::{Function, capture, check, lock};
use crate::Result;
use cudarc::driver::sys::{self, CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE};

/// The most lines that one launch may print.
const MAX_LINES: usize = 1 << 17;
/// More than the longest line takes in the driver's buffer.
const LINE_BYTES: usize = 1024;

impl Stream {
    /// Tells a module how many lines it may print, and returns the address of its line counter.
    pub(super) fn make_room_for_lines(&self, module: sys::CUmodule) -> Result<u64> {
        let size = || {
            let mut bytes = 0;
            driver!(cuCtxGetLimit(&mut bytes, CU_LIMIT_PRINTF_FIFO_SIZE)).map(|()| bytes)
        };
        // One more line says that the rest are lost.
        let wanted = (MAX_LINES + 1) * LINE_BYTES;
        if size()? < wanted {
            // The driver refuses once another library's kernel has printed. Then fewer lines fit.
            let _ = driver!(cuCtxSetLimit(CU_LIMIT_PRINTF_FIFO_SIZE, wanted));
        }
        let limit = (size()?.min(wanted) / LINE_BYTES).max(2) as u64 - 1;
        let mut count = 0;
        driver!(cuModuleGetGlobal_v2(&mut count, &mut 0, module, c"dx_printed_lines".as_ptr()))?;
        // SAFETY: the limit is the second of the variable's two words.
        self.aside(|stream| unsafe { stream.copy(count + 8, (&raw const limit) as u64, 8) })?;
        Ok(count)
    }

    /// Runs `launch`. A kernel that prints first waits for the last one that did, so that the driver's buffer is empty.
    pub fn with_room_for_lines(&self, function: Function, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(count) = function.printed_lines else { return launch() };
        let mut last = lock(&self.last_printer);
        self.call(|| {
            last.take().map_or(Ok(()), |last| capture::relaxed(|| last.synchronize()))?;
            driver!(cuMemsetD8Async(count, 0, 8, self.handle))
        })?;
        launch()?;
        *last = self.record_outside_graph()?;
        Ok(())
    }
}
