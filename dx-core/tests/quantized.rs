//! What the planner makes of quantised operands, and what it refuses.

use dx_core::*;

type In<T, C> = (Precision<T, T, f32>, Storage<C, T, f32>);
type Tile = (Size<128, 16, 128>, Sm<90>);
type Fp8 = Precision<e4m3, e4m3, f32>;

#[test]
fn the_calculators_count_codes_scales_and_zero_points() {
    fn bytes_of_a<O: Operator>() -> usize {
        get_shared_storage_size_ab::<Blas<(Tile, O)>>() - 16 * 128 * 2
    }
    let codes = 128 * 128 / 2;
    assert_eq!(bytes_of_a::<In<f16, i4>>(), codes);
    assert_eq!(bytes_of_a::<(In<bf16, e2m1>, ScalesA<e8m0, 1, 32>)>(), codes + 128 * 4);
    assert_eq!(bytes_of_a::<(ZeroPointsA, In<f16, u4>, ScalesA<f16, 1, 32>)>(), codes + 128 * 4 * 3);
    assert_eq!(Blas::<(Tile, In<bf16, u4>)>::INSTRUCTION.to_string(), "wgmma.m64n16k16.f32.bf16.bf16");

    let four_stages = |plan: Plan| plan.pipeline().unwrap().storage(0, 4, true).get();
    let (scaled, plain) =
        (Blas::<(Tile, Fp8, ScalesA<f32, 1, 128>, ScalesB<f32, 128, 4096>)>::PLAN, Blas::<(Tile, Fp8)>::PLAN);
    assert_eq!(four_stages(scaled) - four_stages(plain), 4 * (4 * 128 + 16));
}

#[test]
fn a_unit_holds_each_code_and_each_scale_once() {
    for place in (0..2048).map(|index| [index / 128, index % 128]) {
        assert!(Packing::index_of_code(place) < 2048);
        assert_eq!(Packing::place_of_code(Packing::index_of_code(place)), place);
    }

    let packing = <Blas<(Tile, In<f16, u4>, ScalesA<f16, 1, 32>)> as Descriptor>::StoredA::PACKING.unwrap();
    for place in (0..64).map(|index| [index / 4, index % 4 * 32]) {
        assert!(packing.index_of_scale(place) < 64);
        assert_eq!(packing.place_of_scale(packing.index_of_scale(place)), place);
    }
}

#[test]
fn what_cannot_be_multiplied_exactly_as_described_is_refused() {
    #[track_caller]
    fn refuses<O: Operator>(text: &str) {
        let message = Blas::<O>::DESCRIPTION.plan().unwrap_err().to_string();
        assert!(message.contains(text), "{message}");
    }
    refuses::<(Tile, Storage<u4, f32, f32>)>("Precision<f32, f32, f32> on Sm<90>");
    refuses::<(Size<16, 8, 128>, In<bf16, u4>, Sm<75>)>("from Sm<80> on <bf16, bf16, f32>");
    refuses::<(Size<16, 8, 64>, In<f16, u4>, Sm<80>)>("cannot be 16 x 64");
    refuses::<(Tile, In<f16, u4>, Arrangement<ColMajor, ColMajor>)>("leave it RowMajor");
    refuses::<(Tile, In<f16, u4>, ZeroPointsA)>("needs ScalesA");
    refuses::<(Tile, In<f16, e2m1>, ScalesA<f16, 1, 32>, ZeroPointsA)>("codes of u4 or i4");
    refuses::<(Tile, In<bf16, u4>, ScalesA<f16, 1, 32>)>("cannot hold every scale of f16");
    refuses::<(Tile, In<f16, e2m1>, ScalesA<e8m0, 1, 32>)>("cannot hold every scale of e8m0");
    refuses::<(Tile, In<f16, u4>, ScalesA<f16, 1, 96>)>("1 x 96 blocks");
    refuses::<(Tile, In<f16, u4>, ScalesA<f16, 0, 0>)>("0 x 0 blocks");
    refuses::<(Tile, In<f16, u4>, ScalesB<f32, 128, 1>)>("remove ScalesB");
    refuses::<(Tile, Fp8, ZeroPointsA)>("only 4-bit integers");
    refuses::<(Tile, Fp8, ScalesA<f32, 1, 128>)>("one operand has scales");
    refuses::<(Tile, ScalesA<f32, 1, 128>, ScalesB<f32, 128, 1>)>("operands of e4m3 or e5m2");
    refuses::<(Tile, Fp8, ScalesA<f32, 1, 64>, ScalesB<f32, 64, 1>)>("multiple of the tile's K of 128");
    refuses::<(Tile, Fp8, ScalesA<f32, 1, 128>, ScalesB<f32, 128, 24>)>("blocks of 24 columns do not suit tiles of 16");
    refuses::<(Tile, Fp8, ScalesA<f32, 1, 128>, ScalesB<f32, 128, 1>, FastAccumulation)>("remove FastAccumulation");
}
