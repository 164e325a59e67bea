//! Inline PTX that users write for their own kernels.

/// Defines a function that runs the given PTX on a GPU, and its Rust body on the CPU executor.
///
/// In the PTX, `{0}` is the result, and `{1}`, `{2}` and so on are the parameters, all of which it must use. Each has
/// the type `u16`, `i16`, `u32`, `i32`, `f32`, `u64`, `i64` or `f64`. Use the macro in the module with the kernels.
///
/// Nothing checks that the PTX and the body agree, so test the kernel on a GPU too. Errors in the PTX appear only when
/// the driver or ptxas assembles it, for example in `cargo dx resources`.
///
/// # Safety
/// The PTX must only compute its result from its parameters. It must not touch memory, jump out, or involve other
/// threads, because the compiler may move, merge or drop it.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// dx::inline_ptx! {
///     /// The bits of `x` where `mask` is set, and elsewhere those of `y`.
///     fn blend(mask: u32, x: u32, y: u32) -> u32 = unsafe "lop3.b32 {0}, {1}, {2}, {3}, 0xca;" {
///         mask & x | !mask & y
///     }
/// }
///
/// #[kernel(block = 1)]
/// fn use_it(out: GlobalVectorMut<u32>) {
///     out.set(0, blend(0xff00, 0x1234, 0xabcd));
/// }
///
/// let device = Device::cpu();
/// let mut out = device.zeros(1)?;
/// use_it::launch(&device, 1, (&mut out,))?;
/// assert_eq!(out.to_vec()?, [0x12cd]);
/// # Ok::<(), dx::Error>(())
/// ```
#[macro_export]
macro_rules! inline_ptx {
    ($($(#[$attribute:meta])* $visibility:vis fn $name:ident($($parameter:ident: $type:ident),* $(,)?) -> $result:ident
        = $unsafe:ident $ptx:literal $twin:block)*) => {$(
        $(#[$attribute])*
        #[inline(always)]
        $visibility fn $name($($parameter: $type),*) -> $result {
            #[cfg(target_os = "cuda")]
            $unsafe {
                let result: $result;
                $crate::with_registers!($ptx [] out result $result $(in $parameter $type)*);
                result
            }
            #[cfg(not(target_os = "cuda"))]
            $twin
        }
    )*};
}

/// Gives each operand the register class that its type needs, and then emits the `asm!`.
#[doc(hidden)]
#[macro_export]
macro_rules! with_registers {
    ($ptx:literal [$($operands:tt)*]) => { ::core::arch::asm!($ptx, $($operands)* options(pure, nomem, nostack)) };
    ($ptx:literal $done:tt $way:tt $name:ident u16 $($rest:tt)*) => {
        $crate::with_registers!($ptx $done $way $name i16 $($rest)*)
    };
    ($ptx:literal $done:tt $way:tt $name:ident u32 $($rest:tt)*) => {
        $crate::with_registers!($ptx $done $way $name i32 $($rest)*)
    };
    ($ptx:literal $done:tt $way:tt $name:ident f32 $($rest:tt)*) => {
        $crate::with_registers!($ptx $done $way $name i32 $($rest)*)
    };
    ($ptx:literal $done:tt $way:tt $name:ident u64 $($rest:tt)*) => {
        $crate::with_registers!($ptx $done $way $name i64 $($rest)*)
    };
    ($ptx:literal $done:tt $way:tt $name:ident f64 $($rest:tt)*) => {
        $crate::with_registers!($ptx $done $way $name i64 $($rest)*)
    };
    ($ptx:literal [$($done:tt)*] $way:tt $name:ident i16 $($rest:tt)*) => {
        $crate::with_registers!($ptx [$($done)* $way(reg16) $name,] $($rest)*)
    };
    ($ptx:literal [$($done:tt)*] $way:tt $name:ident i32 $($rest:tt)*) => {
        $crate::with_registers!($ptx [$($done)* $way(reg32) $name,] $($rest)*)
    };
    ($ptx:literal [$($done:tt)*] $way:tt $name:ident i64 $($rest:tt)*) => {
        $crate::with_registers!($ptx [$($done)* $way(reg64) $name,] $($rest)*)
    };
    ($ptx:literal $done:tt $way:tt $name:ident $other:ident $($rest:tt)*) => {
        ::core::compile_error!(::core::concat!(
            "PTX has no register for `", ::core::stringify!($other), "`: use an integer of 16 to 64 bits, f32 or f64"
        ))
    };
}
