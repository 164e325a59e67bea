//! A hash that works in a `const fn`. It detects differences between the host build and the GPU build.

use crate::pipeline::plan::PipelinePlan;
use crate::target::tensor_box::TensorBox;
use dx_layout::Layout;

/// A variant of FNV-1a that takes a word at a time.
#[derive(Clone, Copy)]
pub struct Fingerprint(pub u64);

#[allow(missing_docs)]
impl Fingerprint {
    pub const NEW: Self = Self(0xcbf2_9ce4_8422_2325);

    pub const fn numbers(mut self, mut numbers: &[usize]) -> Self {
        while let [first, rest @ ..] = numbers {
            (self.0, numbers) = ((self.0 ^ *first as u64).wrapping_mul(0x100_0000_01b3).rotate_left(23), rest);
        }
        self
    }

    pub const fn text(mut self, text: &str) -> Self {
        let mut bytes = text.as_bytes();
        while let [first, rest @ ..] = bytes {
            (self, bytes) = (self.numbers(&[*first as usize]), rest);
        }
        self
    }

    pub const fn layout(self, layout: &Layout) -> Self {
        let ([down, across], swizzle) = (layout.axes(), layout.swizzle());
        self.numbers(&[down.extent(), down.depth(), across.extent(), across.depth(), layout.order() as usize])
            .numbers(down.sizes())
            .numbers(down.strides())
            .numbers(across.sizes())
            .numbers(across.strides())
            .numbers(&[swizzle.bits() as usize, swizzle.base() as usize, swizzle.shift() as usize, layout.alignment(1)])
    }

    pub const fn pipeline(self, plan: Option<&PipelinePlan>) -> Self {
        let Some(PipelinePlan {
            roles,
            size,
            boxes,
            slot_bytes,
            scale_bytes,
            sum_vectors,
            chunk_steps,
            mantissa_bits,
            ..
        }) = plan
        else {
            return self;
        };
        let chunk_steps = if let Some(steps) = chunk_steps { *steps as usize } else { 0 };
        let all = self.numbers(size).numbers(slot_bytes).numbers(&[*scale_bytes]).boxes(boxes[0]).boxes(boxes[1]);
        all.numbers(&[*sum_vectors, chunk_steps, roles.consumers, roles.staging_bytes, roles.uses_wgmma as usize])
            .numbers(&[mantissa_bits.is_some() as usize])
    }

    pub const fn boxes(self, boxes: Option<TensorBox>) -> Self {
        match boxes {
            Some(TensorBox { order, width, pitch, lines, swizzle, count, stride }) => {
                self.numbers(&[order as usize, width, pitch, lines, swizzle, count, stride])
            }
            None => self.numbers(&[usize::MAX]),
        }
    }
}
