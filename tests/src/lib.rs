//! The kernels that the tests launch, and what the tests have in common.

pub mod kernels;

use dx::{Device, Error, Fault};

/// The device that `DX_DEVICE` names, or the best.
pub fn device() -> Device {
    Device::best().expect("a device")
}

/// For tests that are marked as needing one.
pub fn gpu() -> Device {
    Device::gpu(0).expect("a GPU")
}

/// Runs the calling test's `body`. A fault ends a GPU's use to a process, so there it gets a process of its own.
pub fn in_own_process(body: impl FnOnce(Device)) {
    let device = device();
    if !device.is_gpu() || std::env::var_os("DX_TEST_IS_ALONE").is_some() {
        return body(device);
    }
    let output = rerun_alone();
    assert!(output.contains("1 passed"), "{output}");
}

/// What the calling test prints when it runs again, alone, with `DX_TEST_IS_ALONE` set.
pub fn rerun_alone() -> String {
    let mut command = std::process::Command::new(std::env::current_exe().expect("the test's own file"));
    command
        .args(["--exact", "--nocapture", "--include-ignored"])
        .arg(std::thread::current().name().expect("a test's name"));
    let output = command.env("DX_TEST_IS_ALONE", "1").output().expect("the test starts");
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// The fault that a launch must have had.
#[track_caller]
pub fn fault(result: Result<(), Error>) -> Fault {
    match result {
        Err(Error::Fault(fault)) => fault,
        other => panic!("expected a fault, got {other:?}"),
    }
}

/// `file:line` of the one line of `source` that holds `text`.
#[track_caller]
pub fn line_with(file: &str, source: &str, text: &str) -> String {
    let lines: Vec<_> = source.lines().zip(1..).filter(|(line, _)| line.contains(text)).collect();
    assert_eq!(lines.len(), 1, "{text:?} should stand once in {file}");
    format!("{file}:{}", lines[0].1)
}

/// Asserts that a message holds each of some texts.
#[macro_export]
macro_rules! assert_says {
    ($message:expr, $($text:expr),+ $(,)?) => {{
        let message = $message.to_string();
        $(assert!(message.contains(&$text.to_string()), "{:?} is not in: {message}", $text);)+
    }};
}
