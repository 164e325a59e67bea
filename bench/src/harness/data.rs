//! Large random buffers, and reading pieces of them back.

use anyhow::{Result, anyhow};
use cudarc::driver::sys::cuMemcpyDtoDAsync_v2;
use dx::{Buffer, Device, Element, Layout};
use dx_support::{Reference, gather, poison, random_value};

/// The random values repeat after this many. It is prime, so no two matrices or rows are the same.
const PERIOD: usize = 2_000_003;

/// What a random buffer holds, so that a reference need not read it back.
pub struct RandomValues<T>(Vec<T>);

impl<T: Element> RandomValues<T> {
    pub fn new(seed: u64) -> Self {
        Self::first(PERIOD, seed)
    }

    /// Repeats the given values.
    pub fn of(values: Vec<T>) -> Self {
        Self(values)
    }

    /// From the standard normal distribution, by the method of Box and Muller.
    pub fn normal(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed).fork();
        let mut draw = || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        Self((0..PERIOD).map(|_| dx::convert(draw())).collect())
    }

    fn first(len: usize, seed: u64) -> Self {
        // The streams of neighbouring seeds are correlated.
        let mut random = fastrand::Rng::with_seed(seed).fork();
        Self((0..len.min(PERIOD)).map(|_| random_value(&mut random)).collect())
    }

    pub fn at(&self, index: usize) -> T {
        self.0[index % self.0.len()]
    }

    pub fn upload(&self, device: &Device, len: usize) -> Result<Buffer<T>> {
        let mut buffer = device.zeros(len)?;
        for start in (0..len).step_by(self.0.len().max(1)) {
            buffer.write(start, &self.0[..self.0.len().min(len - start)])?;
        }
        Ok(buffer)
    }
}

pub fn random_buffer<T: Element>(device: &Device, len: usize, seed: u64) -> Result<Buffer<T>> {
    RandomValues::first(len, seed).upload(device, len)
}

pub fn read<T: Element>(buffer: &Buffer<T>, start: usize, layout: Layout) -> Result<Reference> {
    let mut values = vec![T::ZERO; layout.cosize()];
    buffer.read(start, &mut values)?;
    Ok(gather(&values, layout))
}

pub fn spoil<T: Element>(buffer: &mut Buffer<T>, start: usize, len: usize) -> Result<()> {
    Ok(buffer.write(start, &vec![poison(); len])?)
}

/// 16 indices below `count`: the first, the last and 14 random ones. The same `count` always gives the same indices.
pub fn sample(count: usize) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    [0, count - 1].into_iter().chain((0..14).map(|_| random.usize(..count))).collect()
}

/// A device-to-device copy that reads and writes 1 GiB in all, as a baseline for memory bandwidth.
pub struct DeviceCopy {
    device: Device,
    buffers: [Buffer<u8>; 2],
}

impl DeviceCopy {
    pub fn new(device: &Device) -> Result<Self> {
        // In a graph, the driver copies some sizes, such as 2^29 bytes, a fifth slower. This size gets the full rate.
        let half = (1 << 29) + 4096;
        Ok(Self { device: device.clone(), buffers: [random_buffer(device, half, 3)?, device.zeros(half)?] })
    }

    pub fn bytes(&self) -> usize {
        2 * self.buffers[0].len()
    }

    pub fn enqueue(&self) -> Result<()> {
        let ([from, to], stream) = (&self.buffers, self.device.raw_stream().unwrap_or_default().cast());
        // SAFETY: both buffers have `from.len()` bytes.
        let code = unsafe { cuMemcpyDtoDAsync_v2(to.raw_address(), from.raw_address(), from.len(), stream) };
        code.result().map_err(|_| anyhow!("the copy failed with {code:?}"))
    }
}
