//! The calls of `include/dx_blas.h`. An address stands for the part of a registered matrix that starts there.

use crate::arguments::{Arguments, Flag, Handle, Stored};
use crate::library::{self, Library};
use crate::registry::{Action, Registered, find, part_of};
use anyhow::{Context, Result, bail, ensure};
use dx::Complex;
use dx_blas::tiled::{Number, Part};
use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};

/// `DX_BLAS_ALL`.
const ALL: c_int = 123;

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

fn status(symbol: &str, work: impl FnOnce(&mut Library) -> Result<()>) -> c_int {
    let Err(error) = library::with(work) else { return 0 };
    let message = CString::new(format!("{symbol}: {error:#}").replace('\0', " ")).unwrap_or_default();
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    1
}

pub fn run<T: Number>(symbol: &'static str, names: &[&str], arguments: &Arguments<T>) -> c_int {
    status(symbol, |Library { scope, registry, .. }| {
        if let Some(index) = arguments.first_invalid(names) {
            bail!("argument {} ({}) has a bad value", index + 1, names[index]);
        }
        arguments.submit(scope, |_, Stored { name, first, shape, ld }| {
            let (_, matrix, start) = find(registry, first.addr()).context(name)?;
            let handle = (&*matrix.handle as &dyn Any).downcast_ref::<Handle<T>>();
            let handle = handle.with_context(|| format!("{name} was registered as {}", matrix.element))?;
            ensure!(
                ld == matrix.ld || shape[1] == 1,
                "{name} has the leading dimension {ld}, but was registered with {}",
                matrix.ld
            );
            part_of(*handle, start, shape).context(name)
        })
    })
}

fn sizes<const COUNT: usize>(values: [c_int; COUNT]) -> Result<[usize; COUNT]> {
    ensure!(values.iter().all(|&value| value >= 0), "one of the sizes {values:?} is negative");
    Ok(values.map(|value| value as usize))
}

/// # Safety
/// As for `Scope::register_raw`.
unsafe fn register<T: Number>(library: &mut Library, first: *mut c_void, [rows, cols, ld]: [usize; 3]) -> Result<()> {
    ensure!(rows > 0 && cols > 0, "a {rows} x {cols} matrix is empty, and calls need not have it registered");
    ensure!(!first.is_null() && first.cast::<T>().is_aligned(), "{first:?} is not the address of a {}", T::TYPE);
    let end = first.addr().saturating_add(((cols - 1) * ld + rows).saturating_mul(size_of::<T>()));
    if let Some((other, _)) = library.registry.range(..end).next_back().filter(|(_, other)| other.end > first.addr()) {
        bail!("it overlaps the matrix that is registered at {other:#x}: register one that holds both");
    }
    // SAFETY: the caller keeps the matrix valid, and leaves the elements in use alone, until it is released.
    let handle = Box::new(unsafe { library.scope.register_raw(first.cast::<T>(), rows, cols, ld) }?);
    library.registry.insert(first.addr(), Registered { handle, element: T::TYPE, ld, end });
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dx_blas_register(letter: c_char, rows: c_int, cols: c_int, a: *mut c_void, ld: c_int) -> c_int {
    status("dx_blas_register", |library| {
        let register = match (letter as u8).to_ascii_lowercase() {
            b's' => register::<f32>,
            b'd' => register::<f64>,
            b'c' => register::<Complex<f32>>,
            b'z' => register::<Complex<f64>>,
            other => bail!("the type is {:?}: use 's', 'd', 'c' or 'z'", other as char),
        };
        // SAFETY: `dx_blas.h` makes the caller promise what `register_raw` requires.
        unsafe { register(library, a, sizes([rows, cols, ld])?) }
    })
}

fn on_part(symbol: &str, action: fn(Part) -> Action, part: c_int, shape: [c_int; 2], a: *const c_void) -> c_int {
    status(symbol, |Library { scope, registry, .. }| {
        let known = Flag::Code(part).triangle().map(Part::from).or((part == ALL).then_some(Part::All));
        let part =
            known.with_context(|| format!("the part is {part}: use DX_BLAS_UPPER, DX_BLAS_LOWER or DX_BLAS_ALL"))?;
        let (shape, (_, matrix, start)) = (sizes(shape)?, find(registry, a.addr())?);
        matrix.handle.act(scope, action(part), start, shape)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dx_blas_pin_async(a: *const c_void) -> c_int {
    on_part("dx_blas_pin_async", |_| Action::Pin, ALL, [0, 0], a)
}

#[unsafe(no_mangle)]
extern "C" fn dx_blas_make_coherent_async(part: c_int, rows: c_int, cols: c_int, a: *const c_void) -> c_int {
    on_part("dx_blas_make_coherent_async", Action::MakeCoherent, part, [rows, cols], a)
}

#[unsafe(no_mangle)]
extern "C" fn dx_blas_acquire(part: c_int, rows: c_int, cols: c_int, a: *const c_void) -> c_int {
    on_part("dx_blas_acquire", Action::Acquire, part, [rows, cols], a)
}

#[unsafe(no_mangle)]
extern "C" fn dx_blas_sync() -> c_int {
    status("dx_blas_sync", |library| Ok(library.scope.sync()?))
}

#[unsafe(no_mangle)]
extern "C" fn dx_blas_release(a: *const c_void) -> c_int {
    status("dx_blas_release", |Library { scope, registry, .. }| {
        let (first, matrix, _) = find(registry, a.addr())?;
        let released = matrix.handle.act(scope, Action::Release, [0, 0], [0, 0]);
        registry.remove(&first);
        released
    })
}

#[unsafe(no_mangle)]
extern "C" fn dx_blas_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
