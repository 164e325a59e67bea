//! Finds the CUDA driver's library, and its functions.
//!
//! cudarc gives the functions' types, but its loader takes the first `libcuda.so`. That name is for linkers, and is
//! often the toolkit's stub.

use cudarc::driver::sys::CUresult;
use libloading::Library;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

const NAME: &str = "libcuda.so.1";

static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| match open(NAME.into()) {
    Found::Driver(library) => Some(library),
    Found::Stub => hidden_files().find_map(|file| open(file).driver()),
    Found::Nothing => open("libcuda.so".into()).driver(),
});

enum Found {
    Driver(Library),
    Stub,
    Nothing,
}

impl Found {
    fn driver(self) -> Option<Library> {
        if let Self::Driver(library) = self { Some(library) } else { None }
    }
}

fn open(file: PathBuf) -> Found {
    // SAFETY: a library of this name is the driver or its stub, in which `cuInit` has this type.
    unsafe {
        let Ok(library) = Library::new(file.as_os_str()) else { return Found::Nothing };
        let Ok(init) = library.get::<unsafe extern "C" fn(u32) -> u32>("cuInit") else { return Found::Stub };
        if init(0) == CUresult::CUDA_ERROR_STUB_LIBRARY as u32 { Found::Stub } else { Found::Driver(library) }
    }
}

/// The other copies of the driver on the linker's search path. Build scripts often put a symlink to the stub under the
/// driver's name, which hides them.
fn hidden_files() -> impl Iterator<Item = PathBuf> {
    let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&folders).filter(|folder| folder.is_absolute()).map(|folder| folder.join(NAME));
    let cache = Command::new("/sbin/ldconfig").arg("-p").output().map(|output| output.stdout).unwrap_or_default();
    let cache = String::from_utf8_lossy(&cache);
    let cached = cache.lines().filter_map(|line| Some(PathBuf::from(line.split_once(" => ")?.1)));
    Vec::from_iter(on_path.chain(cached.filter(|file| file.ends_with(NAME)))).into_iter()
}

pub fn is_present() -> bool {
    LIBRARY.is_some()
}

/// # Safety
/// The driver's function of that name must have the type `F`.
pub unsafe fn function<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: the caller guarantees the type, and the library is never unloaded.
    unsafe { LIBRARY.as_ref()?.get::<F>(name).ok().map(|symbol| *symbol) }
}

/// The type of one of cudarc's Rust wrappers for a driver function.
pub trait Wrapper: Sized {
    /// The type of the C function that it wraps.
    type Wrapped: Copy;

    /// # Safety
    /// `address` must be the address of the wrapped C function.
    unsafe fn wrapped(self, address: usize) -> Self::Wrapped;
}

macro_rules! wrappers {
    () => {};
    ($First:ident $($Rest:ident)*) => {
        wrappers!(@one $First $($Rest)*);
        wrappers!($($Rest)*);
    };
    (@one $($Argument:ident)*) => {
        impl<$($Argument),*> Wrapper for unsafe fn($($Argument),*) -> CUresult {
            type Wrapped = unsafe extern "C" fn($($Argument),*) -> CUresult;

            unsafe fn wrapped(self, address: usize) -> Self::Wrapped {
                // SAFETY: the caller guarantees that `address` is a function of this type.
                unsafe { std::mem::transmute(std::ptr::with_exposed_provenance::<()>(address)) }
            }
        }
    };
}
wrappers!(@one);
wrappers!(A B C D E F G H I J K L);

/// Calls a function of the driver, and returns its `CUresult`. It needs an `unsafe` block.
macro_rules! cuda {
    (@any $argument:expr) => { _ };
    ($name:ident($($argument:expr),*)) => {{
        use $crate::library;
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let wrapper: unsafe fn($(cuda!(@any $argument)),*) -> _ = cudarc::driver::sys::$name;
        match *ADDRESS.get_or_init(|| library::function::<*const ()>(stringify!($name)).map(<*const ()>::expose_provenance)) {
            Some(address) => library::Wrapper::wrapped(wrapper, address)($($argument),*),
            None => cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_FOUND,
        }
    }};
}

/// Asks the driver for the name, as a newer driver has codes that cudarc's bindings lack.
pub fn name_of_code(code: u32) -> String {
    type GetErrorName = unsafe extern "C" fn(u32, *mut *const std::ffi::c_char) -> u32;
    let mut name = std::ptr::null();
    // SAFETY: `cuGetErrorName` has this type, and the string that it returns is static.
    unsafe {
        match function::<GetErrorName>("cuGetErrorName").is_some_and(|get| get(code, &mut name) == 0) {
            true => std::ffi::CStr::from_ptr(name).to_string_lossy().into_owned(),
            false => format!("code {code}"),
        }
    }
}
