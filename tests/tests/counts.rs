//! What the CPU executor counts.

use anyhow::Result;
use dx::prelude::*;
use dx::{Counts, Profile};

#[kernel(block = 64, shared = 16384)]
fn strided(stride: usize, values: GlobalVector<f32>, shared: SharedMemory) {
    let (slice, index) = (shared.vector::<f32>(4096), thread::rank() * stride);
    let value = values.get(index);
    slice.set(index, value);
    sync_threads();
    slice.get(0);
}

#[test]
fn strides_cost_conflicts_and_sectors() -> Result<()> {
    let (device, values) = (Device::cpu(), Device::cpu().zeros(4096)?);
    for (stride, sectors, wavefronts) in [(1, 4, 1), (2, 8, 2), (3, 12, 1), (32, 32, 32), (33, 32, 1)] {
        let profile = strided::on(&device)?.profile(5, (stride, &values))?;
        let [load, store, barrier, broadcast] = profile.lines().map(|(.., counts)| counts).collect::<Vec<_>>()[..]
        else {
            panic!("{profile}")
        };
        // There are ten warps.
        assert_eq!((load.sectors_used(), load.sectors_moved, load.instructions["ld.global"]), (40, 10 * sectors, 10));
        assert_eq!((store.shared_wavefronts, store.bank_conflicts), (10 * wavefronts, 10 * (wavefronts - 1)));
        assert_eq!((barrier.instructions["barrier"], broadcast.shared_wavefronts), (10, 10));
        assert!(profile.to_string().contains(&format!("{}:10 ", file!())), "{profile}");
    }
    Ok(())
}

type Case<const M: usize, const N: usize, const K: usize, In, Sum, const SM: u32, A, B, C> =
    Blas<(Size<M, N, K>, Precision<In, In, Sum>, Arrangement<A, B, C>, MaxAlignment, Sm<SM>)>;
type R = RowMajor;
type C = ColMajor;

macro_rules! cases {
    ($($G:ty),* $(,)?) => {
        #[kernel(sm = G::SM, block = G::BLOCK_DIM, instances = [$(<$G>),*])]
        fn suggested<G: Gemm>(a: Global<G::StoredA, Fixed<PlainA<G>>>, b: Global<G::StoredB, Fixed<PlainB<G>>>, c: GlobalMut<G::StoredC, Fixed<PlainC<G>>>, shared: SharedMemory) {
            let (tile_a, tile_b, tile_c) = shared.slice_shared_memory_with_layouts::<G, SuggestedA<G>, SuggestedB<G>, SuggestedC<G>>();
            copy(a, tile_a);
            copy(b, tile_b);
            copy_wait();
            G::execute_new(tile_a, tile_b).store(tile_c);
            sync_threads();
            copy(tile_c, c);
        }

        fn profiles() -> Result<Vec<(&'static str, dx::Instruction, Profile)>> {
            let device = Device::cpu();
            Ok(vec![$({
                let [a, b, c] = [get_layout_gmem_a::<$G>(), get_layout_gmem_b::<$G>(), get_layout_gmem_c::<$G>()];
                let (a, b) = (Matrix::new(device.zeros(a.cosize())?, a)?, Matrix::new(device.zeros(b.cosize())?, b)?);
                let launcher = suggested::<$G>::on(&device)?.with_dynamic_shared(device.shared_limit());
                (stringify!($G), <$G>::INSTRUCTION, launcher.profile(1, (&a, &b, &mut Matrix::new(device.zeros(c.cosize())?, c)?))?)
            }),*])
        }
    };
}

cases! {
    Case<64, 64, 64, f16, f32, 80, R, C, C>, Case<64, 32, 32, bf16, f32, 80, C, R, R>, Case<32, 32, 16, f16, f16, 75, R, R, R>,
    Case<128, 64, 64, f16, f32, 90, C, C, R>, Case<64, 64, 32, tf32, f32, 80, R, C, R>, Case<32, 32, 32, tf32, f32, 80, C, R, C>,
    Case<64, 64, 64, i8, i32, 80, R, C, R>, Case<64, 64, 128, e4m3, f32, 90, R, C, C>, Case<32, 32, 32, f64, f64, 80, R, C, R>,
    Case<32, 32, 16, f64, f64, 90, C, R, C>, Case<64, 64, 32, f32, f32, 80, R, C, C>, Case<64, 64, 16, f32, f32, 80, C, R, R>,
    Case<16, 16, 16, f32, f32, 80, R, C, C>, Case<32, 32, 16, Complex<f32>, Complex<f32>, 80, R, C, C>,
    Case<16, 16, 16, Complex<f64>, Complex<f64>, 80, R, C, R>,
}

#[test]
fn suggested_layouts_have_no_bank_conflicts() -> Result<()> {
    let mut conflicts = String::new();
    for (name, instruction, profile) in profiles()? {
        let Counts { bank_conflicts, shared_wavefronts, sectors_moved, instructions, .. } = profile.total();
        let multiplies = ["fma", "mma.sync", "wgmma"][instruction.unit as usize];
        assert!(
            shared_wavefronts > 0
                && instructions[multiplies] > 0
                && 4 * sectors_moved <= 5 * profile.total().sectors_used(),
            "{name}\n{profile}"
        );
        if bank_conflicts > 0 {
            conflicts += &format!("{name}\n{profile}\n");
        }
    }
    assert!(conflicts.is_empty(), "{conflicts}");
    Ok(())
}
