//! The unstable flags and features that differ among rustc's releases. Each is found by trying it.

use super::Toolchain;
use crate::{Result, system};
use serde::{Deserialize, Serialize};

/// rustc's own jump threading copies barriers and shuffles into both arms of a branch, where they hang a GPU.
pub const KEEP_CONVERGENT: &str = "-Zmir-enable-passes=-JumpThreading";

/// `core` and the dependencies are built once for all architectures, so their `target-cpu` differs from the kernels'.
const MIX_ARCHITECTURES: &str = "-Cunsafe-allow-abi-mismatch=target-cpu";

/// A kernel can then inline every function of a library, and need not be linked with it.
const INLINE_ACROSS_CRATES: &str = "-Zcross-crate-inline-threshold=always";

const NO_MIR_INLINING: &str = "-Zinline-mir=no";

/// Each ABI for declaring an LLVM intrinsic, the features that it needs, and the `cfg` that makes `dx-device` use it.
const INTRINSIC_ABIS: [(&str, &str, Option<&str>); 2] = [
    ("llvm-intrinsic", "link_llvm_intrinsics", None),
    ("unadjusted", "link_llvm_intrinsics, abi_unadjusted", Some("--cfg=dx_unadjusted_abi")),
];

/// The flags that one rustc needs.
#[derive(Serialize, Deserialize)]
pub struct Dialect {
    /// For dx and the other libraries that kernels use.
    pub library_flags: Vec<String>,
    pub(crate) kernel_flags: Vec<String>,
    /// Flags that make rustc name the call that led to an error in a constant.
    pub(crate) error_flags: Vec<String>,
}

impl Dialect {
    /// `core` must already be built for the GPU.
    pub(super) fn probe(toolchain: &Toolchain) -> Result<Self> {
        let file = toolchain.sysroot.join("probe.rs");
        // A warning counts as a refusal, as it means that the flag has no effect.
        let complaint = |source: &str, flags: &[&str]| {
            system::write(&file, &format!("#![no_std]\n{source}"))?;
            let mut rustc = toolchain.rustc_for_gpu();
            rustc.args(["--crate-type=rlib", "--edition=2024", "--emit=mir", "--cap-lints=allow"]);
            let output = system::output(rustc.arg(&file).args(flags).arg("--out-dir").arg(&toolchain.sysroot))?;
            let said = String::from_utf8_lossy(&output.stderr).into_owned();
            Result::Ok((!output.status.success() || !said.is_empty()).then_some(said))
        };
        Self::find(complaint).map_err(|what| toolchain.mismatch(&what))
    }

    /// `complaint(source, flags)` compiles a crate, and returns rustc's errors and warnings, if there are any.
    fn find(complaint: impl Fn(&str, &[&str]) -> Result<Option<String>>) -> Result<Self> {
        const PLAIN: &str = "pub fn probe() {}";
        if let Some(said) = complaint(PLAIN, &[KEEP_CONVERGENT])? {
            return Err(format!("it does not turn jump threading off, which would copy barriers:\n{said}"));
        }
        let if_accepted = |flag: &str| Result::Ok(complaint(PLAIN, &[flag])?.is_none().then(|| flag.to_owned()));
        let kernel_flags =
            [Some(KEEP_CONVERGENT.into()), if_accepted(MIX_ARCHITECTURES)?].into_iter().flatten().collect();
        let error_flags = Vec::from_iter(if_accepted(NO_MIR_INLINING)?);

        let mut complaints = String::new();
        for (abi, features, flag) in INTRINSIC_ABIS {
            let source = format!(
                "#![feature({features})]\nunsafe extern {abi:?} {{ #[link_name = \"llvm.trap\"] fn trap() -> !; }}\n\
                 pub fn probe() {{ unsafe {{ trap() }} }}"
            );
            let Some(said) = complaint(&source, &[])? else {
                let mut library_flags = Vec::from_iter([KEEP_CONVERGENT].into_iter().chain(flag).map(String::from));
                library_flags.extend(if_accepted(INLINE_ACROSS_CRATES)?);
                return Ok(Self { library_flags, kernel_flags, error_flags });
            };
            complaints += &said;
        }
        Err(format!("it has no known way to call the intrinsics of LLVM:\n{complaints}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_rustc_without(lacks: &[&str]) -> Result<Dialect> {
        Dialect::find(|source, flags| {
            let unknown = lacks.iter().find(|word| source.contains(*word) || flags.concat().contains(*word));
            Ok(unknown.map(|word| format!("unknown `{word}`")))
        })
    }

    #[test]
    fn each_rustc_gets_the_flags_that_it_accepts() {
        let old = of_rustc_without(&["target-cpu", "llvm-intrinsic"]).unwrap();
        assert_eq!(old.kernel_flags, [KEEP_CONVERGENT]);
        assert_eq!(old.library_flags, [KEEP_CONVERGENT, "--cfg=dx_unadjusted_abi", INLINE_ACROSS_CRATES]);
        assert_eq!(old.error_flags, [NO_MIR_INLINING]);

        let new = of_rustc_without(&["unadjusted", "inline-mir", "cross-crate"]).unwrap();
        assert_eq!(new.kernel_flags, [KEEP_CONVERGENT, MIX_ARCHITECTURES]);
        assert_eq!(new.library_flags, [KEEP_CONVERGENT]);
        assert!(new.error_flags.is_empty());
    }

    #[test]
    fn a_rustc_that_lacks_what_kernels_need_is_refused() {
        let error = |lacks| of_rustc_without(lacks).err().unwrap();
        assert!(error(&["JumpThreading"]).contains("would copy barriers:\nunknown `JumpThreading`"));
        assert!(error(&["link_llvm_intrinsics"]).contains("no known way to call the intrinsics"));
    }
}
