//! Floating-point products from exact int8 products, by the Chinese remainder theorem (Ozaki's scheme II).
//!
//! Each row of A and each column of B is called a *line*. A line is scaled by a power of two and rounded to integers.
//! Its 2-norm is then at most [`moduli::NORMS`], so no dot product reaches half the product of the moduli. The integers
//! are multiplied exactly, once for each modulus, and the theorem joins the residues into the exact product. So the
//! only errors are the rounding of the lines and that of the result.
//!
//! A complex product takes three real ones for each modulus: of the real parts, the imaginary parts, and their sums.

// In the order in which they run.
pub mod moduli;

pub mod survey;

pub mod decide;

pub mod residues;
