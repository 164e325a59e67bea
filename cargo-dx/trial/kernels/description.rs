//! `cargo dx try` writes the user's description in place of this one.

use dx::prelude::*;

pub type Product = Blas<(Size<16, 8, 8>, Sm<75>)>;
pub const SOURCE: &str = "Blas<(Size<16, 8, 8>, Sm<75>)>";
