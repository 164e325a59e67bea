//! Operators with every kind of parameter, result and failure, for the Python tests beside this crate.

mod kernels;

#[dx_python::operators]
#[pyo3::pymodule]
mod probe {
    use crate::kernels;
    use anyhow::{Result, ensure};
    use dx::prelude::*;
    use dx::{Kernel, Matrices, MatricesMut};
    use std::sync::Mutex;

    type Matrix<T> = dx::Matrix<Buffer<T>>;

    /// Returns a copy whose matrices are column-major.
    #[operator(instances = [<u8>, <u16>, <u32>, <u64>, <i8>, <i16>, <i32>, <i64>, <e4m3>, <e5m2>, <f16>, <bf16>, <f32>, <f64>, <Complex<f32>>, <Complex<f64>>])]
    fn copy<T: Element>(x: &Batch<Buffer<T>>) -> Result<Batch<Buffer<T>>, dx::Error>
    where
        kernels::assign<T>: Kernel<Parameters = (GlobalBatch<'static, T>, GlobalBatchMut<'static, T>)>,
    {
        let (device, layout) = (x.first().device(), Layout::col_major(x.first().rows(), x.first().cols()));
        let mut y = Batch::new(device.temporary(x.len() * layout.cosize())?, layout, x.len())?;
        dx::Launcher::<kernels::assign<T>>::new(device)?.enqueue(x.len(), (x, &mut y))?;
        Ok(y)
    }

    #[operator]
    fn assign(x: &Matrix<f32>, y: &mut Matrix<f32>) -> Result<()> {
        ensure!([x.rows(), x.cols()] == [y.rows(), y.cols()], "the shapes differ");
        Ok(kernels::assign::<f32>::on(x.device())?.enqueue(1, (&x.as_batch(), &mut y.as_batch_mut()))?)
    }

    /// Returns `x`, or its transpose, from a matrix that is allocated in row-major order.
    #[operator]
    fn copy_matrix(x: &Matrix<f32>, transposes: bool) -> Result<Matrix<f32>> {
        let mut y = x.device().temporary_matrix(Layout::row_major(x.rows(), x.cols()))?;
        kernels::assign::<f32>::on(x.device())?.enqueue(1, (&x.as_batch(), &mut y.as_batch_mut()))?;
        Ok(if transposes { y.transposed() } else { y })
    }

    #[operator]
    fn clear(narrow: &mut Buffer<f16>, wide: &mut Buffer<f32>) -> Result<()> {
        Ok(kernels::clear::on(&narrow.device().clone())?.enqueue(2, (narrow, wide))?)
    }

    /// Returns `scale x + y`, and a vector of zeros.
    #[operator]
    #[pyo3(signature = (x, y = None, scale = 2.0))]
    fn axpy(x: &Buffer<f32>, y: Option<&Buffer<f32>>, scale: f32) -> Result<(Buffer<f32>, Buffer<i32>)> {
        let (add, mut sum) = (kernels::add::on(x.device())?, x.device().zeros(x.len())?);
        add.enqueue(1, (scale, x, &mut sum))?;
        y.iter().try_for_each(|y| add.enqueue(1, (1.0, *y, &mut sum)))?;
        Ok((sum, x.device().zeros(1000)?))
    }

    /// Returns `a b` as a part of a wider matrix, and fails unless its pipeline splits K.
    #[operator]
    fn split_product(a: &Matrix<f32>, b: &Matrix<f32>) -> Result<Matrix<f32>> {
        let launcher = kernels::product::on(a.device())?;
        let pipeline = Pipeline::new(&launcher, a, b)?;
        ensure!(pipeline.splits_k(), "{pipeline}");
        let wider = a.device().temporary_matrix(Layout::row_major(a.rows(), b.cols() + 3))?;
        let mut c = wider.submatrix(0..a.rows(), 2..b.cols() + 2)?;
        launcher.enqueue(pipeline.grid(), (&pipeline, &mut c))?;
        Ok(c)
    }

    /// Returns `x`, which another stream has copied.
    #[operator]
    fn in_a_fork(x: &Buffer<f32>) -> Result<Buffer<f32>> {
        let fork = x.device().fork()?;
        let mut y = x.device().zeros(x.len())?;
        kernels::add::on(&fork)?.enqueue(1, (1.0, x, &mut y))?;
        Ok(y)
    }

    #[operator]
    #[pyo3(signature = (x, /, first = 1, second = -1, *, third = 3))]
    fn wide_zeros(x: &Buffer<f32>, first: i64, second: i64, third: i64) -> Result<Buffer<f64>> {
        Ok(x.device().zeros((first + second + third).try_into()?)?)
    }

    /// Adds the `x` of the first call to `y`.
    #[operator]
    fn add_first(x: &Buffer<f32>, y: &mut Buffer<f32>) -> Result<()> {
        static FIRST: Mutex<Option<Buffer<f32>>> = Mutex::new(None);
        let (add, mut first) = (kernels::add::on(x.device())?, FIRST.lock().unwrap());
        if first.is_none() {
            add.enqueue(1, (1.0, x, first.insert(x.device().zeros(x.len())?)))?;
        }
        Ok(first.iter().try_for_each(|first| add.enqueue(1, (1.0, first, &mut *y)))?)
    }

    /// Fails in the way that `how` names.
    #[operator]
    fn fail(x: &Buffer<f32>, how: String) -> Result<Buffer<f32>> {
        static KEPT: Mutex<Option<Device>> = Mutex::new(None);
        let (device, mut y) = (x.device(), x.device().zeros(1)?);
        let earlier = KEPT.lock().unwrap().replace(device.clone());
        match how.as_str() {
            "race" => kernels::race::launch(device, 1, (&mut y,))?,
            "recurse" => kernels::recurse::launch(device, 2, (u32::MAX, &mut y))?,
            "panic" => panic!("{} is too short", x.len()),
            "raise" => Err(pyo3::exceptions::PyKeyError::new_err("the function's own"))?,
            "too large" => y = device.temporary(1 << 58)?,
            "other device" => y = Device::cpu().zeros(1)?,
            "other thread" => y = std::thread::scope(|scope| scope.spawn(|| device.zeros(1)).join().unwrap())?,
            "other call" => y = earlier.unwrap().zeros(1)?,
            _ => {}
        }
        Ok(y)
    }
}
