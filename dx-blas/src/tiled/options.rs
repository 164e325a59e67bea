//! How a context is set up.

use super::Result;
use super::error::Error;
use super::links::Links;
use dx::Device;

/// The default tile sides for one device and for several. Smaller tiles are slower both to copy and to multiply, but
/// several devices need more tiles to share out.
const LONE_TILE: usize = 4096;
const SHARED_TILE: usize = 2048;
const MAX_TILE: usize = 32768;
const MAX_DEVICES: usize = 64;
/// If no tile size is set, it shrinks until the cache holds this many tiles of complex f64.
const LEAST_TILES: usize = 6;
/// With the default limit, the cache must hold this many, so that the kernels' five tiles of workspace fit in the 5% of
/// memory that is left.
const LEAST_TILES_BY_DEFAULT: usize = 5 * 19;

/// How tiles are multiplied. `Tf32` and `F16` apply only to real `f32`. Tiny products always use full precision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MathMode {
    /// In the matrices' own type.
    #[default]
    Full,
    /// On tensor cores, with inputs rounded to tf32 and sums in `f32`.
    Tf32,
    /// On tensor cores, with inputs rounded to f16 and sums in `f32`. Inputs beyond 65504 become infinite.
    F16,
    /// With the default [`Emulation`](crate::Emulation), in all four types, wherever tiles are large enough to gain.
    Emulated,
}

/// For tests: where a device gets a tile from. Each rule includes the one before.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routing {
    /// From the host, unless only a device has its latest values.
    Host,
    /// Over the fastest link that has a valid copy.
    FastestLink,
    /// Also from a device that is still receiving the tile, if no link at least as fast as the host's has a valid copy.
    #[default]
    Forwarding,
}

/// For tests: an operation that fails once, after this many of its kind have succeeded.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum Failure {
    Allocation(usize),
    Copy(usize),
    Launch(usize),
    /// Not a single failure: each device runs out of memory whenever its tiles would exceed this many bytes.
    RoomFor(usize),
}

/// The settings of a [`Context`](super::Context). They are checked when the context is made.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    devices: Option<Vec<Device>>,
    tile: Option<usize>,
    cache_limit: Option<usize>,
    math_mode: MathMode,
    routing: Routing,
    links: Option<Links>,
    has_timeline: bool,
    failure: Option<Failure>,
}

impl Options {
    /// Returns the default options, overridden by these environment variables.
    ///
    /// | variable | value |
    /// | --- | --- |
    /// | `DX_BLAS_DEVICES` | GPUs by number, as in `0,2`, or `cpu` for each CPU-backed device |
    /// | `DX_BLAS_CACHE` | bytes for each device, with `K`, `M` or `G` for powers of 1024 |
    /// | `DX_BLAS_TILE` | the side of a tile |
    /// | `DX_BLAS_MATH` | `full`, `tf32`, `f16` or `emulated` |
    ///
    /// # Errors
    /// If a value cannot be parsed, or a GPU that it names cannot be opened.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }

    fn from_variables(value_of: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let named = |name| (name, value_of(name).unwrap_or_default());
        let number = |name: &str| if name == "cpu" { Some(None) } else { name.parse().ok().map(Some) };
        let numbers = variable(named("DX_BLAS_DEVICES"), "numbers of GPUs, or cpu, with commas between", |text| {
            text.split(',').map(|name| number(name.trim())).collect::<Option<Vec<_>>>()
        })?;
        let open = |number: Option<usize>| number.map_or(Ok(Device::cpu()), Device::gpu);
        let modes = [
            ("full", MathMode::Full),
            ("tf32", MathMode::Tf32),
            ("f16", MathMode::F16),
            ("emulated", MathMode::Emulated),
        ];
        let mode = |text: &str| modes.iter().find(|(name, _)| *name == text).map(|(_, mode)| *mode);
        Ok(Self {
            devices: numbers.map(|numbers| numbers.into_iter().map(open).collect()).transpose()?,
            cache_limit: variable(named("DX_BLAS_CACHE"), "a whole number of bytes, such as 4096, 512M or 20G", bytes)?,
            tile: variable(named("DX_BLAS_TILE"), "a whole number", |text| text.parse().ok())?,
            math_mode: variable(named("DX_BLAS_MATH"), "full, tf32, f16 or emulated", mode)?.unwrap_or_default(),
            ..Self::default()
        })
    }

    /// Sets the devices: 1 to 64 of sm_80 or later, either all GPUs or all CPU-backed. A device that is named twice
    /// counts as two, each with its own cache. The default is `Device::best()` and, if that is a GPU, all other GPUs of
    /// sm_80 or later.
    pub fn with_devices(self, devices: impl IntoIterator<Item = Device>) -> Self {
        Self { devices: Some(devices.into_iter().collect()), ..self }
    }

    /// Sets the side of a tile, from 1 to 32768. The default is 4096 for one device and 2048 for several, or less if
    /// memory is short. [`Context::tile_size`](super::Context::tile_size) returns the side in use.
    pub fn with_tile_size(self, side: usize) -> Self {
        Self { tile: Some(side), ..self }
    }

    /// Limits the bytes of tiles that each device caches. The default is 95% of the free memory of the device that has
    /// the least. Kernels take up to five more tiles while they run.
    pub fn with_cache_limit(self, bytes: usize) -> Self {
        Self { cache_limit: Some(bytes), ..self }
    }

    /// Sets how tiles are multiplied, which lets them use the tensor cores of another type.
    pub fn with_math_mode(self, math_mode: MathMode) -> Self {
        Self { math_mode, ..self }
    }

    #[doc(hidden)]
    pub fn with_routing(self, routing: Routing) -> Self {
        Self { routing, ..self }
    }

    /// Sets the speeds of the links, so that they are not measured. CPU-backed devices simulate these speeds.
    pub fn with_links(self, links: Links) -> Self {
        Self { links: Some(links), ..self }
    }

    /// Records every task and copy for [`Context::timeline`](super::Context::timeline).
    pub fn with_timeline(self) -> Self {
        Self { has_timeline: true, ..self }
    }

    #[doc(hidden)]
    pub fn with_failure(self, failure: Failure) -> Self {
        Self { failure: Some(failure), ..self }
    }
}

/// Parses a variable's value in lower case, without the spaces around it. An empty value counts as none.
fn variable<T>(
    (name, value): (&'static str, String),
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    match value.trim().to_lowercase().as_str() {
        "" => Ok(None),
        text => parse(text).map(Some).ok_or_else(|| Error::invalid(name, &value, expected)),
    }
}

fn bytes(text: &str) -> Option<usize> {
    let text = text.strip_suffix("ib").or(text.strip_suffix('b')).unwrap_or(text);
    let units = [("k", 10), ("m", 20), ("g", 30), ("", 0)];
    let (digits, shift) = units.iter().find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))?;
    digits.trim_end().parse::<usize>().ok()?.checked_mul(1 << shift)
}

/// [`Options`] that were checked and filled in.
pub struct Settings {
    pub devices: Vec<Device>,
    pub tile: usize,
    pub cache_limit: usize,
    pub math_mode: MathMode,
    pub routing: Routing,
    pub links: Links,
    pub has_timeline: bool,
    pub failure: Option<Failure>,
}

impl Settings {
    pub fn new(options: Options) -> Result<Self> {
        let Options { math_mode, routing, has_timeline, failure, .. } = options;
        let devices = options.devices.map_or_else(default_devices, Ok)?;
        if !(1..=MAX_DEVICES).contains(&devices.len()) {
            return Err(Error::invalid("the number of devices", devices.len(), format!("1 to {MAX_DEVICES}")));
        }
        if let Some(odd) = devices.iter().find(|device| device.sm() < 80 || device.is_gpu() != devices[0].is_gpu()) {
            return Err(Error::invalid("a device", odd, "sm_80 or later, and either GPUs or the CPU executor"));
        }
        let cache_limit = options.cache_limit.map_or_else(|| default_limit(&devices), Ok)?;
        let least_tiles = options.cache_limit.map_or(LEAST_TILES_BY_DEFAULT, |_| LEAST_TILES);
        let largest = (cache_limit / least_tiles / size_of::<dx::Complex<f64>>()).isqrt().max(1);
        let usual = if devices.len() == 1 { LONE_TILE } else { SHARED_TILE };
        let tile = options.tile.unwrap_or(usual.min(1 << largest.ilog2()));
        if !(1..=MAX_TILE).contains(&tile) {
            return Err(Error::invalid("the side of a tile", tile, format!("1 to {MAX_TILE}")));
        }
        for device in &devices {
            devices.iter().try_for_each(|other| device.enable_peer_access(other))?;
        }
        let links = options.links.map_or_else(|| Links::of(&devices), Ok)?;
        links.check(devices.len())?;
        Ok(Self { devices, tile, cache_limit, math_mode, routing, links, has_timeline, failure })
    }
}

fn default_devices() -> Result<Vec<Device>> {
    let mut devices = vec![Device::best()?];
    for ordinal in 1..if devices[0].is_gpu() { MAX_DEVICES } else { 0 } {
        match Device::gpu(ordinal) {
            Err(dx::Error::NoGpu { .. }) => break,
            Err(dx::Error::GpuTooOld { .. }) => {}
            other => devices.extend(Some(other?).filter(|device| device.sm() >= 80)),
        }
    }
    Ok(devices)
}

fn default_limit(devices: &[Device]) -> Result<usize> {
    devices.iter().try_fold(usize::MAX, |least, device| {
        let sharers = devices.iter().filter(|other| other.ordinal() == device.ordinal()).count();
        Ok(least.min(device.free_memory()? / 100 * 95 / sharers))
    })
}

#[test]
fn variables_are_read_as_people_type_them() {
    let with = |name: &str, value: &str| Options::from_variables(|asked| (asked == name).then(|| value.into()));
    for (text, mode) in [("emulated", MathMode::Emulated), ("TF32 ", MathMode::Tf32), ("f16", MathMode::F16)] {
        assert_eq!(with("DX_BLAS_MATH", text).unwrap().math_mode, mode);
    }
    for text in ["2G", "2g", "2 GB", "2GiB", "2048M", "2147483648\r"] {
        assert_eq!(with("DX_BLAS_CACHE", text).unwrap().cache_limit, Some(2 << 30), "{text:?}");
    }
    assert_eq!(with("DX_BLAS_TILE", " ").unwrap().tile, None);
    assert!(with("DX_BLAS_CACHE", "2 TB").unwrap_err().to_string().contains("DX_BLAS_CACHE is \"2 TB\""));
}
