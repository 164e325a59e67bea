use super::systems::{LIMIT, Launch, System, sizes};
use crate::kernels::factorisations::{Matrices, gels, least_squares as solvers, least_squares_cases};
use anyhow::Result;
use dx::prelude::*;
use dx::{Kernel, Launcher};
use dx_support::factorisations::*;
use dx_support::small_systems::{difference, in_roundings, norm};
use dx_support::{Number, Reference, random};

type Parameters<S> =
    (GlobalVector<'static, u32>, Matrices<'static, S, 0>, Matrices<'static, S, 2>, GlobalVectorMut<'static, u32>);

fn systems<T: Field>([m, n, sides]: [usize; 3]) -> Vec<System> {
    let system = |name, a, step| System { name, a, b: random::<T>(m, sides, 9), step };
    let sound = conditioned::<T>(m, n, 10.0, 1);
    if n == 0 {
        return vec![system("empty", sound, None)];
    }
    vec![
        system("huge", &sound * huge::<T>(), None),
        system("tiny", &sound / huge::<T>(), None),
        system("rank-deficient", scaled(&sound, |_, col| f64::from(col != n / 2)), Some(n / 2)),
        system("ill-conditioned", conditioned::<T>(m, n, ill_condition::<T>(), 2), None),
        system("random", sound, None),
    ]
}

/// That of the rows from `first` on.
fn length(matrix: &Reference, first: usize, col: usize) -> f64 {
    matrix.column(col).iter().skip(first).map(Number::norm_sqr).sum::<f64>().sqrt()
}

fn check<S: QrSolver>() -> Result<()>
where
    gels<S>: Kernel<Parameters = Parameters<S>>,
{
    let launch = Launch::new::<S>(sizes::<S>().into_iter().map(systems::<S::Element>))?;
    let mut a = launch.a::<S>()?;
    let mut b = launch.b::<S>()?;
    let mut steps = launch.steps()?;
    Launcher::<gels<S>>::new(&launch.device)?.launch(launch.blocks, (&launch.sizes()?, &mut a, &mut b, &mut steps))?;

    launch.check_steps(&steps)?;
    let all_q = launch.results(&a, |system| system.a.dim())?;
    let results = launch.results(&b, |system| system.b.dim())?;
    for ((system, q), result) in launch.systems.iter().zip(&all_q).zip(&results) {
        let System { a, b, .. } = system;
        let (m, n) = a.dim();
        let orthogonality = product_residual::<S::Element>(&adjoint(q), q, &Reference::eye(n));
        let span = product_residual::<S::Element>(q, &upper_part(&adjoint(q).dot(a)), a);
        assert!(orthogonality.max(span) < LIMIT, "{system}: Q has the residuals {orthogonality} and {span}");
        if system.step.is_some() {
            assert_eq!(result, b, "{system}");
            continue;
        }
        let x = leading(result, n, b.ncols());
        let residual = least_squares_residual::<S::Element>(a, &x, b);
        assert!(residual < LIMIT, "{system}: the solution has the residual {residual}");
        let rest = difference(a, &x, b);
        for col in 0..b.ncols() {
            let error = (length(result, n, col) - length(&rest, 0, col)).abs();
            let ratio = in_roundings::<S::Element>(error, m as f64 * (norm(a) * norm(&x) + norm(b)));
            assert!(ratio < LIMIT, "{system}: the last rows are off the residual's length by {ratio}");
        }
    }
    Ok(())
}

least_squares_cases!(tests);

#[test]
fn a_norm_that_overflows_fails_the_solve() -> Result<()> {
    type S = Qr<(Size<2, 1>, RightHandSides<1>, BlockDim<32>)>;

    #[kernel(block = S::BLOCK_DIM, shared = S::SHARED_SIZE)]
    fn fit(a: Global<f32>, b: GlobalMut<f32>, step: GlobalVectorMut<u32>, shared: SharedMemory) {
        let ((tile, tau), sides) = (S::tiles(&shared), S::right_hand_sides(&shared));
        S::copy(a, tile);
        S::copy(b, sides);
        S::copy_wait();
        let failure = S::solve(tile, tau, sides);
        S::copy(sides, b);
        if thread::rank() == 0 {
            step.set(0, failure.map_or(9, |step| step as u32));
        }
    }
    let device = Device::cpu();
    for (size, expected_step, x) in [(1e38, 9, 1e-8), (3e38, 0, 1e30)] {
        let column = |value: f32| Matrix::new(device.upload(&[value; 2])?, Layout::col_major(2, 1));
        let (mut b, mut step) = (column(1e30)?, device.upload(&[7])?);
        fit::launch(&device, 1, (&column(size)?, &mut b, &mut step))?;
        let found = b.memory().to_vec()?[0];
        assert!(step.to_vec()? == [expected_step] && (found / x - 1.0).abs() < 1e-6, "{size}: {found}");
    }
    Ok(())
}
