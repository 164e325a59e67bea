//! The environment variables that say which calls dx takes. They are read at the first call, without starting CUDA.

use crate::complain::complain;
use crate::report;
use once_cell::race::OnceBox;

/// In operations per byte. At this intensity an H100 is as fast as 16 CPU cores, even while the idle threads of the
/// CPU's BLAS still spin and slow the copies down.
const DEFAULT_THRESHOLD: f64 = 128.0;

pub struct Settings {
    /// dx takes the calls that have at least this many operations for each byte that they move.
    pub threshold: f64,
    /// Whether the user has asked for the CPU executor.
    pub wants_executor: bool,
    /// Whether the user has chosen how much of a device's memory is used.
    pub sets_memory: bool,
    pub has_report: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

impl Settings {
    /// It takes no lock, so a fork at any moment is safe.
    pub fn get() -> &'static Self {
        static SETTINGS: OnceBox<Settings> = OnceBox::new();
        SETTINGS.get_or_init(|| Box::new(Self::from_env()))
    }

    fn from_env() -> Self {
        let devices = variable("DX_BLAS_DEVICES").or_else(|| variable("DX_DEVICE"));
        let wants_executor = devices.is_some_and(|devices| devices.to_lowercase().contains("cpu"));
        // The CPU executor is never faster, so whoever asks for it is testing, and wants dx to take every call.
        let default = if wants_executor { 0.0 } else { DEFAULT_THRESHOLD };
        let threshold = variable("DX_BLAS_THRESHOLD").map_or(default, |text| match text.parse() {
            Ok(threshold @ 0.0..) => threshold,
            _ => {
                complain(&format!(
                    "DX_BLAS_THRESHOLD is {text:?}: use a number from 0 up, or inf. Now it is {default}"
                ));
                default
            }
        });
        let sets_memory = variable("DX_BLAS_CACHE").or_else(|| variable("DX_BLAS_TILE")).is_some();
        Self { threshold, wants_executor, sets_memory, has_report: report::open() }
    }
}
