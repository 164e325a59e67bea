//! Each routine in each type. Those of the BLAS have three names: Fortran's, that of CBLAS, and an asynchronous one.

use crate::arguments::{Arguments, Flag, Routine};
use crate::asynchronous;
use crate::cholesky::{CholeskyArguments, CholeskyRoutine};
use crate::lu::{LuArguments, LuRoutine};
use crate::next::Function;
use crate::symbol::Symbol;
use dx::{Complex, Element};
use std::ffi::{CStr, c_int, c_long};

/// How each kind of parameter is passed.
trait Convention<T: Element> {
    type Flag;
    /// M, N, K and the like.
    type Size;
    type Int;
    type Ints;
    type Scale;
    type Real;
    type Matrix;
}

/// Fortran passes the lengths of its strings after the other arguments. They are not read.
struct Fortran;
/// CBLAS passes each integer in a whole register or stack slot. All 64 bits are forwarded, as the next BLAS may have
/// 64-bit integers.
struct Cblas;

macro_rules! conventions {
    ($($T:ty: $Real:ty, $Scale:ty;)*) => {$(
        impl Convention<$T> for Fortran {
            type Flag = *const u8;
            type Size = *const c_int;
            type Int = *const c_int;
            type Ints = *mut c_int;
            type Scale = *const $T;
            type Real = *const $Real;
            type Matrix = *mut $T;
        }

        impl Convention<$T> for Cblas {
            type Flag = c_int;
            type Size = c_long;
            type Int = c_long;
            type Ints = *mut c_int;
            type Scale = $Scale;
            type Real = $Real;
            type Matrix = *mut $T;
        }
    )*};
}

conventions! {
    f32: f32, f32;
    f64: f64, f64;
    Complex<f32>: f32, *const Complex<f32>;
    Complex<f64>: f64, *const Complex<f64>;
}

/// A parameter that passes a `V`, by value or by pointer.
trait Passed<V> {
    /// # Safety
    /// If it points to the value, that must be readable.
    unsafe fn value(self) -> V;
}

impl<V> Passed<V> for V {
    unsafe fn value(self) -> V {
        self
    }
}

impl<V> Passed<V> for *const V {
    unsafe fn value(self) -> V {
        // SAFETY: the caller guarantees that the pointer is readable.
        unsafe { self.read_unaligned() }
    }
}

impl Passed<Flag> for *const u8 {
    unsafe fn value(self) -> Flag {
        // SAFETY: the caller guarantees that the pointer is readable.
        Flag::Letter(unsafe { *self })
    }
}

impl Passed<Flag> for c_int {
    unsafe fn value(self) -> Flag {
        Flag::Code(self)
    }
}

impl Passed<c_int> for c_long {
    unsafe fn value(self) -> c_int {
        self as c_int
    }
}

const fn c_name(terminated: &'static str) -> &'static CStr {
    let Ok(name) = CStr::from_bytes_with_nul(terminated.as_bytes()) else { panic!("a name ends with its only zero") };
    name
}

/// The value of a size parameter as a `u32`, so that a negative one is large. Any other parameter gives zero.
macro_rules! size {
    (Size $name:ident) => {
        Passed::<c_int>::value($name) as u32
    };
    ($other:ident $name:ident) => {
        0
    };
}

/// Calls `$function` with the arguments, and for Fortran then with the length of each flag.
macro_rules! forward {
    ($function:ident, Fortran, ($($passed:tt)*), Flag $($rest:ident)*) => {
        forward!($function, Fortran, ($($passed)* 1_usize => usize,), $($rest)*)
    };
    ($function:ident, $Convention:ident, $passed:tt, $other:ident $($rest:ident)*) => {
        forward!($function, $Convention, $passed, $($rest)*)
    };
    ($function:ident, $Convention:ident, ($($value:expr => $Type:ty,)*),) => {
        std::mem::transmute::<Function, unsafe extern "C" fn($($Type),*)>($function)($($value),*)
    };
}

macro_rules! export_blocking {
    ($symbol:expr, [$($alias:expr)?], $Convention:ident, $T:ty, $new:expr, $($name:ident: $kind:ident)*) => {
        const _: () = {
            static SYMBOL: Symbol = Symbol::new(&[c_name(concat!($symbol, "\0")) $(, c_name(concat!($alias, "\0")))?]);
            inventory::submit!(&SYMBOL);

            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_LOAD: extern "C" fn() = {
                extern "C" fn at_load() {
                    SYMBOL.at_load();
                }
                at_load
            };

            /// Out of line, so that it adds nothing to the cost of a small forwarded call.
            #[inline(never)]
            #[allow(clippy::too_many_arguments)]
            unsafe fn dispatch($($name: <$Convention as Convention<$T>>::$kind),*) -> Option<Function> {
                let mut arguments = $new;
                // SAFETY: the caller of `routine` passes readable scalars, and matrices as large as it says.
                unsafe {
                    $(arguments.$name = Passed::value($name);)*
                    SYMBOL.dispatch(&[$(stringify!($name)),*], &arguments)
                }
            }

            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn routine($($name: <$Convention as Convention<$T>>::$kind),*) {
                // SAFETY: the BLAS requires readable scalars, and matrices as large as the arguments say. The next
                // BLAS's routine has the same parameters.
                unsafe {
                    let next = match SYMBOL.shortcut(0_u32$(.max(size!($kind $name)))*) {
                        None => dispatch($($name),*),
                        next => next,
                    };
                    let Some(next) = next else { return };
                    forward!(next, $Convention, ($($name => <$Convention as Convention<$T>>::$kind,)*), $($kind)*)
                }
            }
        };
    };
}

macro_rules! export_asynchronous {
    ($symbol:expr, $T:ty, $new:expr, $($name:ident: $kind:ident)*) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn routine($($name: <Cblas as Convention<$T>>::$kind),*) -> c_int {
                let mut arguments = $new;
                // SAFETY: the header asks for readable scalars.
                unsafe { $(arguments.$name = Passed::value($name);)* }
                asynchronous::run($symbol, &[$(stringify!($name)),*], &arguments)
            }
        };
    };
}

macro_rules! in_each_type {
    ($export:ident $name:literal $(or $alias:literal)?, $routine:ident all $parameters:tt) => {
        $export!("s" $name [$($alias)?] f32, $routine $parameters);
        $export!("d" $name [$($alias)?] f64, $routine $parameters);
        in_each_type!($export $name $(or $alias)?, $routine complex $parameters);
    };
    ($export:ident $name:literal $(or $alias:literal)?, $routine:ident complex $parameters:tt) => {
        $export!("c" $name [$($alias)?] Complex<f32>, $routine $parameters);
        $export!("z" $name [$($alias)?] Complex<f64>, $routine $parameters);
    };
}

macro_rules! blocking {
    ($letter:literal $name:literal [$($alias:literal)?] $T:ty, $routine:ident ($($parameters:tt)*)) => {
        export_blocking!(
            concat!($letter, $name, "_"), [$(concat!($letter, $alias, "_"))?],
            Fortran, $T, Arguments::<$T>::new(Routine::$routine), $($parameters)*
        );
        export_blocking!(
            concat!("cblas_", $letter, $name), [$(concat!("cblas_", $letter, $alias))?],
            Cblas, $T, Arguments::<$T>::new(Routine::$routine), layout: Flag $($parameters)*
        );
    };
}

macro_rules! blas {
    ($letter:literal $name:literal $aliases:tt $T:ty, $routine:ident ($($parameters:tt)*)) => {
        blocking!($letter $name $aliases $T, $routine ($($parameters)*));
        export_asynchronous!(
            concat!("dx_blas_", $letter, $name, "_async"),
            $T, Arguments::<$T>::new(Routine::$routine), layout: Flag $($parameters)*
        );
    };
}

macro_rules! cholesky {
    ($letter:literal $name:literal [] $T:ty, $routine:ident ($($parameters:tt)*)) => {
        export_blocking!(
            concat!($letter, $name, "_"), [],
            Fortran, $T, CholeskyArguments::<$T>::new(CholeskyRoutine::$routine), $($parameters)*
        );
    };
}

macro_rules! lu {
    ($letter:literal $name:literal [] $T:ty, $routine:ident ($($parameters:tt)*)) => {
        export_blocking!(
            concat!($letter, $name, "_"), [], Fortran, $T, LuArguments::<$T>::new(LuRoutine::$routine), $($parameters)*
        );
    };
}

in_each_type!(blas "gemm", Gemm all (
    transa: Flag transb: Flag m: Size n: Size k: Size alpha: Scale a: Matrix lda: Int b: Matrix ldb: Int beta: Scale c: Matrix ldc: Int
));
in_each_type!(blas "gemmt" or "gemmtr", Gemmt all (
    uplo: Flag transa: Flag transb: Flag n: Size k: Size alpha: Scale a: Matrix lda: Int b: Matrix ldb: Int beta: Scale c: Matrix ldc: Int
));
// LAPACK 3.12's name for GEMMT.
in_each_type!(blocking "gemmtr" or "gemmt", Gemmt all (
    uplo: Flag transa: Flag transb: Flag n: Size k: Size alpha: Scale a: Matrix lda: Int b: Matrix ldb: Int beta: Scale c: Matrix ldc: Int
));
in_each_type!(blas "symm", Symm all (
    side: Flag uplo: Flag m: Size n: Size alpha: Scale a: Matrix lda: Int b: Matrix ldb: Int beta: Scale c: Matrix ldc: Int
));
in_each_type!(blas "hemm", Hemm complex (
    side: Flag uplo: Flag m: Size n: Size alpha: Scale a: Matrix lda: Int b: Matrix ldb: Int beta: Scale c: Matrix ldc: Int
));
in_each_type!(blas "syrk", Syrk all (
    uplo: Flag transa: Flag n: Size k: Size alpha: Scale a: Matrix lda: Int beta: Scale c: Matrix ldc: Int
));
in_each_type!(blas "herk", Herk complex (
    uplo: Flag transa: Flag n: Size k: Size real_alpha: Real a: Matrix lda: Int real_beta: Real c: Matrix ldc: Int
));
in_each_type!(blas "syr2k", Syr2k all (
    uplo: Flag transa: Flag n: Size k: Size alpha: Scale a: Matrix lda: Int b: Matrix ldb: Int beta: Scale c: Matrix ldc: Int
));
in_each_type!(blas "her2k", Her2k complex (
    uplo: Flag transa: Flag n: Size k: Size alpha: Scale a: Matrix lda: Int b: Matrix ldb: Int real_beta: Real c: Matrix ldc: Int
));
in_each_type!(blas "trmm", Trmm all (
    side: Flag uplo: Flag transa: Flag diag: Flag m: Size n: Size alpha: Scale a: Matrix lda: Int b: Matrix ldb: Int
));
in_each_type!(blas "trsm", Trsm all (
    side: Flag uplo: Flag transa: Flag diag: Flag m: Size n: Size alpha: Scale a: Matrix lda: Int b: Matrix ldb: Int
));
in_each_type!(lu "getrf", Getrf all (m: Size n: Size a: Matrix lda: Int ipiv: Ints info: Ints));
in_each_type!(lu "getrs", Getrs all (
    trans: Flag n: Size nrhs: Size a: Matrix lda: Int ipiv: Ints b: Matrix ldb: Int info: Ints
));
in_each_type!(lu "gesv", Gesv all (n: Size nrhs: Size a: Matrix lda: Int ipiv: Ints b: Matrix ldb: Int info: Ints));
in_each_type!(cholesky "potrf", Potrf all (uplo: Flag n: Size a: Matrix lda: Int info: Ints));
in_each_type!(cholesky "potrs", Potrs all (
    uplo: Flag n: Size nrhs: Size a: Matrix lda: Int b: Matrix ldb: Int info: Ints
));
in_each_type!(cholesky "posv", Posv all (
    uplo: Flag n: Size nrhs: Size a: Matrix lda: Int b: Matrix ldb: Int info: Ints
));
