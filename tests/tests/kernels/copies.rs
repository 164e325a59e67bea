use anyhow::Result;
use dx::prelude::*;
use dx_support::{Reference, download, lay_out, poison, poisoned, random, upload, widen};
use dx_tests::device;
use dx_tests::kernels::basics::{copies, copy_groups, far_tile};

/// Any order, with gaps between lines or between all elements.
fn random_layout(random: &mut fastrand::Rng, rows: usize, cols: usize) -> Layout {
    let order = if random.bool() { Order::RowMajor } else { Order::ColMajor };
    let inner = if order == Order::RowMajor { cols } else { rows };
    match random.u8(..5) {
        0 => Layout::new(Axis::new(rows, 2 * cols), Axis::new(cols, 2)),
        _ => Layout::packed(rows, cols, order).with_ld(inner.next_multiple_of(1 << random.u8(..5))),
    }
}

fn bits<T: Element>(values: &[T]) -> Vec<String> {
    values.iter().map(|value| format!("{value:?}")).collect()
}

#[test]
fn copies_narrow_and_stop_at_edges() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(4);
    macro_rules! check {
        ($($T:ty: $L:ty),*) => {$(for trial in 0..150 {
            let device = device().with_sm([75, 80][trial % 2])?;
            let (tile, rows, cols) = (<$L>::LAYOUT, rng.usize(..70), rng.usize(..70));
            let [row, col, from_start, to_start] = [(); 4].map(|()| rng.usize(..3) << rng.u8(..5));
            let (values, from_layout, to_layout) = (random::<$T>(rows, cols, 1), random_layout(&mut rng, rows, cols), random_layout(&mut rng, rows, cols));
            let from = Matrix::starting_at(device.upload(&lay_out::<$T>(std::slice::from_ref(&values), from_start, from_layout))?, from_start, from_layout)?;
            let mut to = Matrix::starting_at(device.upload(&vec![poison::<$T>(); to_start + to_layout.cosize()])?, to_start, to_layout)?;
            let mut seen = poisoned::<$T>(&device, tile)?;
            copies::<$T, $L>::launch(&device, 1, (&from, [row, col], &mut seen, &mut to))?;

            let case = format!("({row}, {col}) of {from_layout:?} at {from_start}, to {to_layout:?} at {to_start}");
            let padded = Reference::from_shape_fn((tile.rows(), tile.cols()), |(i, j)| *values.get((row + i, col + j)).unwrap_or(&0.0.into()));
            assert_eq!(download(&seen)?, padded, "{case}");
            let in_tile = |(i, j)| (row..row + tile.rows()).contains(&i) && (col..col + tile.cols()).contains(&j);
            let written = Reference::from_shape_fn((rows, cols), |at| if in_tile(at) { values[at] } else { widen(poison::<$T>()) });
            assert_eq!(bits(&to.memory().to_vec()?), bits(&lay_out::<$T>(&[written], to_start, to_layout)), "{case}");
        })*};
    }
    check!(u8: RowMajorTile<5, 48>, f16: ColMajorTile<24, 7>, f32: RowMajorTile<9, 12>, f64: ColMajorTile<6, 3>);
    Ok(())
}

#[test]
fn offsets_have_64_bits() -> Result<()> {
    let (device, layout) = (device(), Layout::row_major(3, 7).with_ld(1 << 30));
    let (values, mut from) = (random::<f16>(3, 7, 5), device.zeros::<f16>(layout.cosize())?);
    let packed = lay_out::<f16>(std::slice::from_ref(&values), 0, Layout::row_major(3, 7));
    (0..3).try_for_each(|row| from.write(row << 30, &packed[7 * row..][..7]))?;
    let (mut seen, mut to) =
        (poisoned(&device, Layout::row_major(24, 7))?, Matrix::new(device.zeros(layout.cosize())?, layout)?);
    copies::<f16, ColMajorTile<24, 7>>::launch(&device, 1, (&Matrix::new(from, layout)?, [0, 0], &mut seen, &mut to))?;
    assert_eq!(seen.memory().to_vec()?[..21], packed);
    let mut last_row = [f16::NAN; 7];
    to.memory().read(2 << 30, &mut last_row)?;
    assert_eq!(last_row, packed[14..]);
    Ok(())
}

#[test]
fn a_tile_index_does_not_wrap_into_the_matrix() -> Result<()> {
    let (device, layout) = (device(), Layout::row_major(8, 16));
    let mut to = poisoned(&device, layout)?;
    far_tile::launch(&device, 1, (&upload(&device, &random::<f16>(8, 16, 1), layout)?, 1 << 61, &mut to))?;
    assert_eq!(download(&to)?, Reference::zeros((8, 16)));
    Ok(())
}

#[test]
fn groups_of_copies_land_in_order() -> Result<()> {
    let (device, values) = (device(), random::<f16>(16, 16, 6));
    let mut to = poisoned(&device, Layout::row_major(16, 16))?;
    copy_groups::launch(&device, 1, (&upload(&device, &values, Layout::row_major(16, 16))?, &mut to))?;
    assert_eq!(
        download(&to)?,
        Reference::from_shape_fn((16, 16), |at| if at.0 < 8 { values[at] } else { -values[at] })
    );
    Ok(())
}
