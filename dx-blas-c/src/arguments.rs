//! The arguments of any routine in any convention: their checks, and the call that they stand for.

use anyhow::Result;
use dx_blas::tiled::{HostMatrix, Number, Scope};
use dx_blas::{Diagonal, Side, Triangle};
use std::ffi::c_int;

pub type Handle<T> = HostMatrix<'static, T>;
pub type OpenScope = Scope<'static, 'static>;

#[derive(Clone, Copy, PartialEq)]
pub enum Routine {
    Gemm,
    Gemmt,
    Symm,
    Hemm,
    Syrk,
    Herk,
    Syr2k,
    Her2k,
    Trmm,
    Trsm,
}

/// A choice, as Fortran or as CBLAS spells it.
#[derive(Clone, Copy)]
pub enum Flag {
    Letter(u8),
    Code(c_int),
}

impl Flag {
    /// The flag's index in `letters`. The CBLAS codes of those letters count up from `first_code`.
    fn among(self, letters: &[u8], first_code: c_int) -> Option<usize> {
        match self {
            Self::Letter(letter) => letters.iter().position(|known| known.eq_ignore_ascii_case(&letter)),
            Self::Code(code) => usize::try_from(code.checked_sub(first_code)?).ok().filter(|&at| at < letters.len()),
        }
    }

    fn is_row_major(self) -> Option<bool> {
        self.among(b"RC", 101).map(|at| at == 0)
    }

    pub fn transpose(self) -> Option<Transpose> {
        self.among(b"NTC", 111).map(|at| [Transpose::No, Transpose::Plain, Transpose::Conjugate][at])
    }

    pub fn triangle(self) -> Option<Triangle> {
        self.among(b"UL", 121).map(|at| [Triangle::Upper, Triangle::Lower][at])
    }

    fn diagonal(self) -> Option<Diagonal> {
        self.among(b"NU", 131).map(|at| [Diagonal::NonUnit, Diagonal::Unit][at])
    }

    pub fn side(self) -> Option<Side> {
        self.among(b"LR", 141).map(|at| [Side::Left, Side::Right][at])
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transpose {
    No,
    Plain,
    Conjugate,
}

/// The fields have the names of the parameters. Those that a routine lacks keep a valid default.
pub struct Arguments<T: Number> {
    pub routine: Routine,
    pub layout: Flag,
    pub side: Flag,
    pub uplo: Flag,
    pub transa: Flag,
    pub transb: Flag,
    pub diag: Flag,
    pub m: c_int,
    pub n: c_int,
    pub k: c_int,
    pub alpha: T,
    pub beta: T,
    pub real_alpha: T::Real,
    pub real_beta: T::Real,
    pub a: *mut T,
    pub b: *mut T,
    pub c: *mut T,
    pub lda: c_int,
    pub ldb: c_int,
    pub ldc: c_int,
}

/// A column-major matrix in the caller's memory.
pub struct Stored<T> {
    pub name: &'static str,
    pub first: *mut T,
    pub shape: [usize; 2],
    pub ld: usize,
}

/// Unwraps a value that `first_invalid` has already checked.
fn checked<V>(value: Option<V>) -> V {
    value.expect("the arguments were checked")
}

impl<T: Number> Arguments<T> {
    pub fn new(routine: Routine) -> Self {
        let ([layout, side, uplo, transa, transb, diag], [m, n, k, lda, ldb, ldc]) =
            (b"CLLNNN".map(Flag::Letter), [0; 6]);
        let ([alpha, beta], [real_alpha, real_beta]) = ([T::ZERO; 2], [<T::Real as dx::Element>::ZERO; 2]);
        let [a, b, c] = [std::ptr::null_mut(); 3];
        Self {
            routine,
            layout,
            side,
            uplo,
            transa,
            transb,
            diag,
            m,
            n,
            k,
            alpha,
            beta,
            real_alpha,
            real_beta,
            a,
            b,
            c,
            lda,
            ldb,
            ldc,
        }
    }

    /// The index in `names` of the first parameter that has a bad value.
    pub fn first_invalid(&self, names: &[&str]) -> Option<usize> {
        let refused = match self.routine {
            Routine::Syrk | Routine::Syr2k if T::TYPE.complex => Some(Transpose::Conjugate),
            Routine::Herk | Routine::Her2k => Some(Transpose::Plain),
            _ => None,
        };
        let is_valid = |name: &str| match name {
            "layout" => self.layout.is_row_major().is_some(),
            "side" => self.side.side().is_some(),
            "uplo" => self.uplo.triangle().is_some(),
            "transa" => self.transa.transpose().is_some_and(|transpose| Some(transpose) != refused),
            "transb" => self.transb.transpose().is_some(),
            "diag" => self.diag.diagonal().is_some(),
            "m" => self.m >= 0,
            "n" => self.n >= 0,
            "k" => self.k >= 0,
            "a" | "b" | "c" => {
                let (Stored { first, shape, .. }, is_output) = (self.stored(name), name == self.output());
                !first.is_null() || shape.contains(&0) || self.is_empty() || !(is_output || self.reads_inputs())
            }
            "lda" | "ldb" | "ldc" => self.stored(&name[2..]).ld >= self.stored(&name[2..]).shape[0].max(1),
            _ => true,
        };
        names.iter().position(|name| !is_valid(name))
    }

    pub fn reads_inputs(&self) -> bool {
        self.alpha != T::ZERO || self.real_alpha != <T::Real as dx::Element>::ZERO
    }

    fn output(&self) -> &'static str {
        if matches!(self.routine, Routine::Trmm | Routine::Trsm) { "b" } else { "c" }
    }

    fn is_empty(&self) -> bool {
        self.shape(self.output()).0.contains(&0)
    }

    /// The shape of a matrix as the formula uses it, and the transposition that is applied to the stored matrix.
    fn shape(&self, name: &str) -> ([usize; 2], Transpose) {
        use Routine::*;
        let [m, n, k] = [self.m, self.n, self.k].map(|extent| extent as usize);
        let m = if matches!(self.routine, Gemmt | Syrk | Herk | Syr2k | Her2k) { n } else { m };
        let order = if checked(self.side.side()) == Side::Left { m } else { n };
        let [of_a, of_b] = [self.transa, self.transb].map(|flag| checked(flag.transpose()));
        match (name, self.routine) {
            ("a", Symm | Hemm | Trmm | Trsm) => ([order; 2], of_a),
            ("a", _) | ("b", Syr2k | Her2k) => ([m, k], of_a),
            ("b", Gemm | Gemmt) => ([k, n], of_b),
            _ => ([m, n], Transpose::No),
        }
    }

    fn stored(&self, name: &str) -> Stored<T> {
        let ([rows, cols], transpose) = self.shape(name);
        let is_exchanged = (transpose != Transpose::No) != checked(self.layout.is_row_major());
        let (name, first, ld) = match name {
            "a" => ("A", self.a, self.lda),
            "b" => ("B", self.b, self.ldb),
            _ => ("C", self.c, self.ldc),
        };
        Stored { name, first, shape: if is_exchanged { [cols, rows] } else { [rows, cols] }, ld: ld.max(0) as usize }
    }

    /// Submits the call to the scope. `find` returns the handle of each matrix, and is called for the result first.
    pub fn submit(
        &self,
        scope: &mut OpenScope,
        mut find: impl FnMut(&mut OpenScope, Stored<T>) -> Result<Handle<T>>,
    ) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut operand = |name: &str, output: Option<Handle<T>>| {
            let (shape, transpose) = self.shape(name);
            // If K is zero, an input's address may be invalid, so use an empty part of the output instead.
            if let Some(output) = output.filter(|_| shape.contains(&0)) {
                return Ok(output.submatrix(0..shape[0], 0..shape[1])?);
            }
            let stored = find(scope, self.stored(name))?;
            let matrix = if checked(self.layout.is_row_major()) { stored.transposed() } else { stored };
            Result::<_>::Ok(match transpose {
                Transpose::No => matrix,
                Transpose::Plain => matrix.transposed(),
                Transpose::Conjugate => matrix.adjoint(),
            })
        };
        let c = operand(self.output(), None)?;
        let a = operand("a", Some(c))?;
        let has_b = self.output() == "c" && !matches!(self.routine, Routine::Syrk | Routine::Herk);
        let b = if has_b { operand("b", Some(c))? } else { a };

        let Self { alpha, beta, real_alpha, real_beta, .. } = *self;
        let (side, uplo, diagonal) =
            (checked(self.side.side()), checked(self.uplo.triangle()), checked(self.diag.diagonal()));
        let is_lower = (uplo == Triangle::Lower) == (self.transa.transpose() == Some(Transpose::No));
        let triangle_of_a = if is_lower { Triangle::Lower } else { Triangle::Upper };
        Ok(match self.routine {
            Routine::Gemm => scope.gemm(alpha, a, b, beta, c),
            Routine::Gemmt => scope.gemmt(uplo, alpha, a, b, beta, c),
            Routine::Symm => scope.symm(side, uplo, alpha, a, b, beta, c),
            Routine::Hemm => scope.hemm(side, uplo, alpha, a, b, beta, c),
            Routine::Syrk => scope.syrk(uplo, alpha, a, beta, c),
            Routine::Herk => scope.herk(uplo, real_alpha, a, real_beta, c),
            Routine::Syr2k => scope.syr2k(uplo, alpha, a, b, beta, c),
            Routine::Her2k => scope.her2k(uplo, alpha, a, b, real_beta, c),
            Routine::Trmm => scope.trmm(side, triangle_of_a, diagonal, alpha, a, c),
            Routine::Trsm => scope.trsm(side, triangle_of_a, diagonal, alpha, a, c),
        }?)
    }
}
