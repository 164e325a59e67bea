use anyhow::Result;
use dx::prelude::*;
use dx_tests::kernels::slicing::*;
use dx_tests::{assert_says, device};

#[test]
fn each_slicer_fills_exactly_what_its_calculator_gives() -> Result<()> {
    // A has 35 bytes, or 43 with its leading dimension. The swizzle repeats after 256 bytes, and so aligns B.
    let forms = [
        (get_shared_storage_size::<Mixed>(), [0, 36, 288, 928]),
        (get_shared_storage_size_with_ld::<Mixed>(9, 11, 6)?, [0, 44, 416, 1176]),
        (get_shared_storage_size_with_layouts::<Mixed, OwnA, Swizzled, OwnC>(), [0, 256, 480, 1120]),
        (get_shared_storage_size_ab::<Mixed>(), [0, 36, 36, 260]),
        (get_shared_storage_size_ab_with_ld::<Mixed>(9, 11)?, [0, 44, 44, 388]),
        (get_shared_storage_size_ab_with_layouts::<Mixed, OwnA, Swizzled>(), [0, 256, 256, 480]),
    ];
    for (form, (bytes, expected)) in (0..).zip(forms) {
        let mut offsets = device().zeros(4)?;
        described_offsets::on(&device())?.with_dynamic_shared(bytes).launch(1, (form, &mut offsets))?;
        assert_eq!((offsets.to_vec()?, bytes), (expected.to_vec(), expected[3] as usize), "form {form}");
        let short = described_offsets::on(&Device::cpu())?
            .with_dynamic_shared(bytes - 1)
            .launch(1, (form, &mut Device::cpu().zeros(4)?));
        assert_says!(short.unwrap_err(), format!("only {} are available", bytes - 1));
    }
    Ok(())
}

#[test]
fn run_time_leading_dimensions_are_checked() {
    assert_says!(get_shared_storage_size_with_ld::<Mixed>(6, 7, 5).unwrap_err(), "6 is shorter than a row of a 5 x 7");
    assert_says!(get_shared_storage_size_ab_with_ld::<Mixed>(7, usize::MAX / 4).unwrap_err(), "overflows");
}

#[test]
fn stages_nest_and_a_scope_gives_its_memory_back() -> Result<()> {
    let mut offsets = device().zeros(7)?;
    nested_offsets::launch(&device(), 1, (&mut offsets,))?;
    assert_eq!(offsets.to_vec()?, [0, 16, 32, 48, 64, 72, 72]);
    Ok(())
}
