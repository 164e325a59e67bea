//! Asynchronous BLAS 3 on matrices in host memory, across devices.
//!
//! A [`Context`] owns the devices. Inside its [`Scope`], each call is cut into tasks on square tiles, and returns at
//! once. The results are the same as if the calls had run in sequence. Leaving the scope waits for all calls, and
//! writes their results back to host memory.
//!
//! ```
//! use dx_blas::tiled::{Context, Options};
//! use dx_blas::{Diagonal, Side, Triangle};
//!
//! let (a, b, mut x) = ([2.0, 1.0, 0.0, 4.0], [3.0, 5.0], [f64::NAN; 2]);
//! Context::new(Options::default())?.scope(|scope| {
//!     let (a, b) = (scope.register(&a, 2, 2, 2)?, scope.register(&b, 2, 1, 2)?);
//!     let x = scope.register_mut(&mut x, 2, 1, 2)?;
//!     scope.gemm(1.0, a, b, 0.0, x)?;
//!     scope.trsm(Side::Left, Triangle::Lower, Diagonal::NonUnit, 10.0, a, x)
//! })?;
//! assert_eq!(x, [30.0, 50.0]);
//! # Ok::<(), dx_blas::tiled::Error>(())
//! ```

mod algorithms;
mod compute;
mod context;
mod error;
mod links;
mod matrix;
mod number;
mod options;
mod part;
mod report;
mod routines;
mod runtime;
mod scope;
mod task;
mod view;

pub use context::Context;
pub use error::Error;
pub use links::Links;
pub use matrix::HostMatrix;
pub use number::Number;
pub use options::{Failure, MathMode, Options, Routing};
pub use part::Part;
pub use report::{Counters, Place, Timeline};
pub use scope::Scope;

type Result<T> = std::result::Result<T, Error>;
