//! Loads and launches the cubins that the scripts in `peer/` build with libmathdx.

use anyhow::{Context, Result, anyhow};
use cudarc::driver::sys::{self, CUfunction, CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES};
use dx::Device;
use std::ffi::CStr;
use std::path::PathBuf;
use std::ptr::null_mut;

/// Calls the driver. The thread has a context, as dx leaves its own current on a thread that had none.
macro_rules! driver {
    ($name:ident($($argument:expr),*)) => {{
        let code = sys::$name($($argument),*);
        code.result().map_err(|_| anyhow!("{} failed with {code:?}", stringify!($name)))
    }};
}

/// One line of a list: a cubin, and the numbers that its launch needs.
pub struct Listed<const LEN: usize> {
    pub name: String,
    pub numbers: [usize; LEN],
    path: PathBuf,
}

/// Reads all lists with this `extension`, in the folder that the environment variable `variable` names.
pub fn list<const LEN: usize>(variable: &str, extension: &str) -> Result<Vec<Listed<LEN>>> {
    let folder = PathBuf::from(std::env::var_os(variable).context("start the benchmarks with `cargo xtask bench`")?);
    let mut lines = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.extension().is_some_and(|own| own == extension) {
            lines.extend(std::fs::read_to_string(path)?.lines().map(String::from));
        }
    }
    lines.sort();
    let parse = |line: &String| {
        let (name, numbers) = line.split_once(' ').unwrap_or((line, ""));
        let numbers = numbers.split_whitespace().map(str::parse).collect::<Result<Vec<usize>, _>>()?;
        let numbers = numbers.try_into().map_err(|_| anyhow!("the line of {name} must have {LEN} numbers"))?;
        Ok(Listed { name: name.into(), numbers, path: folder.join(format!("{name}.cubin")) })
    };
    lines.iter().map(parse).collect()
}

/// A kernel, whose cubin stays loaded.
pub struct Function {
    handle: CUfunction,
    threads: usize,
    shared_bytes: usize,
}

impl<const LEN: usize> Listed<LEN> {
    pub fn function(&self, name: &CStr, threads: usize, shared_bytes: usize) -> Result<Function> {
        let (cubin, mut module, mut handle) = (std::fs::read(&self.path)?, null_mut(), null_mut());
        // SAFETY: the cubin is the project's own, and the driver fills in each handle before the next call uses it.
        unsafe {
            driver!(cuModuleLoadData(&mut module, cubin.as_ptr().cast()))?;
            driver!(cuModuleGetFunction(&mut handle, module, name.as_ptr()))?;
            driver!(cuFuncSetAttribute(handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes as i32))?;
        }
        Ok(Function { handle, threads, shared_bytes })
    }
}

impl Function {
    pub fn blocks_per_sm(&self) -> Result<usize> {
        let (&Self { handle, threads, shared_bytes }, mut blocks) = (self, 0);
        // SAFETY: the function is loaded.
        unsafe {
            driver!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, handle, threads as i32, shared_bytes))?;
        }
        Ok(blocks as usize)
    }

    /// # Safety
    /// The kernel must take these arguments. For an `int`, the driver reads the low 32 bits.
    pub unsafe fn enqueue<const LEN: usize>(&self, device: &Device, grid: usize, mut values: [u64; LEN]) -> Result<()> {
        let stream = device.raw_stream().context("the peer needs a GPU")?.cast();
        let [grid, threads, shared] = [grid, self.threads, self.shared_bytes].map(|number| number as u32);
        let mut pointers = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
        let (kernel, arguments) = (self.handle, pointers.as_mut_ptr());
        // SAFETY: the caller guarantees that the kernel takes these arguments.
        unsafe { driver!(cuLaunchKernel(kernel, grid, 1, 1, threads, 1, 1, shared, stream, arguments, null_mut())) }
    }
}
