//! What can be read back from a description.

use dx_core::*;
use dx_layout::{Layout, Order};

#[test]
fn operators_have_defaults() {
    type G = Blas<(Size<8, 6, 4>, Sm<80>)>;
    assert_eq!([G::M, G::N, G::K], [8, 6, 4]);
    assert_eq!(G::DESCRIPTION.precision(), [f32::TYPE; 3]);
    assert_eq!(G::ARRANGEMENT, [Order::RowMajor, Order::ColMajor, Order::ColMajor]);
    assert_eq!((G::ALIGNMENT, G::LEADING_DIMENSION, G::SUGGESTED_ALIGNMENT), ([4; 3], [4, 4, 8], [16; 3]));
    assert_eq!((G::BLOCK_DIM, G::WARP_SCOPE, G::FAST_ACCUMULATION), (G::SUGGESTED_BLOCK_DIM, false, false));
}

#[test]
fn operators_come_in_any_order_and_read_back() {
    type Shape = (LeadingDimension<9, 7, 11>, Arrangement<ColMajor, RowMajor, RowMajor>, Size<8, 6, 4>);
    type G = Blas<(
        Sm<86>,
        BlockDim<8, 4, 3>,
        Storage<f16, i8, f64>,
        Shape,
        Alignment<2, 8, 64>,
        Precision<bf16, bf16, f32>,
    )>;
    type H = Blas<(
        Precision<bf16, bf16, f32>,
        Alignment<2, 8, 64>,
        Shape,
        Storage<f16, i8, f64>,
        BlockDim<8, 4, 3>,
        Sm<86>,
    )>;
    assert_eq!(G::DESCRIPTION, H::DESCRIPTION);
    assert_eq!(
        (G::SM, G::BLOCK_DIM, G::ALIGNMENT, G::LEADING_DIMENSION),
        (86, Dim3::new(8, 4, 3), [2, 8, 64], [9, 7, 11])
    );
    assert_eq!([<G as Descriptor>::A::TYPE, <H as Descriptor>::StoredB::TYPE], [bf16::TYPE, i8::TYPE]);
    assert_eq!(get_layout_gmem_b::<G>(), Layout::row_major(4, 6));
    assert_eq!(get_layout_smem_b::<G>(), Layout::row_major(4, 6).with_ld(7).aligned(8));
}

#[test]
fn a_description_says_whether_it_is_complete_and_fits() {
    type Large = (Size<256, 256, 128>, Precision<f16, f16, f32>);
    assert_eq!(
        [Blas::<Large>::IS_COMPLETE, Blas::<Sm<80>>::IS_COMPLETE, Blas::<(Large, Sm<86>)>::IS_COMPLETE],
        [false, false, true]
    );
    assert_eq!([75, 80, 86, 89, 90].map(|sm| Blas::<Large>::DESCRIPTION.fits(sm)), [false, true, false, false, true]);
    assert_eq!([Blas::<(Large, Sm<86>)>::FITS, Blas::<(Large, Sm<90>)>::FITS], [false, true]);
    let refusal = Blas::<(Large, Sm<86>)>::DESCRIPTION.plan().unwrap_err().to_string();
    assert_eq!(
        refusal,
        "A and B of Size<256, 256, 128> need 131072 bytes of shared memory, but Sm<86> has 101376: use a smaller size"
    );
}

#[test]
fn each_architecture_gets_its_best_instruction() {
    let on_each = |precision| {
        let description = Description::NEW.with_size([64, 64, 32]).with_precision(precision);
        [75, 80, 89, 90]
            .map(|sm| description.with_sm(sm).plan().unwrap().instruction().to_string())
            .join(" ")
            .replace(".sync", "")
    };
    let halves = "mma.m16n8k8.f32.f16.f16 mma.m16n8k16.f32.f16.f16";
    assert_eq!(
        on_each([f16::TYPE, f16::TYPE, f32::TYPE]),
        format!("{halves} mma.m16n8k16.f32.f16.f16 wgmma.m64n64k16.f32.f16.f16")
    );
    assert_eq!(
        on_each([e4m3::TYPE, e5m2::TYPE, f32::TYPE]),
        format!("{halves} mma.m16n8k32.f32.e4m3.e5m2 wgmma.m64n64k32.f32.e4m3.e5m2")
    );
    assert_eq!(on_each([f32::TYPE; 3]), ["fma.f32"; 4].join(" "));
    assert!(on_each([Complex::<f64>::TYPE; 3]).starts_with("fma.f64 mma.m8n8k4.f64.f64.f64"));
    assert!(on_each([u8::TYPE, i8::TYPE, i32::TYPE]).starts_with("mma.m8n8k16.i32.u8.i8 mma.m16n8k32.i32.u8.i8"));
}

#[test]
fn each_warp_has_tiles_of_its_own() {
    type G = Blas<(Size<3, 3, 3>, Alignment<16, 8, 4>, Warp, BlockDim<96>, Sm<75>)>;
    // 36 + 4 + 36 bytes for one warp, and the next starts on a multiple of 16.
    assert_eq!(get_shared_storage_size_ab::<G>(), 2 * 80 + 76);
}

#[test]
fn mantissa_bits_need_one_float_type_that_has_them() {
    let refusal = |types: [ElementType; 3], bits| {
        let description =
            Description::NEW.with_size([32; 3]).with_sm(90).with_precision(types).with_mantissa_bits(bits);
        description.plan().err().map_or(String::new(), |refusal| refusal.to_string())
    };
    assert_eq!([refusal([f32::TYPE; 3], 24), refusal([Complex::<f64>::TYPE; 3], 53)], ["", ""]);
    assert!(refusal([f32::TYPE; 3], 25).contains("RequiredMantissaBits<25> is not valid for f32: use 1 to 24"));
    assert!(refusal([f64::TYPE; 3], 0).contains("use 1 to 53"));
    assert!(refusal([f32::TYPE, f32::TYPE, f64::TYPE], 20).contains("cannot emulate f32 times f32 into f64"));
}

#[test]
fn a_wgmma_must_fit_in_the_registers_that_a_block_starts_with() {
    type Tall<const N: usize> = Blas<(Size<192, N, 64>, Precision<bf16, bf16, f32>, BlockDim<384>, Sm<90>)>;
    assert!(Tall::<192>::PLAN.pipeline().is_ok());
    let refusal = Tall::<208>::PLAN.pipeline().unwrap_err().to_string();
    assert!(refusal.contains("needs 130 registers") && refusal.contains("starts with 128"), "{refusal}");
}
