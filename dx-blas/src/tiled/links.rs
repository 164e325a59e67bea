//! The bandwidths of the links between the host and the devices.

use super::Result;
use super::error::Error;
use super::report::Place;
use dx::Device;
use std::time::Duration;

/// Enough that the time to start a copy hardly counts.
const PROBE_BYTES: usize = 16 << 20;
/// Other work on a GPU can only slow a copy down, so the fastest counts.
const PROBES: usize = 5;
const PCIE_FROM_HOST: f64 = 15.0;
const PCIE_BETWEEN: f64 = 17.0;

/// The speeds between the host and each device, and between devices, in GB/s.
#[derive(Clone, Debug, PartialEq)]
pub struct Links {
    host: Vec<f64>,
    /// By sender, then by receiver.
    between: Vec<Vec<f64>>,
}

impl Links {
    /// Describes the links of this many `devices`. Each has a link of speed `host` to the host, and one of speed
    /// `between(from, to)` to each other device.
    pub fn new(devices: usize, host: f64, between: impl Fn(usize, usize) -> f64) -> Self {
        let row = |from| (0..devices).map(|to| if from == to { host } else { between(from, to) }).collect();
        Self { host: vec![host; devices], between: (0..devices).map(row).collect() }
    }

    /// Measures the links if there are several GPUs. Otherwise it assumes PCIe speeds.
    pub(super) fn of(devices: &[Device]) -> Result<Self> {
        let mut links = Self::new(devices.len(), PCIE_FROM_HOST, |_, _| PCIE_BETWEEN);
        if devices.len() == 1 || !devices[0].is_gpu() {
            return Ok(links);
        }
        let (host, mut buffers) = (vec![1u8; PROBE_BYTES], Vec::new());
        let on_host = host.as_ptr().expose_provenance() as u64;
        // SAFETY: `_pinned` is dropped before `host`, and each copy is waited for.
        let _pinned = unsafe { devices[0].pin(on_host, PROBE_BYTES) }?;
        for device in devices {
            buffers.push(device.zeros::<u8>(PROBE_BYTES)?);
            device.synchronize()?;
        }
        for (to, device) in devices.iter().enumerate() {
            let target = buffers[to].raw_address();
            let speed = |from: Option<usize>| {
                // SAFETY: both ends have `PROBE_BYTES` bytes, and nothing else uses them until `time` has waited.
                let copy = || unsafe {
                    match from {
                        Some(from) => {
                            device.enqueue_copy_from(target, &devices[from], buffers[from].raw_address(), PROBE_BYTES)
                        }
                        None => device.enqueue_copy((target, 0), (on_host, 0), PROBE_BYTES, 1),
                    }
                };
                let fastest =
                    (0..PROBES).try_fold(Duration::MAX, |least, _| device.time(copy).map(|time| time.min(least)));
                let seconds = fastest?.as_secs_f64();
                Result::Ok(PROBE_BYTES as f64 / 1e9 / seconds.max(1e-6))
            };
            links.host[to] = speed(None)?;
            for from in (0..devices.len()).filter(|&from| from != to) {
                links.between[from][to] = speed(Some(from))?;
            }
        }
        Ok(links)
    }

    pub(super) fn check(&self, devices: usize) -> Result<()> {
        if self.host.len() != devices {
            return Err(Error::invalid("the number of devices that the links join", self.host.len(), devices));
        }
        let unusable = self.between.iter().flatten().find(|speed| !(speed.is_normal() && **speed > 0.0));
        unusable.map_or(Ok(()), |speed| Err(Error::invalid("the speed of a link", speed, "a number above zero")))
    }

    pub(super) fn speed(&self, from: Place, to: Place) -> f64 {
        match (from, to) {
            (Place::Device(from), Place::Device(to)) => self.between[from][to],
            (Place::Device(device), Place::Host) | (Place::Host, Place::Device(device)) => self.host[device],
            (Place::Host, Place::Host) => f64::INFINITY,
        }
    }
}
