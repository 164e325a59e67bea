//! The settings of a product.

/// How fp8 products are summed. Other types ignore this setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accumulation {
    /// Sums in full `f32` precision.
    #[default]
    Full,
    /// Sums in the tensor cores' own precision of about 14 bits, if that is faster.
    Fast,
}

/// Asks for products of f32, f64 and their complex types to be emulated on int8 tensor cores (Ozaki's scheme II), where
/// that is faster than the native product. [`Self::plan`] tells whether it is.
///
/// The error of each element is then at most `8 * 2^(1 - bits)` times that element of `|A| |B|`, plus the roundings of
/// the result, where `bits` is the number of mantissa bits. If that bound cannot be guaranteed, as with an infinity, a
/// NaN, many zeros or widely spread exponents, the device computes the native product instead.
///
/// ```
/// use dx::prelude::*;
/// use dx_blas::{Emulation, GemmOptions, gemm_with};
///
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[1.0 + f32::EPSILON, -1.0])?, Layout::row_major(1, 2))?;
/// let b = Matrix::new(device.upload(&[1.0 - f32::EPSILON, 1.0])?, Layout::col_major(2, 1))?;
/// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
/// gemm_with(GemmOptions::default().with_emulation(Emulation::default().eager()), 1.0, &a, &b, 0.0, &mut c)?;
/// assert_eq!(c.memory().to_vec()?, [-f32::EPSILON * f32::EPSILON]); // A sum in f32 gives zero.
/// # Ok::<(), dx::Error>(())
/// ```
///
/// It also serves a pipeline of your own whose description has [`RequiredMantissaBits`](dx::RequiredMantissaBits):
///
/// ```
/// use dx::prelude::*;
///
/// type G = Blas<(Size<32, 32, 8>, RequiredMantissaBits<24>, BlockDim<128>, Sm<90>)>;
///
/// #[kernel(sm = 90)]
/// fn magnitudes(pipeline: TilePipeline<G>, c: Output<f32>) {
///     pipeline.run(|tile, sum| tile.store(&sum.map(f32::abs), c));
/// }
///
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[1.0 + f32::EPSILON, -1.0])?, Layout::row_major(1, 2))?;
/// let b = Matrix::new(device.upload(&[1.0 - f32::EPSILON, 1.0])?, Layout::col_major(2, 1))?;
/// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
/// let (launcher, emulation) = (magnitudes::on(&device)?, dx_blas::Emulation::default().eager());
/// let pipeline = Pipeline::emulated(&launcher, &a, &b, &emulation)?;
/// launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
/// assert_eq!(c.memory().to_vec()?, [f32::EPSILON * f32::EPSILON]);
/// # Ok::<(), dx::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Emulation {
    pub(super) mantissa_bits: Option<u32>,
    pub(super) workspace_limit: usize,
    pub(super) is_eager: bool,
}

impl Default for Emulation {
    fn default() -> Self {
        Self { mantissa_bits: None, workspace_limit: 8 << 30, is_eager: false }
    }
}

impl Emulation {
    /// Sets the accuracy, in mantissa bits. Fewer bits need fewer int8 products. The default is the type's full
    /// precision: 24 bits for f32, and 53 for f64.
    pub fn with_mantissa_bits(self, bits: u32) -> Self {
        Self { mantissa_bits: Some(bits), ..self }
    }

    /// Limits the bytes of temporary device memory, to 8 GiB by default. A product that needs more is cut into pieces.
    pub fn with_workspace_limit(self, bytes: usize) -> Self {
        Self { workspace_limit: bytes, ..self }
    }

    /// Emulates even where the native product is faster.
    pub fn eager(self) -> Self {
        Self { is_eager: true, ..self }
    }
}

/// The settings of [`gemm_with`](crate::gemm_with).
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct GemmOptions {
    pub(super) accumulation: Accumulation,
    pub(super) emulation: Option<Emulation>,
}

impl GemmOptions {
    /// Sets how fp8 products are summed. Other types ignore it.
    pub fn with_accumulation(mut self, accumulation: Accumulation) -> Self {
        self.accumulation = accumulation;
        self
    }

    /// Lets products of f32, f64 and their complex types be emulated. Other types ignore it.
    pub fn with_emulation(self, emulation: Emulation) -> Self {
        Self { emulation: Some(emulation), ..self }
    }
}
