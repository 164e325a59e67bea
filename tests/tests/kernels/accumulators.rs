use anyhow::Result;
use dx::prelude::*;
use dx_support::{Reference, download, download_batch, poison, poisoned, random, rounded, upload};
use dx_tests::device;
use dx_tests::kernels::accumulators::*;

macro_rules! on_each_tiling {
    ($($name:ident $G:ident;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            for layout in [Layout::row_major($G::M, $G::N), Layout::col_major($G::M, $G::N)] {
                let (device, x) = (device(), random::<f16>($G::M, $G::N, 1));
                let mut owners = Matrix::new(device.zeros(layout.cosize())?, layout)?;
                let mut out = Batch::new(device.upload(&vec![poison(); 4 * layout.cosize()])?, layout, 4)?;
                let mut narrow = poisoned(&device, layout)?;
                operations::<$G>::launch(&device, 1, (&upload(&device, &x, layout)?, &mut owners, &mut out, &mut narrow))?;

                assert_eq!(owners.memory().to_vec()?, vec![1; layout.cosize()]);
                let numbered = Reference::from_shape_fn(x.dim(), |(row, col)| ((100 * row + col) as f64).into());
                let expected = [rounded::<f32>(&(&x * 2.0 - numbered * 0.5)), &x * 3.0, x.clone(), &x * 0.0];
                assert_eq!(download_batch(&out)?, expected);
                assert_eq!(download(&narrow)?, rounded::<bf16>(&x));
            }
            Ok(())
        }
    )*};
}

on_each_tiling! {
    operations_on_the_tiling_of_fma ByFma;
    operations_on_the_tiling_of_mma ByMma;
    operations_on_the_tiling_of_wgmma ByWgmma;
}
