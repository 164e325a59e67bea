use super::systems::{LIMIT, Launch, System, sizes};
use crate::kernels::factorisations::{Matrices, Packed, geqrf, qr_cases, qrs as solvers};
use anyhow::Result;
use dx::prelude::*;
use dx::{Kernel, Launcher};
use dx_support::factorisations::*;
use dx_support::{Number, Reference, random, rounded};

type Sides<S> = Matrices<'static, S, 2>;
type Parameters<S> =
    (GlobalVector<'static, u32>, Matrices<'static, S, 0>, Matrices<'static, S, 1>, Sides<S>, Sides<S>, Sides<S>);

fn systems<T: Field>([m, n, sides]: [usize; 3]) -> Vec<System> {
    let system = |name, a| System { name, a, b: random::<T>(m, sides.min(m), 9), step: None };
    let sound = random::<T>(m, n, 1);
    if m.min(n) == 0 {
        return vec![system("empty", sound)];
    }
    let scale = |index: usize| huge::<T>().powi(index as i32 % 3 - 1);
    let real_triangle = upper_part(&sound.mapv(|value| value.re.into()));
    vec![
        system("random", sound.clone()),
        system("ill-conditioned", conditioned::<T>(m, n, ill_condition::<T>(), 2)),
        system("rank one", rounded::<T>(&random::<T>(m, 1, 3).dot(&random::<T>(1, n, 4)))),
        system("zero columns", scaled(&sound, |_, col| (col % 2) as f64)),
        system("huge and tiny columns", scaled(&sound, |_, col| scale(col))),
        system("huge and tiny rows", scaled(&sound, |row, _| scale(row + 1))),
        system("finished", real_triangle),
    ]
}

/// A warp takes the way without scaling only if all its systems allow that.
fn unscaled_systems<T: Field>(size: [usize; 3]) -> Vec<System> {
    let scale = |index: usize| huge::<T>().powf(0.2).powi(index as i32 % 3 - 1);
    let mut systems = systems::<T>(size);
    systems.truncate(3);
    systems.iter_mut().skip(2).for_each(|system| {
        (system.name, system.a) =
            ("large and small columns", rounded::<T>(&scaled(&random::<T>(size[0], size[1], 5), |_, col| scale(col))));
    });
    systems
}

/// Only the column of the last step needs scaling. Its products with the others overflow, or with `SIGN = -1` vanish.
fn with_one_extreme_column<T: Field, const SIGN: i32>(size: [usize; 3]) -> Vec<System> {
    let scale = |col: usize| huge::<T>().powf(if col + 1 == size[0].min(size[1]) { 1.1 } else { 0.4 }).powi(SIGN);
    let mut systems = systems::<T>(size);
    systems.truncate(1);
    (systems[0].name, systems[0].a) = ("one extreme column", rounded::<T>(&scaled(&systems[0].a, |_, col| scale(col))));
    systems
}

fn check<S: QrSolver>() -> Result<()>
where
    geqrf<S>: Kernel<Parameters = Parameters<S>>,
{
    check_on::<S>(systems::<S::Element>)?;
    check_on::<S>(unscaled_systems::<S::Element>)?;
    check_on::<S>(with_one_extreme_column::<S::Element, 1>)?;
    check_on::<S>(with_one_extreme_column::<S::Element, -1>)
}

fn check_on<S: QrSolver>(systems: fn([usize; 3]) -> Vec<System>) -> Result<()>
where
    geqrf<S>: Kernel<Parameters = Parameters<S>>,
{
    let mut sizes = sizes::<S>();
    if S::PLAN.has_runtime_size {
        sizes.extend([[3, S::N, 2], [S::M, 2, 1]]);
    }
    let launch = Launch::new::<S>(sizes.into_iter().map(systems))?;
    let mut a = launch.a::<S>()?;
    let mut tau = launch.tiles::<S::Element>(Packed::<S, 1>::LAYOUT, |_, _| None)?;
    let [mut b, mut back, mut first] = [launch.b::<S>()?, launch.b::<S>()?, launch.b::<S>()?];
    Launcher::<geqrf<S>>::new(&launch.device)?
        .launch(launch.blocks, (&launch.sizes()?, &mut a, &mut tau, &mut b, &mut back, &mut first))?;

    let factors = launch.results(&a, |system| system.a.dim())?;
    let tau = launch.results(&tau, |system| (system.a.nrows().min(system.a.ncols()), 1))?;
    let b = launch.results(&b, |system| system.b.dim())?;
    let back = launch.results(&back, |system| system.b.dim())?;
    let first = launch.results(&first, |system| system.b.dim())?;
    for (index, system) in launch.systems.iter().enumerate() {
        let tau = Vec::from_iter(tau[index].iter().copied());
        let q = product_of_reflectors(&factors[index], &tau);
        let (rows, sides) = system.b.dim();
        for (name, residual) in [
            ("Q R", qr_residual::<S::Element>(&system.a, &factors[index], &q)),
            ("Q^H B", product_residual::<S::Element>(&adjoint(&q), &system.b, &b[index])),
            ("Q B", product_residual::<S::Element>(&q, &b[index], &back[index])),
            ("Q", product_residual::<S::Element>(&q, &leading(&Reference::eye(rows), rows, sides), &first[index])),
        ] {
            assert!(residual < LIMIT, "{system}: {name} has the residual {residual}");
        }
        // LAPACK's choices: no reflection where none is needed, and else the sign that avoids cancellation.
        if system.name == "finished" {
            assert!(factors[index] == system.a && tau.iter().all(|&tau| tau == Number::ZERO), "{system}");
        }
        assert!(tau.iter().all(|&tau| tau == Number::ZERO || (0.999..2.001).contains(&tau.re)), "{system}: {tau:?}");
    }
    Ok(())
}

qr_cases!(tests);

#[test]
fn a_team_of_one_thread_needs_no_other() -> Result<()> {
    type S = Qr<(Size<2, 1>, Thread, BlockDim<32>)>;

    #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
    fn lengths(a: GlobalBatchMut<f32>, shared: SharedMemory) {
        let (tile, tau) = S::tiles(&shared);
        if S::system() < a.len() {
            S::copy(a.at(S::system()), tile);
            S::copy_wait();
            S::execute(tile, tau);
            S::copy(tile, a.at(S::system()));
        }
        sync_threads();
    }
    let device = Device::cpu();
    let mut a = Batch::new(device.upload(&[3.0, 4.0, -5.0, 12.0])?, Layout::col_major(2, 1), 2)?;
    lengths::launch(&device, 1, (&mut a,))?;
    let found = a.memory().to_vec()?;
    assert!((found[0] + 5.0).abs() < 1e-5 && (found[2] - 13.0).abs() < 1e-5, "{found:?}");
    Ok(())
}
