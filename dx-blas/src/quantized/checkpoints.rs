//! Checks the tensors of GPTQ, AWQ and MXFP4 checkpoints, and launches the kernels that pack them.

use super::shapes::{require_shape, shape_of};
use super::weights::{Format, QuantizedWeights};
use crate::gemm::input::Half;
use crate::kernels::quantized::checkpoints::*;
use crate::kernels::quantized::packed::*;
use crate::view::{Views, ViewsMut};
use dx::prelude::*;
use dx::{Error, Matrices, Packed};

/// The `checkpoint_format` in the configuration of a GPTQ model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GptqFormat {
    /// `gptq`, which also applies if a model names no format. It stores each zero point minus 1. GPTQModel subtracts
    /// from the whole 32-bit word, so a zero point of 0 borrows from the next one in that word.
    V1,
    /// `gptq_v2`. Zero points are stored as they are.
    V2,
}

/// `f16` or `bf16`, the types of the activations and scales of GPTQ and AWQ.
#[diagnostic::on_unimplemented(
    message = "4-bit weights need scales of f16 or bf16, with its feature on, and not `{Self}`"
)]
pub trait QuantizedInput: Half {
    #[doc(hidden)]
    fn pack_int4(
        source: Int4Source,
        codes: [Views<i32>; 2],
        scales: Views<Self>,
    ) -> Result<QuantizedWeights<Self>, Error>;
}

macro_rules! inputs {
    ($($feature:literal $T:ident)*) => {$(
        #[cfg(feature = $feature)]
        impl QuantizedInput for $T {
            fn pack_int4(source: Int4Source, [qweight, qzeros]: [Views<i32>; 2], scales: Views<Self>) -> Result<QuantizedWeights<Self>, Error> {
                let (device, shape) = (qweight.first().device(), [scales.len(), scales.layout().cols(), source.depth]);
                macro_rules! in_groups_of {
                    ($group:literal) => {
                        pack::<Int4Word<$T, $group>>(device, shape, |grid, words| {
                            pack_int4::<$T, $group>::on(device)?.enqueue(grid, (source, &qweight, &qzeros, &scales, words))
                        })
                    };
                }
                // A group that is longer than the packed format's has its scale repeated.
                match source.group_size {
                    size if size >= source.depth || size.is_multiple_of(128) => in_groups_of!(128),
                    size if size.is_multiple_of(64) => in_groups_of!(64),
                    size if size.is_multiple_of(32) => in_groups_of!(32),
                    size => Err(Error::invalid("the group size", size, "a multiple of 32, or a whole row")),
                }
            }
        }
    )*};
}
inputs!("f16" f16 "bf16" bf16);

/// Allocates packed weights of this shape, and calls `launch(grid, words)` to fill them.
fn pack<Q: Format>(
    device: &Device,
    shape: [usize; 3],
    launch: impl FnOnce(usize, &mut ViewsMut<Q>) -> Result<(), Error>,
) -> Result<QuantizedWeights<Q::Input>, Error> {
    let mut packed = Packed::<Buffer<Q>>::zeros(device, shape)?;
    launch(packed.words().memory().len().div_ceil(THREADS), &mut packed.words_mut())?;
    Ok(QuantizedWeights { packed: Box::new(packed), shape })
}

fn from_int4<T: QuantizedInput>(
    source: Int4Source,
    codes: [Views<i32>; 2],
    scales: Views<T>,
) -> Result<QuantizedWeights<T>, Error> {
    let ([len, _, n], k) = (shape_of(&scales), source.depth);
    let (groups, of_codes) =
        (k.div_ceil(source.group_size), if source.is_awq { [k, n.div_ceil(8)] } else { [k.div_ceil(8), n] });
    let reason =
        format!("for {n} x {k} weights of 4 bits in groups of {}: other widths are not supported", source.group_size);
    require_shape("the shape of `qweight`", &codes[0], [len, of_codes[0], of_codes[1]], &reason)?;
    require_shape("the shape of `qzeros`", &codes[1], [len, groups, n.div_ceil(8)], &reason)?;
    require_shape("the shape of `scales`", &scales, [len, groups, n], &reason)?;
    T::pack_int4(source, codes, scales)
}

/// Each tensor is a matrix, or a batch with one matrix for each expert. The packing is enqueued on the stream of the
/// first tensor.
impl<T: QuantizedInput> QuantizedWeights<T> {
    /// Packs the tensors of a 4-bit GPTQ layer. `qweight` is K/8 x N, `qzeros` is groups x N/8, and `scales` is
    /// groups x N and must have the type of the activations. `g_idx` is in host memory, and gives the group of each
    /// input.
    ///
    /// # Errors
    /// If `g_idx` permutes K (act-order, or `desc_act`), if a group is neither a multiple of 32 inputs nor a whole row,
    /// or if the shapes are not those of 4-bit weights.
    pub fn from_gptq(
        format: GptqFormat,
        qweight: &impl Matrices<Element = i32>,
        qzeros: &impl Matrices<Element = i32>,
        scales: &impl Matrices<Element = T>,
        g_idx: &[i32],
    ) -> Result<Self, Error> {
        if g_idx.is_empty() && qweight.as_batch().layout().rows() > 0 {
            return Err(Error::invalid("the length of `g_idx`", "0", "K, with `input / group_size` for each input"));
        }
        let group_size = g_idx.iter().take_while(|&&group| group == 0).count().max(1);
        if let Some((input, group)) =
            g_idx.iter().enumerate().find(|&(input, &group)| usize::try_from(group) != Ok(input / group_size))
        {
            let expected = "groups in order: act-order (`desc_act`), which permutes K, is not supported";
            return Err(Error::invalid("`g_idx`", format!("{group} for input {input}"), expected));
        }
        let zero_point_offset = if format == GptqFormat::V1 { 0x1111_1111 } else { 0 };
        let source = Int4Source { depth: g_idx.len(), group_size, zero_point_offset, is_awq: false };
        from_int4(source, [qweight.as_batch(), qzeros.as_batch()], scales.as_batch())
    }

    /// Packs the tensors of a 4-bit AWQ layer whose `version` is `gemm`. `qweight` is K x N/8, `qzeros` is
    /// groups x N/8, and `scales` is groups x N and must have the type of the activations.
    ///
    /// # Errors
    /// If the number of groups does not divide K, if a group is neither a multiple of 32 inputs nor a whole row, or if
    /// the shapes are not those of 4-bit weights in that version.
    pub fn from_awq(
        qweight: &impl Matrices<Element = i32>,
        qzeros: &impl Matrices<Element = i32>,
        scales: &impl Matrices<Element = T>,
    ) -> Result<Self, Error> {
        let (qweight, scales) = (qweight.as_batch(), scales.as_batch());
        let (depth, groups) = (qweight.layout().rows(), scales.layout().rows());
        if !depth.is_multiple_of(groups) {
            let expected = format!("a divisor of the {depth} rows of `qweight`, as in AWQ's version `gemm`");
            return Err(Error::invalid("the number of rows of `scales`", groups, &expected));
        }
        let source =
            Int4Source { depth, group_size: (depth / groups.max(1)).max(1), zero_point_offset: 0, is_awq: true };
        from_int4(source, [qweight, qzeros.as_batch()], scales)
    }
}

#[cfg(feature = "bf16")]
impl QuantizedWeights<bf16> {
    /// Packs the tensors of an MXFP4 layer, or batches of them with a matrix for each expert. `blocks` is N x K/2, and
    /// each byte holds two [`e2m1`] values, the first in its low four bits. `scales` is N x K/32, and each byte is an
    /// [`e8m0`].
    ///
    /// # Errors
    /// If there is not one scale for each 32 weights of a row.
    pub fn from_mxfp4(
        blocks: &impl Matrices<Element = u8>,
        scales: &impl Matrices<Element = u8>,
    ) -> Result<Self, Error> {
        let (blocks, scales) = (blocks.as_batch(), scales.as_batch());
        let ([len, n, bytes], device) = (shape_of(&blocks), blocks.first().device());
        let reason = "with one for each 32 weights: NVFP4, which has one for each 16, is not supported";
        require_shape("the shape of `scales`", &scales, [len, n, bytes.div_ceil(16)], reason)?;
        pack::<Mxfp4Word>(device, [len, n, bytes.saturating_mul(2)], |grid, words| {
            pack_mxfp4::on(device)?.enqueue(grid, (&blocks, &scales, words))
        })
    }
}
