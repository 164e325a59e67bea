//! Finds the routine that a call would have reached without this library.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub type Function = NonNull<c_void>;

/// The width of a BLAS's integers. Debian's libblas and libblas64 have the same names.
#[derive(Clone, Copy, PartialEq)]
pub enum Integers {
    Narrow,
    Wide,
    /// The process has one BLAS of each kind, and a call does not show which it was meant for.
    Mixed,
}

pub struct Next {
    pub function: Option<Function>,
    pub integers: Integers,
    /// The last entry of the loader's list, if a library that is loaded later could change the result.
    last_library: Option<&'static LinkMap>,
}

/// A routine in the global scope, which every caller would have found whatever is loaded later.
pub struct Global {
    function: Function,
    /// That of the same library, which tells the width of its integers.
    idamax: Option<Function>,
}

// SAFETY: both fields are the addresses of functions.
unsafe impl Send for Global {}
// SAFETY: as above.
unsafe impl Sync for Global {}

/// The start of `struct link_map` in `link.h`.
#[repr(C)]
struct LinkMap {
    _address: usize,
    _name: *const c_char,
    _dynamic_section: *const c_void,
    next: AtomicPtr<LinkMap>,
}

/// A handle to an already loaded library, which keeps it loaded until the handle is dropped.
struct Loaded(NonNull<c_void>);

impl Loaded {
    fn named(name: &CStr) -> Option<Self> {
        // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no constructor runs.
        NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }).map(Self)
    }

    /// All loaded libraries in the order of loading, without the program itself.
    fn all() -> Vec<Self> {
        let names = files_where(&|_| true);
        names.iter().filter(|name| !name.is_empty()).filter_map(|name| Self::named(name)).collect()
    }

    /// Looks the names up in this library and its dependencies.
    fn find(&self, names: &[&CStr]) -> Option<Function> {
        find(self.0.as_ptr(), names)
    }

    /// Every whole BLAS has it, and a wrapper of some routines has not.
    fn idamax(&self) -> Option<Function> {
        self.find(&[c"idamax_"])
    }

    /// The library then stays loaded until the process ends.
    fn into_link_map(self) -> Option<&'static LinkMap> {
        let mut map = null_mut::<LinkMap>();
        // SAFETY: `RTLD_DI_LINKMAP` writes one pointer, which stays valid because the handle is never closed.
        unsafe {
            libc::dlinfo(ManuallyDrop::new(self).0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            map.as_ref()
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the handle came from `dlopen`, and is closed only here.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

/// Looks up each name, and returns the first function that is not in this library.
fn find(handle: *mut c_void, names: &[&CStr]) -> Option<Function> {
    let ours = || NonNull::new(find as *mut c_void).and_then(file_of);
    // SAFETY: the handle is open or a pseudo-handle, and the name is null-terminated.
    let mut found = names.iter().filter_map(|name| NonNull::new(unsafe { libc::dlsym(handle, name.as_ptr()) }));
    found.find(|&function| file_of(function) != ours())
}

/// The paths of the loaded libraries that pass `test`. That of the program itself is empty.
fn files_where(test: &dyn Fn(&libc::dl_phdr_info) -> bool) -> Vec<CString> {
    type Search<'a> = (&'a dyn Fn(&libc::dl_phdr_info) -> bool, Vec<CString>);
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry with a null-terminated name, and the pointer that it was given.
        unsafe {
            let (test, files) = &mut *search.cast::<Search>();
            files.extend(test(&*info).then(|| CStr::from_ptr((*info).dlpi_name).into()));
        }
        0
    }
    let mut search: Search = (test, Vec::new());
    // SAFETY: `add` casts the pointer back to the type of `search`.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut search).cast()) };
    search.1
}

/// The path of the library that holds a function. `dladdr` would search all its symbols, and slow a program's start.
pub fn file_of(function: Function) -> Option<CString> {
    let holds = |info: &libc::dl_phdr_info| {
        // SAFETY: the loader gives the number of the library's program headers, and where they are.
        let segments = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let address = (function.addr().get() as u64).wrapping_sub(info.dlpi_addr);
        segments.iter().any(|part| part.p_type == libc::PT_LOAD && address.wrapping_sub(part.p_vaddr) < part.p_memsz)
    };
    files_where(&holds).pop()
}

/// The function's library then stays loaded, even if the module that loaded it is closed.
fn keep_loaded(function: Function) -> Option<ManuallyDrop<Loaded>> {
    Loaded::named(&file_of(function)?).map(ManuallyDrop::new)
}

/// The program must not see our failed look-ups.
fn clear_loader_error() {
    // SAFETY: `dlerror` has no precondition.
    unsafe { libc::dlerror() };
}

/// Calls `idamax_` with a length that reads as 1 in 32 bits but is negative in 64, for which it returns 0.
fn has_wide_integers(idamax: Function) -> bool {
    type Idamax = unsafe extern "C" fn(&[i32; 2], &f64, &i64) -> i32;
    #[repr(align(8))]
    struct Count([i32; 2]);
    // SAFETY: this is the signature of the BLAS's `idamax_`, and it reads at most one element.
    unsafe { std::mem::transmute::<Function, Idamax>(idamax)(&Count([1, -1]).0, &1.0, &1) == 0 }
}

/// Takes the `idamax_` of each library that a call may be meant for.
fn integers_of(libraries: &[Option<Function>]) -> Integers {
    match libraries.iter().filter(|idamax| idamax.is_some_and(has_wide_integers)).count() {
        0 => Integers::Narrow,
        wide if wide == libraries.len() => Integers::Wide,
        _ => Integers::Mixed,
    }
}

impl Global {
    /// It calls nothing in the BLAS, which the program may have yet to set up.
    pub fn find(names: &[&CStr]) -> Option<Self> {
        let found = find(libc::RTLD_NEXT, names)
            .map(|function| Self { function, idamax: keep_loaded(function).and_then(|library| library.idamax()) });
        clear_loader_error();
        found
    }

    /// It takes no lock.
    pub fn to_next(&self) -> Next {
        Next { function: Some(self.function), integers: integers_of(&[self.idamax]), last_library: None }
    }
}

impl Next {
    /// `names` are the names of one routine, in order of preference.
    pub fn find(names: &[&CStr]) -> Self {
        Global::find(names).as_ref().map_or_else(|| Self::among_all(names), Global::to_next)
    }

    /// Searches all loaded libraries, as `RTLD_NEXT` does not see the BLAS of a module that was opened with
    /// `RTLD_LOCAL`, as Python's are.
    fn among_all(names: &[&CStr]) -> Self {
        let mut all = Loaded::all();
        let first = find(libc::RTLD_DEFAULT, names);
        let is_whole = |library: &&Loaded| library.idamax().is_some();
        // Skip a wrapper that precedes this library, and any other copy of this library: both would pass the call back.
        let is_wrapper = |library: &&Loaded| {
            (library.find(names) == first && !is_whole(library)) || library.find(&[c"dx_blas_sync"]).is_some()
        };
        let whole = Vec::from_iter(all.iter().filter(is_whole));
        let having = Vec::from_iter(all.iter().filter(|library| library.find(names).is_some() && !is_wrapper(library)));
        let function = having.first().and_then(|library| library.find(names));
        let meant = if having.is_empty() { whole } else { having };
        let integers = integers_of(&Vec::from_iter(meant.iter().map(|library| library.idamax())));
        let last_library = all.pop().and_then(Loaded::into_link_map);
        let _kept = function.and_then(keep_loaded);
        clear_loader_error();
        Self { function, integers, last_library }
    }

    /// False once another library has been loaded. It reads the loader's list directly, to avoid the loader's lock.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.last_library.is_none_or(|last| last.next.load(Relaxed).is_null())
    }
}
