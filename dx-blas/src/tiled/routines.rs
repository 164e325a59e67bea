//! The ten routines. A transposed or conjugated operand is a handle's `transposed` or `adjoint`.

use super::Result;
use super::algorithms::{Algorithm, Call};
use super::error::Error;
use super::matrix::HostMatrix;
use super::number::Number;
use super::part::Part;
use super::scope::Scope;
use super::task::{Operand, Scale};
use super::view::View;
use crate::kernels::tiles::Structure;
use crate::solve::trsm::Diagonal;
use crate::solve::trsm::{Side, Triangle};
use dx::convert;

/// Each routine returns at once. If `alpha` is zero its inputs are not read, and if `beta` is zero `c` is not read. A
/// [`Triangle`] refers to the handle as it is passed, after any transposition. The other triangle has no effect, and
/// keeps its values.
///
/// # Errors
/// Each returns an error if the shapes do not match, if the result is read-only, is conjugated or shares elements with
/// an input, or if the tiles are too large for the cache. [`Self::sync`] returns the failures that happen later.
impl<'scope> Scope<'scope, '_> {
    /// `c = alpha a b + beta c`.
    pub fn gemm<T: Number>(
        &mut self,
        alpha: T,
        a: HostMatrix<'scope, T>,
        b: HostMatrix<'scope, T>,
        beta: T,
        c: HostMatrix<'scope, T>,
    ) -> Result<()> {
        self.submit(general("gemm", Part::All, [alpha, beta].map(convert), [a.view, b.view, c.view])?)
    }

    /// `c = alpha a b + beta c`, on one triangle of a square `c`.
    pub fn gemmt<T: Number>(
        &mut self,
        triangle: Triangle,
        alpha: T,
        a: HostMatrix<'scope, T>,
        b: HostMatrix<'scope, T>,
        beta: T,
        c: HostMatrix<'scope, T>,
    ) -> Result<()> {
        self.submit(general("gemmt", triangle.into(), [alpha, beta].map(convert), [a.view, b.view, c.view])?)
    }

    /// `c = alpha a b + beta c`, or `alpha b a + beta c` with `Side::Right`, for a symmetric `a` stored in `triangle`.
    #[expect(clippy::too_many_arguments, reason = "they are those of the BLAS")]
    pub fn symm<T: Number>(
        &mut self,
        side: Side,
        triangle: Triangle,
        alpha: T,
        a: HostMatrix<'scope, T>,
        b: HostMatrix<'scope, T>,
        beta: T,
        c: HostMatrix<'scope, T>,
    ) -> Result<()> {
        let a = Operand::new(a.view, Structure::of(triangle.into()).mirrored(false));
        self.submit(mirrored("symm", side, [alpha, beta].map(convert), a, b.view, c.view)?)
    }

    /// The same as [`Self::symm`], for a Hermitian `a`. The imaginary parts of its diagonal are taken to be zero.
    #[expect(clippy::too_many_arguments, reason = "they are those of the BLAS")]
    pub fn hemm<T: Number>(
        &mut self,
        side: Side,
        triangle: Triangle,
        alpha: T,
        a: HostMatrix<'scope, T>,
        b: HostMatrix<'scope, T>,
        beta: T,
        c: HostMatrix<'scope, T>,
    ) -> Result<()> {
        let a = Operand::new(a.view, Structure::of(triangle.into()).mirrored(true));
        self.submit(mirrored("hemm", side, [alpha, beta].map(convert), a, b.view, c.view)?)
    }

    /// `c = alpha a aᵀ + beta c`, on one triangle of `c`.
    pub fn syrk<T: Number>(
        &mut self,
        triangle: Triangle,
        alpha: T,
        a: HostMatrix<'scope, T>,
        beta: T,
        c: HostMatrix<'scope, T>,
    ) -> Result<()> {
        self.submit(rank_update("syrk", triangle, false, [alpha, beta].map(convert), a.view, None, c.view)?)
    }

    /// The same as [`Self::syrk`], with the conjugate transpose: `c = alpha a aᴴ + beta c`. The diagonal of `c` is
    /// taken to be real, and stays real.
    pub fn herk<T: Number>(
        &mut self,
        triangle: Triangle,
        alpha: T::Real,
        a: HostMatrix<'scope, T>,
        beta: T::Real,
        c: HostMatrix<'scope, T>,
    ) -> Result<()> {
        self.submit(rank_update("herk", triangle, true, [alpha, beta].map(convert), a.view, None, c.view)?)
    }

    /// `c = alpha a bᵀ + alpha b aᵀ + beta c`, on one triangle of `c`.
    pub fn syr2k<T: Number>(
        &mut self,
        triangle: Triangle,
        alpha: T,
        a: HostMatrix<'scope, T>,
        b: HostMatrix<'scope, T>,
        beta: T,
        c: HostMatrix<'scope, T>,
    ) -> Result<()> {
        self.submit(rank_update("syr2k", triangle, false, [alpha, beta].map(convert), a.view, Some(b.view), c.view)?)
    }

    /// The same as [`Self::syr2k`], with conjugate transposes: `c = alpha a bᴴ + conj(alpha) b aᴴ + beta c`. The
    /// diagonal of `c` is taken to be real, and stays real.
    pub fn her2k<T: Number>(
        &mut self,
        triangle: Triangle,
        alpha: T,
        a: HostMatrix<'scope, T>,
        b: HostMatrix<'scope, T>,
        beta: T::Real,
        c: HostMatrix<'scope, T>,
    ) -> Result<()> {
        let scales = [convert(alpha), convert(beta)];
        self.submit(rank_update("her2k", triangle, true, scales, a.view, Some(b.view), c.view)?)
    }

    /// `b = alpha a b`, or `alpha b a` with `Side::Right`, for a triangular `a`.
    pub fn trmm<T: Number>(
        &mut self,
        side: Side,
        triangle: Triangle,
        diagonal: Diagonal,
        alpha: T,
        a: HostMatrix<'scope, T>,
        b: HostMatrix<'scope, T>,
    ) -> Result<()> {
        let (a, output) = from_the_left("trmm", side, triangular(a.view, triangle, diagonal), b.view)?;
        self.submit(Call { routine: "trmm", algorithm: Algorithm::Multiply { alpha: convert(alpha), a }, output })
    }

    /// `b = alpha inverse(a) b`, or `alpha b inverse(a)` with `Side::Right`, for a triangular `a`. A singular `a` gives
    /// infinities or NaN.
    pub fn trsm<T: Number>(
        &mut self,
        side: Side,
        triangle: Triangle,
        diagonal: Diagonal,
        alpha: T,
        a: HostMatrix<'scope, T>,
        b: HostMatrix<'scope, T>,
    ) -> Result<()> {
        let (a, output) = from_the_left("trsm", side, triangular(a.view, triangle, diagonal), b.view)?;
        self.submit(Call { routine: "trsm", algorithm: Algorithm::Solve { alpha: convert(alpha), a }, output })
    }
}

fn require(routine: &'static str, name: &'static str, view: View, expected: [usize; 2]) -> Result<()> {
    if view.shape == expected { Ok(()) } else { Err(Error::Shape { routine, name, expected, found: view.shape }) }
}

fn general(routine: &'static str, part: Part, [alpha, beta]: [Scale; 2], [a, b, c]: [View; 3]) -> Result<Call> {
    let ([m, n], k) = (c.shape, a.shape[1]);
    require(routine, "C", c, [m, if part == Part::All { n } else { m }])?;
    require(routine, "A", a, [m, k])?;
    require(routine, "B", b, [k, n])?;
    let algorithm = Algorithm::Sum { products: vec![(alpha, Operand::full(a), b)], beta };
    Ok(Call { routine, algorithm, output: Operand::new(c, Structure::of(part)) })
}

fn triangular(a: View, triangle: Triangle, diagonal: Diagonal) -> Operand {
    Operand::new(a, Structure { is_unit: diagonal == Diagonal::Unit, ..Structure::of(triangle.into()) })
}

/// Returns `a` and `b` for a product with `a` on the left, by transposing both if `side` is `Right`.
fn from_the_left(routine: &'static str, side: Side, a: Operand, b: View) -> Result<(Operand, Operand)> {
    let (a, b) = if side == Side::Left { (a, b) } else { (a.transposed(), b.transposed()) };
    let as_passed = if side == Side::Left { a.view } else { a.view.transposed() };
    require(routine, "A", as_passed, [b.shape[0]; 2]).map(|()| (a, Operand::full(b)))
}

fn mirrored(
    routine: &'static str,
    side: Side,
    [alpha, beta]: [Scale; 2],
    a: Operand,
    b: View,
    c: View,
) -> Result<Call> {
    require(routine, "B", b, c.shape)?;
    let (b, (a, output)) = (from_the_left(routine, side, a, b)?.1.view, from_the_left(routine, side, a, c)?);
    Ok(Call { routine, algorithm: Algorithm::Sum { products: vec![(alpha, a, b)], beta }, output })
}

fn rank_update(
    routine: &'static str,
    triangle: Triangle,
    is_hermitian: bool,
    [alpha, beta]: [Scale; 2],
    a: View,
    b: Option<View>,
    c: View,
) -> Result<Call> {
    let (n, k) = (c.shape[0], a.shape[1]);
    require(routine, "C", c, [n, n])?;
    require(routine, "A", a, [n, k])?;
    let product =
        |alpha, left, right: View| (alpha, Operand::full(left), right.transposed().conjugated_if(is_hermitian));
    let mut products = vec![product(alpha, a, b.unwrap_or(a))];
    if let Some(b) = b {
        require(routine, "B", b, [n, k])?;
        products.push(product(if is_hermitian { alpha.conj() } else { alpha }, b, a));
    }
    let output = Operand::new(c, Structure { is_hermitian, ..Structure::of(triangle.into()) });
    Ok(Call { routine, algorithm: Algorithm::Sum { products, beta }, output })
}
