//! The changes to a kernel's header and signature. An error says what was not as expected.

use super::instruction::words;
use crate::Result;

/// The extra kernel parameter for tensor maps. rustc would copy such a parameter, and TMA cannot read the copy.
pub const TENSOR_MAPS: &str = "dx_tensor_maps";

/// The newest version of PTX that drivers for CUDA 12.4 take.
const NEWEST_VERSION: [u32; 2] = [8, 4];

/// Raises `.version` to what dx's instructions need. rustc's flag for that is unstable, and will soon be refused.
pub fn with_version(header: &str, [major, minor]: [u32; 2]) -> Result<String> {
    let found = header.lines().find_map(|line| line.strip_prefix(".version")).unwrap_or_default();
    let numbers =
        found.trim().split_once('.').and_then(|(major, minor)| Some([major.parse().ok()?, minor.parse().ok()?]));
    match numbers {
        Some(numbers) if numbers > NEWEST_VERSION.max([major, minor]) => {
            Err(format!("its PTX has version{found}, which some drivers for its architecture lack"))
        }
        Some(numbers) if numbers > [major, minor] => Ok(header.into()),
        Some(_) => Ok(header.replacen(&format!(".version{found}"), &format!(".version {major}.{minor}"), 1)),
        None => Err("its PTX has no `.version`".into()),
    }
}

/// Adds a parameter of `map_bytes` for tensor maps if the body uses them, and then the launch bounds.
pub fn entry(signature: &str, body: &str, [x, y, z]: [u32; 3], blocks_per_sm: u32, map_bytes: u32) -> Result<String> {
    let open = signature.trim_end().strip_suffix(')').filter(|open| words(open).any(|word| word == ".entry"));
    let open = open.ok_or(format!("the signature is not `.entry NAME(..)`:\n{signature}"))?;
    let maps = match body.contains(TENSOR_MAPS) {
        // A kernel that uses a tensor map always has other parameters, so the comma is valid.
        true => format!("{},\n\t.param .align 64 .b8 {TENSOR_MAPS}[{map_bytes}]\n", open.trim_end()),
        false => open.into(),
    };
    Ok(format!("{maps})\n.reqntid {x}, {y}, {z}\n.minnctapersm {blocks_per_sm}\n{{{body}"))
}

/// Declares and initialises each of `registers` that a function's body uses.
pub fn with_registers(body: &str, registers: &[(&str, u32)]) -> String {
    let named = registers.iter().filter(|(name, _)| body.contains(name));
    let declarations: String =
        named.map(|(name, value)| format!("\n\t.reg .b32 {name}; mov.u32 {name}, {value};")).collect();
    declarations + body
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_raised_and_stays_within_the_drivers() {
        assert_eq!(with_version(".version 6.3\n.target sm_75\n", [8, 0]).unwrap(), ".version 8.0\n.target sm_75\n");
        assert_eq!(with_version(".version 8.2\n", [8, 0]).unwrap(), ".version 8.2\n");
        assert!(with_version(".version 8.7\n", [8, 4]).unwrap_err().contains("8.7"));
        assert_eq!(with_version(".version 8.7\n", [8, 7]).unwrap(), ".version 8.7\n");
        assert!(with_version(".target sm_75\n", [8, 4]).is_err());
    }

    #[test]
    fn an_entry_gets_its_bounds_and_its_tensor_maps() {
        let signature = ".visible .entry k(\n\t.param .u32 k_param_0\n)";
        let bounds = ".reqntid 32, 2, 1\n.minnctapersm 3\n{";
        assert_eq!(entry(signature, "}", [32, 2, 1], 3, 1024).unwrap(), format!("{signature}\n{bounds}}}"));
        let with_maps = entry(signature, "mov.b64 %rd1, dx_tensor_maps;}", [32, 2, 1], 3, 1024).unwrap();
        assert!(with_maps.contains(&format!("k_param_0,\n\t.param .align 64 .b8 dx_tensor_maps[1024]\n)\n{bounds}")));
        for other in [".visible .func k()", ".visible .entry k()\n.maxntid 1024"] {
            assert!(entry(other, "}", [32, 2, 1], 3, 1024).is_err());
        }
    }

    #[test]
    fn a_function_gets_the_registers_that_it_names() {
        let body = "\n\tmov.u32 %r1, dx_width;\n}";
        let expected = format!("\n\t.reg .b32 dx_width; mov.u32 dx_width, 384;{body}");
        assert_eq!(with_registers(body, &[("dx_fork", 2), ("dx_width", 384)]), expected);
    }
}
