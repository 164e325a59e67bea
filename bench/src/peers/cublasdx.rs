//! The kernels of `peer/cublasdx.cu`.

use anyhow::{Context, Result, ensure};
use dx::{Device, Order};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;

/// One way to run one case. It must match `Variant` in `peer/cublasdx.cu`.
#[repr(C)]
pub struct Variant {
    suite: *const c_char,
    types: *const c_char,
    smem: *const c_char,
    size: [c_int; 3],
    pub threads: c_int,
    staged: c_int,
    c_row_major: c_int,
    pub blocks_per_sm: c_int,
    launch: unsafe extern "C" fn(u64, u64, u64, c_int, c_uint, *mut c_void) -> c_int,
}

fn text(pointer: *const c_char) -> &'static str {
    // SAFETY: the pointer is to a string literal in a library that is never unloaded.
    unsafe { CStr::from_ptr(pointer) }.to_str().unwrap_or_default()
}

pub fn load() -> Result<Vec<&'static Variant>> {
    let folder =
        PathBuf::from(std::env::var_os("DX_PEER_DIR").context("start the benchmarks with `cargo xtask bench`")?);
    let mut variants = Vec::new();
    for path in (1..).map(|part| folder.join(format!("peer_{part}.so"))).take_while(|path| path.exists()) {
        // SAFETY: the library is the project's own, and has this function.
        unsafe {
            let (library, mut count) = (Box::leak(Box::new(Library::new(&path)?)), 0);
            let first =
                library.get::<unsafe extern "C" fn(&mut usize) -> *const Variant>(b"peer_variants")?(&mut count);
            variants.extend(std::slice::from_raw_parts(first, count));
        }
    }
    ensure!(variants.iter().all(|variant| variant.blocks_per_sm > 0), "a kernel of the peer does not load");
    Ok(variants)
}

impl Variant {
    pub fn is_for(&self, suite: &str, types: &str, size: [usize; 3]) -> bool {
        (text(self.suite), text(self.types), self.size.map(|extent| extent as usize)) == (suite, types, size)
    }

    pub fn name(&self) -> String {
        format!(
            "cuBLASDx {} threads {}{}",
            self.threads,
            text(self.smem),
            if self.staged == 0 { "" } else { " staged" }
        )
    }

    pub fn c_order(&self) -> Order {
        if self.c_row_major == 0 { Order::ColMajor } else { Order::RowMajor }
    }

    /// # Safety
    /// The addresses must hold `problems` matrices of the variant's types and size.
    pub unsafe fn enqueue(&self, device: &Device, [a, b, c]: [u64; 3], repeats: u32, problems: usize) -> Result<()> {
        let stream = device.raw_stream().context("the peer needs a GPU")?;
        // SAFETY: the caller guarantees that the addresses hold `problems` matrices.
        let code = unsafe { (self.launch)(a, b, c, repeats as c_int, problems as c_uint, stream) };
        ensure!(code == 0, "{} failed with CUDA error {code}", self.name());
        Ok(())
    }
}
