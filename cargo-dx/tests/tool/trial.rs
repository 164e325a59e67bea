//! `try` and `resources`, in one test, as they share a build.

use crate::{run, scratch, tool};
use std::path::Path;
use std::process::Command;

#[test]
fn try_builds_and_checks_and_resources_measures_the_crate() {
    let folder = scratch("a \"quoted\" folder");
    // A forced GPU may be too old for wgmma.
    let try_with =
        |flags: &str| run(tool(&format!("try {flags}")).arg("--dir").arg(&folder).env_remove("DX_DEVICE")).passed();

    let flags = "--size 9x7x5 --precision i8,i8,i32 --ld 8,8,16000 --warp --sm 75 --build-only";
    let report = run(&mut Command::new(try_with(flags).trim_end())).passed();
    assert!(report.contains("shared API: NO ROOM") && report.contains("register API: right, exactly"), "{report}");

    let report = try_with("--size 64x16x16 --precision f16,f16,f32");
    for words in ["shared API: right", "beta = 0: right", "register API: right", "wgmma.m64n16k16"] {
        assert!(report.contains(words), "{words:?} is not in {report}");
    }
    assert_eq!(report.contains("no timing"), report.contains("on the CPU"), "{report}");
    assert_eq!(report.contains("TFLOP/s"), !report.contains("on the CPU"), "{report}");
    assert!(Path::new(report.lines().next().unwrap().strip_prefix("built ").unwrap()).is_file());
    resources(&folder.join("dx-try"));
}

fn resources(package: &Path) {
    let with = |flags: &str| {
        let mut command = tool(&format!("resources {flags}"));
        command.env("CARGO_TARGET_DIR", package.join("target"));
        run(command.arg("--manifest-path").arg(package.join("Cargo.toml")))
    };
    let outcome = with("--json -p dx-try");
    if outcome.error.contains("there is no ptxas") {
        return outcome.refused("pip install");
    }
    let kernels = outcome.json();
    assert_eq!(kernels.as_array().unwrap().len(), 2);
    for (index, (name, shared_bytes)) in [("in_registers", 2560), ("in_shared_memory", 6656)].into_iter().enumerate() {
        let kernel = &kernels[index];
        assert_eq!([&kernel["package"], &kernel["kernel"]], ["dx-try", name]);
        let numbers = ["instance", "sm", "threads", "shared_bytes", "spill_stores"].map(|key| &kernel[key]);
        assert_eq!(numbers, [0, 90, 128, shared_bytes, 0]);
        assert!((8..=255).contains(&kernel["registers"].as_u64().unwrap()), "{kernel}");
    }
    let table = with("").passed();
    assert!(table.contains("spill stores") && table.lines().count() == 3, "{table}");
    with("-p absent").refused("the build failed");
}
