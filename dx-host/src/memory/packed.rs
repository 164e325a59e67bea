//! Matrices of 4-bit codes, in the order that tensor cores want.

use super::batch::Batch;
use super::buffer::{Buffer, BufferCell, Memory, MemoryMut};
use super::matrices::{Matrices, MatricesMut};
use crate::Result;
use crate::device::Device;
use crate::error::Error;
use dx_core::{Descriptor, Quantized};
use dx_layout::Layout;

/// The packed matrices that the description `G` takes as A. See [`Packed`].
pub type PackedA<G> = Packed<Buffer<<G as Descriptor>::StoredA>>;

/// A matrix of 4-bit codes with their scales, or a batch of them, as the A of a [`Pipeline`](crate::Pipeline).
///
/// Its elements are [`PackedWord`](dx_core::PackedWord)s, whose type names the format. So it is a compile error to give
/// it to a kernel for another format. Its rows are padded to a multiple of 16, and its columns to a multiple of 128.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type Format = (Storage<i4, f16, f32>, ScalesA<f16, 1, 32>);
/// type G = Blas<(Size<64, 8, 128>, Precision<f16, f16, f32>, Format, Sm<90>)>;
///
/// #[kernel(sm = 90)]
/// fn product(pipeline: TilePipeline<G>, c: Output<f32>) {
///     pipeline.run(|tile, sum| tile.store(&sum, c));
/// }
///
/// let device = Device::cpu();
/// let scale = |_row, block| f16::from_f32([0.5, 100.0][block]);
/// let a = PackedA::<G>::from_fn(&device, 2, 33, |row, _| i4::from_f32([-8.0, 3.0][row]), scale)?;
/// let b = Matrix::new(device.upload(&[f16::ONE; 33])?, Layout::col_major(33, 1))?;
/// let mut c = Matrix::new(device.zeros(2)?, Layout::row_major(2, 1))?;
/// let launcher = product::on(&device)?;
/// let pipeline = Pipeline::new(&launcher, &a, &b)?;
/// launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
/// assert_eq!(c.memory().to_vec()?, [-8.0 * 116.0, 3.0 * 116.0]);
/// # Ok::<(), dx::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Packed<M> {
    words: Batch<M>,
    shape: [usize; 2],
}

impl<Q: Quantized> Packed<Buffer<Q>> {
    /// Packs one matrix on the host, and uploads it. `code(row, col)` gives each code. `block(row, col)` gives the
    /// scale, or `(scale, zero_point)`, of each block, and its coordinates count blocks, not codes.
    ///
    /// # Errors
    /// If the device has no room for it.
    pub fn from_fn(
        device: &Device,
        rows: usize,
        cols: usize,
        code: impl Fn(usize, usize) -> Q::Code,
        block: impl Fn(usize, usize) -> Q::Block,
    ) -> Result<Self> {
        Self::batch_from_fn(device, [1, rows, cols], |_, row, col| code(row, col), |_, row, col| block(row, col))
    }

    /// Packs and uploads a batch, as `from_fn` does one matrix. Each closure's first argument is the matrix's index.
    ///
    /// # Errors
    /// If the device has no room for it.
    pub fn batch_from_fn(
        device: &Device,
        [len, rows, cols]: [usize; 3],
        code: impl Fn(usize, usize, usize) -> Q::Code,
        block: impl Fn(usize, usize, usize) -> Q::Block,
    ) -> Result<Self> {
        let Self { words, shape } = Self::zeros(device, [len, rows, cols])?;
        let (layout, mut memory) = (words.layout(), words.into_memory());
        let values = Vec::from_iter((0..memory.len()).map(|index| {
            let (line, word) = (index / layout.cols(), index % layout.cols());
            let (matrix, place) = (line / layout.rows(), (line % layout.rows(), word));
            Q::pack((rows, cols), place, |row, col| code(matrix, row, col), |row, col| block(matrix, row, col))
        }));
        memory.write(0, &values)?;
        Ok(Self { words: Batch::new(memory, layout, len)?, shape })
    }

    /// Allocates `len` matrices of zeros. A kernel can fill their [`Self::words_mut`] with [`Quantized::pack`].
    ///
    /// # Errors
    /// If the device has no room for them.
    pub fn zeros(device: &Device, [len, rows, cols]: [usize; 3]) -> Result<Self> {
        let (lines, words) = Q::shape_of_words(rows, cols);
        let memory = device.zeros(lines.saturating_mul(words).saturating_mul(len))?;
        Self::from_words(Batch::new(memory, Layout::row_major(lines, words), len)?, rows, cols)
    }
}

impl<M: Memory<Element: Quantized>> Packed<M> {
    /// Wraps `words` that already hold packed matrices of `rows` x `cols` codes. The memory may be owned or borrowed.
    ///
    /// # Errors
    /// If `words` does not have the shape that [`Quantized::shape_of_words`] gives.
    pub fn from_words(words: Batch<M>, rows: usize, cols: usize) -> Result<Self> {
        let (found, (lines, len)) = (words.layout(), M::Element::shape_of_words(rows, cols));
        if (found.rows(), found.cols()) != (lines, len) {
            let expected = format!("{lines} x {len}, for {rows} x {cols} codes");
            return Err(Error::invalid(
                "the shape of packed words",
                format!("{} x {}", found.rows(), found.cols()),
                &expected,
            ));
        }
        Ok(Self { words, shape: [rows, cols] })
    }

    /// The rows of codes in each matrix.
    pub fn rows(&self) -> usize {
        self.shape[0]
    }

    /// The columns of codes, which run along K.
    pub fn cols(&self) -> usize {
        self.shape[1]
    }

    /// The matrices of words, for a kernel that copies tiles of them itself.
    pub fn words(&self) -> &Batch<M> {
        &self.words
    }

    /// Borrows it, as [`Matrix::view`](crate::Matrix::view) does.
    pub fn view(&self) -> Packed<&Buffer<M::Element>> {
        Packed { words: self.words.as_batch(), shape: self.shape }
    }
}

impl<M: MemoryMut<Element: Quantized>> Packed<M> {
    /// The matrices of words, for a kernel that packs them.
    pub fn words_mut(&mut self) -> Batch<BufferCell<'_, M::Element>> {
        self.words.as_batch_mut()
    }
}
