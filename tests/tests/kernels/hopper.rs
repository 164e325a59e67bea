//! Multicast, arrivals in other blocks and bulk stores are held to exact values on both devices, by `pipelines::bytes`.

use crate::instructions::on_both;
use anyhow::Result;
use dx::prelude::*;
use dx_support::{random, upload_batch};
use dx_tests::kernels::hopper::*;
use dx_tests::{box_forms, device};

#[test]
#[ignore = "needs a GPU"]
fn boxes_conform_with_every_swizzle_and_at_the_edges() -> Result<()> {
    macro_rules! check {
        ($(<$T:ty, $bytes:literal>),*) => {$(for at in [[0, 0, 0], [1, 1, 1], [1, 0, 2]] {
            let (cols, ld) = (3 * $bytes / size_of::<$T>() + 1, 4 * $bytes / size_of::<$T>());
            let matrices = [1, 2].map(|seed| random::<$T>(21, cols, seed));
            let [twin, real] = on_both(|device| {
                let layout = Layout::row_major(21, cols).with_ld(ld);
                let mut values = dx_support::lay_out::<$T>(&matrices[..1], 0, layout);
                values.resize(21 * ld, dx_support::poison());
                values.extend(upload_batch::<$T>(device, &matrices[1..], layout)?.memory().to_vec()?);
                let (from, mut words) = (Batch::strided(device.upload(&values)?, layout, 2, 21 * ld)?, device.zeros(8 * $bytes)?);
                boxes::<$T, $bytes>::launch(device, 1, (&from, at, &mut words))?;
                Ok(words.to_vec()?)
            })?;
            assert_eq!(twin, real);
            assert_eq!(real.iter().any(|&word| word != 0), at[2] < 2);
        })*};
    }
    box_forms!(check);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn stmatrix_conforms() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(5);
    let (registers, mut rows) = (Vec::from_iter((0..128).map(|_| random.u32(..))), Vec::from_iter(0..32));
    random.shuffle(&mut rows);
    let [twin, real] = on_both(|device| {
        let (registers, mut out) =
            (Matrix::new(device.upload(&registers)?, Layout::row_major(32, 4))?, device.zeros(256)?);
        stmatrix::launch(device, 1, (&registers, &device.upload(&rows)?, &mut out))?;
        Ok(out.to_vec()?)
    })?;
    assert_eq!(twin, real);
    Ok(())
}

#[test]
fn mbarriers_go_through_their_phases() -> Result<()> {
    let expected = (0..12).scan(1, |counter, turn| Some(*counter * 3 + turn % 2).inspect(|next| *counter = *next));
    for sm in [80, 90] {
        let mut seen = device().zeros(12)?;
        mbarriers::launch(&device().with_sm(sm)?, 1, (&mut seen,))?;
        assert_eq!(seen.to_vec()?, Vec::from_iter(expected.clone()));
    }
    Ok(())
}

#[test]
fn the_rough_tanh_has_eleven_bits() -> Result<()> {
    let inputs = Vec::from_iter((0..256).map(|index| (-1.07_f32).powi(index - 200)));
    let mut values = device().upload(&inputs)?;
    rough_tanh::launch(&device(), 1, (&mut values,))?;
    for (x, found) in inputs.into_iter().zip(values.to_vec()?) {
        assert!((f64::from(found) / f64::from(x).tanh() - 1.0).abs() <= 2f64.powi(-11), "{x}: {found}");
    }
    Ok(())
}
