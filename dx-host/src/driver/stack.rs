//! Gives the threads of a kernel the stack that they need. The driver reserves that much for every thread that can be
//! resident on the GPU, so a large stack may not fit in memory.

use super::check;
use crate::Result;
use crate::error::Error;
use cudarc::driver::sys::{
    self, CUfunction_attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, CUlimit::CU_LIMIT_STACK_SIZE,
};

/// Raises the context's stack limit if necessary. `threads` is how many can be resident on the GPU. Returns the limit
/// if the stack size is only a guess, so that the kernel may still overflow it.
pub fn reserve(kernel: &'static str, function: sys::CUfunction, ptx: &str, threads: usize) -> Result<Option<usize>> {
    // The builder writes this line if calls are recursive or go through pointers, as ptxas then cannot size the stack.
    let mut header = ptx.lines().take_while(|line| line.starts_with("//"));
    let guess = header.find_map(|line| line.strip_prefix("// stack ")?.parse::<usize>().ok());
    let (mut known, mut limit) = (0, 0);
    driver!(cuFuncGetAttribute(&mut known, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function))?;
    driver!(cuCtxGetLimit(&mut limit, CU_LIMIT_STACK_SIZE))?;
    let bytes = guess.unwrap_or(0).max(known as usize);
    if bytes > limit && driver!(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, bytes)).is_err() {
        let mut free = 0;
        driver!(cuMemGetInfo_v2(&mut free, &mut 0))?;
        return Err(Error::Stack { kernel, bytes, limit: limit + free / threads, threads });
    }
    Ok(guess.map(|_| bytes.max(limit)))
}
