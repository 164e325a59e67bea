//! A persistent kernel with loops of its own, over a ring of stages: a lower triangle times a matrix.

mod kernels;

use dx::prelude::*;
use dx_support::{check, device_from_sm80, poisoned, product, random, upload};

fn main() -> anyhow::Result<()> {
    let device = device_from_sm80()?;

    let (m, n) = (392, 200);
    let (mut l, b) = (random::<f16>(m, m, 1), random::<f16>(m, n, 2));
    l.indexed_iter_mut().filter(|((row, col), _)| col > row).for_each(|(_, value)| *value = 0.0.into());
    let expected = product(&l, &b);
    let (l, b) = (upload(&device, &l, Layout::row_major(m, m))?, upload(&device, &b, Layout::col_major(m, n))?);
    let mut c = poisoned(&device, Layout::row_major(m, n))?;

    kernels::lower_times::launch(&device, device.sm_count(), (&l, &b, &mut c))?;
    check("c = l b", &c, &expected, 3e-6)
}
