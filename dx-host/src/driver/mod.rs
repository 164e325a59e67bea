//! One GPU, through the CUDA driver: its primary context, and the kernels loaded so far.

use crate::error::Error;
use crate::{Result, library};
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use dx_core::Hardware;
use dx_device::arch::PanicRecord;
use dx_emulator::{Fault, FaultKind};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The sticky errors, such as an illegal address or a trap, after which every call in the context fails.
const FAULTS: [u32; 12] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 911];

/// Calls the driver, and turns a failure into an [`Error::Driver`].
macro_rules! driver {
    ($call:ident($($argument:expr),*)) => {
        // SAFETY: each use passes live handles, and memory that is as large as the call needs.
        check(stringify!($call), unsafe { cuda!($call($($argument),*)) })
    };
}

mod capture;
pub mod launch;
mod memory;
mod printing;
mod stack;
mod staging;
pub mod stream;
mod transfer;

use stream::{RawEvent, Stream};

fn check(call: &'static str, code: CUresult) -> Result<()> {
    code.result().map_err(|_| Error::Driver { call, code: code as u32, details: String::new() })
}

/// Runs `calls` with `context` current, and restores the thread's previous context, as other libraries rely on it.
fn within<R>(context: sys::CUcontext, calls: impl FnOnce() -> Result<R>) -> Result<R> {
    let mut before = null_mut();
    driver!(cuCtxGetCurrent(&mut before))?;
    if before == context {
        return calls();
    }
    driver!(cuCtxSetCurrent(context))?;
    let result = calls();
    let restored = if before.is_null() { Ok(()) } else { driver!(cuCtxSetCurrent(before)) };
    result.and_then(|value| restored.map(|()| value))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).map(|text| text.to_string_lossy().into_owned()).unwrap_or_default()
}

#[derive(Clone, Copy)]
pub struct Function {
    kernel: &'static str,
    handle: sys::CUfunction,
    /// In host memory, so that it can be read after a trap. Null if the kernel cannot panic.
    record: *const PanicRecord,
    /// The stack limit in bytes, if ptxas could not size the kernel's stack and so it may overflow.
    stack_limit: Option<usize>,
    /// The address of the kernel's count of printed lines, if it prints.
    printed_lines: Option<u64>,
}

pub struct Gpu {
    pub ordinal: usize,
    pub name: String,
    pub sm: u32,
    pub hardware: Hardware,
    pub shared_limit: usize,
    resident_threads: usize,
    context: sys::CUcontext,
    /// Null if the driver has no memory pools for this GPU.
    pool: sys::CUmemoryPool,
    /// Keyed by the address of their PTX.
    functions: Mutex<BTreeMap<usize, Function>>,
    last_kernel: Mutex<&'static str>,
    /// Cached occupancy, keyed by the function's address, its shared bytes and its cluster size.
    resident_clusters: Mutex<BTreeMap<[usize; 3], usize>>,
    /// Pinning memory is slow, so records are allocated many at a time.
    spare_records: Mutex<Vec<*mut PanicRecord>>,
    /// An event after the last launch of a kernel that prints.
    last_printer: Mutex<Option<RawEvent>>,
    /// For each stream's handle, an event after its last `cuMemFreeAsync`.
    last_frees: Mutex<BTreeMap<usize, RawEvent>>,
}

// SAFETY: the driver's handles may be used from any thread, and none is ever freed.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}
// SAFETY: as above.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Gpu {
    /// Each GPU is opened once, with its first stream, and stays open.
    pub fn open(ordinal: usize) -> Result<Arc<Stream>> {
        static OPEN: Mutex<BTreeMap<usize, Arc<Stream>>> = Mutex::new(BTreeMap::new());
        let mut open = lock(&OPEN);
        if let Some(stream) = open.get(&ordinal) {
            return Ok(stream.clone());
        }
        // The first call may come from a library that is capturing a graph.
        let gpu: &Self = Box::leak(Box::new(Self::new(ordinal)?));
        let stream = gpu.call(|| capture::relaxed(|| Stream::new(gpu, 0)))?;
        Ok(open.entry(ordinal).or_insert(Arc::new(stream)).clone())
    }

    pub fn count() -> Result<usize> {
        if !library::is_present() {
            return Err(Error::NoDriver);
        }
        // SAFETY: `cuInit` takes no pointers, and the library is loaded.
        match unsafe { cuda!(cuInit(0)) } {
            CUresult::CUDA_ERROR_NO_DEVICE => return Ok(0),
            code => check("cuInit", code)?,
        }
        let mut count = 0;
        driver!(cuDeviceGetCount(&mut count)).map(|()| count as usize)
    }

    fn new(ordinal: usize) -> Result<Self> {
        let count = Self::count()?;
        if ordinal >= count {
            return Err(Error::NoGpu { ordinal, count });
        }
        let (mut device, mut name, mut context) = (0, [0u8; 256], null_mut());
        driver!(cuDeviceGet(&mut device, ordinal as i32))?;
        driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        let attribute = |which| {
            let mut value = 0;
            driver!(cuDeviceGetAttribute(&mut value, which, device)).map(|()| value as usize)
        };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let (name, sm) = (text(&name), (10 * major + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32);
        if sm < dx_core::Architecture::ALL[0].sm {
            return Err(Error::GpuTooOld { name, sm });
        }
        driver!(cuDevicePrimaryCtxRetain(&mut context, device))?;
        let sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok(Self {
            ordinal,
            name,
            sm,
            hardware: Hardware {
                sm_count,
                clock_mhz: attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? / 1000,
                // The clock is in kHz, the bus is in bits, and there are two transfers in a cycle.
                memory_gb_per_s: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?
                    * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?
                    / 4_000_000,
                l2_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            },
            resident_threads: sm_count * attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            shared_limit: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            context,
            pool: match attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? {
                0 => null_mut(),
                _ => within(context, || capture::relaxed(|| memory::new_pool(device)))?,
            },
            functions: Mutex::default(),
            last_kernel: Mutex::new(""),
            resident_clusters: Mutex::default(),
            spare_records: Mutex::default(),
            last_printer: Mutex::default(),
            last_frees: Mutex::default(),
        })
    }

    /// Runs `calls` in the GPU's context. A kernel's fault can surface in any later call, so it is translated here.
    fn call<R>(&self, calls: impl FnOnce() -> Result<R>) -> Result<R> {
        within(self.context, || calls().map_err(|error| self.fault(&error).map_or(error, Error::Fault)))
    }

    fn fault(&self, error: &Error) -> Option<Fault> {
        let Error::Driver { code, .. } = error else { return None };
        let code = FAULTS.contains(code).then(|| library::name_of_code(*code))?;
        let (functions, kernel) = (lock(&self.functions), *lock(&self.last_kernel));
        functions.values().find_map(Function::panic).or_else(|| {
            // In safe code, only a stack overflow can cause an illegal address.
            let limit = functions.values().filter(|one| one.kernel == kernel).find_map(|one| one.stack_limit);
            let advice =
                limit.filter(|_| !code.ends_with("TIMEOUT")).map_or("DX_DEVICE=cpu may say more".into(), |limit| {
                    format!("it may have overflowed its stack, whose limit is {limit} bytes, so recurse less deeply")
                });
            let message = format!("the GPU stopped it, or a kernel before it, with {code}: {advice}");
            Some(Fault::new(FaultKind::Trap, kernel, None, message))
        })
    }
}

impl Stream {
    pub fn function(&self, kernel: &'static str, symbol: &str, ptx: &'static str) -> Result<Function> {
        let key = ptx.as_ptr() as usize;
        if let Some(function) = lock(&self.functions).get(&key) {
            return Ok(*function);
        }
        let function = self.call(|| capture::relaxed(|| self.load(kernel, symbol, ptx)))?;
        Ok(*lock(&self.functions).entry(key).or_insert(function))
    }

    fn load(&self, kernel: &'static str, symbol: &str, ptx: &str) -> Result<Function> {
        use sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        let (ptx, symbol) = (CString::new(ptx).unwrap_or_default(), CString::new(symbol).unwrap_or_default());
        let (mut module, mut handle, mut log) = (null_mut(), null_mut(), [0u8; 2048]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        let loaded =
            driver!(cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()));
        if let Err(Error::Driver { call, code, .. }) = loaded {
            let details = format!(" for kernel `{kernel}` (dx needs a driver for CUDA 12.4 or later): {}", text(&log));
            return Err(Error::Driver { call, code, details });
        }
        driver!(cuModuleGetFunction(&mut handle, module, symbol.as_ptr()))?;
        let opt_in = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        driver!(cuFuncSetAttribute(handle, opt_in, self.shared_limit as i32))?;

        let stack_limit = stack::reserve(kernel, handle, &ptx.to_string_lossy(), self.resident_threads)?;
        let (mut record, mut slot) = (null_mut(), 0);
        if ptx.to_str().is_ok_and(|ptx| ptx.contains("dx_panic_record")) {
            driver!(cuModuleGetGlobal_v2(&mut slot, &mut 0, module, c"dx_panic_record".as_ptr()))?;
            record = self.new_record()?;
            // SAFETY: the slot holds one address, and unified addressing makes the record's valid on the GPU.
            self.aside(|stream| unsafe { stream.copy(slot, (&raw const record) as u64, 8) })?;
        }
        let prints = ptx.to_str().is_ok_and(|ptx| ptx.contains("dx_printed_lines"));
        let printed_lines = prints.then(|| self.make_room_for_lines(module)).transpose()?;
        Ok(Function { kernel, handle, record, stack_limit, printed_lines })
    }

    fn new_record(&self) -> Result<*mut PanicRecord> {
        const AT_ONCE: usize = 256;
        let (mut spare, mut memory) = (lock(&self.spare_records), null_mut::<c_void>());
        if let Some(record) = spare.pop() {
            return Ok(record);
        }
        driver!(cuMemHostAlloc(&mut memory, AT_ONCE * size_of::<PanicRecord>(), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
        let first = memory.cast::<PanicRecord>();
        // SAFETY: the memory was just allocated for `AT_ONCE` records.
        unsafe { first.write_bytes(0, AT_ONCE) };
        spare.extend((1..AT_ONCE).map(|index| first.wrapping_add(index)));
        Ok(first)
    }
}

impl Function {
    /// An id that is unique across all GPUs. Modules are never unloaded, so no handle is reused.
    pub fn id(&self) -> usize {
        self.handle.addr()
    }

    fn panic(&self) -> Option<Fault> {
        // SAFETY: the record is never freed, and the GPU has stopped.
        let record = unsafe { self.record.as_ref() }.filter(|record| record.written != 0)?;
        let mut message = text(&record.message);
        for value in record.values.iter().filter(|_| record.has_values != 0) {
            message = message.replacen("{}", &value.to_string(), 1);
        }
        let message = format!("thread {} panicked at {}:{}: {message}", record.thread, text(&record.file), record.line);
        Some(Fault::new(FaultKind::Panic, self.kernel, Some(record.block.map(|index| index as usize)), message))
    }
}
