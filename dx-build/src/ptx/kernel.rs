//! Extracts one instance of a kernel into its own PTX module, and checks its parameters, stack and registers.

use super::module::{Module, function, name_of};
use super::record::{FORKS_AT_RUN, Record};
use super::rewrite::{self, TENSOR_MAPS};
use super::{panic_tail, signs, stack};
use crate::{Result, Toolchain};

const REGISTERS: &str = "// dx: registers ";
const OTHER_ARCHITECTURE: &str = "// dx: the description is for another architecture";

const MORE_REGISTERS: &str = "setmaxnreg.inc.sync.aligned.u32 ";
const WGMMA: &str = "wgmma.mma_async";
/// What ptxas needs for a wgmma beyond the registers of its sum.
const REGISTERS_BESIDE_WGMMA: u32 = 26;
/// The register that holds the width of a block which forks at `run`.
const WIDTH: &str = "dx_width";
/// The functions that the driver supplies.
const BUILT_IN: &[&str] = &["vprintf"];

/// Whether the item declares a function or a variable that neither the module nor the driver defines.
fn is_missing(item: &str) -> bool {
    item.starts_with(".extern") && !item.starts_with(".extern .shared") && !BUILT_IN.contains(&name_of(item))
}

impl Record {
    /// Whether the module has all that the kernel needs.
    pub fn is_complete_in(&self, module: &Module) -> bool {
        !module.reached_from(&self.symbol).into_iter().any(is_missing)
    }

    /// The PTX of this kernel alone.
    pub fn extract(&self, module: &Module, toolchain: &Toolchain) -> Result<String> {
        let items = module.reached_from(&self.symbol);
        if !items.iter().any(|item| name_of(item) == self.symbol && function(item).is_some()) {
            return Err(toolchain.mismatch(&format!("its PTX has no entry `{}`", self.symbol)));
        }
        let checked = self.check_parameters().and_then(|()| items.iter().try_for_each(|item| self.check(item)));
        checked.map_err(|problem| format!("kernel `{}` {problem}", self.name()))?;
        let code = self.rewritten(module, &items);
        let code = code.map_err(|what| toolchain.mismatch(&format!("in kernel `{}`, {what}", self.name())))?;

        let mut text = format!("// kernel {}, {} bytes of shared memory\n", self.name(), self.shared);
        text += &format!("// fingerprint {}\n// module {}\n", self.fingerprint, self.module_path.escape_default());
        text.extend(stack::reserve(&items).map(|bytes| format!("// stack {bytes}\n")));
        text.extend(self.parameters.iter().map(|json| format!("// parameter {json}\n")));
        Ok(text + &code)
    }

    fn rewritten(&self, module: &Module, items: &[&str]) -> Result<String> {
        let mut text = rewrite::with_version(&module.header, self.ptx_version)?;
        for item in items {
            let item = &signs::with_exact_signs(item)?;
            let Some((signature, body)) = function(item) else {
                text += item;
                continue;
            };
            let constants = [("dx_fork", self.fork), ("dx_blocks_per_sm", self.blocks_per_sm), (WIDTH, self.block[0])];
            let body = &rewrite::with_registers(body, &constants);
            if name_of(item) != self.symbol {
                text += &format!("{signature}\n{{{body}");
                continue;
            }
            let can_panic = items.iter().any(|item| name_of(item) == "dx_panic_state");
            let body = match items.iter().find(|item| panic_tail::is_reporter(item)) {
                _ if !body.contains(MORE_REGISTERS) || !can_panic => body.into(),
                Some(reporter) => panic_tail::inline(body, reporter)?,
                None => return Err("the panic's report is no function of its own".into()),
            };
            text += &rewrite::entry(signature, &body, self.block, self.blocks_per_sm, self.map_bytes)?;
        }
        Ok(text)
    }

    fn check_parameters(&self) -> Result<()> {
        let (sm, limit) = (self.sm, u64::from(self.parameter_bytes));
        let size = |json: &String| serde_json::from_str::<serde_json::Value>(json).ok()?["size"].as_u64();
        match self.parameters.iter().filter_map(size).sum::<u64>() {
            bytes if bytes <= limit => Ok(()),
            bytes => Err(format!(
                "has {bytes} bytes of parameters, but the limit for sm = {sm} is {limit}: pass large ones in a buffer"
            )),
        }
    }

    /// Checks one function or variable. The caller puts the kernel's name in front of the error.
    fn check(&self, item: &str) -> Result<()> {
        let (name, frame) = (name_of(item), stack::frame_bytes(item));
        if item.contains(OTHER_ARCHITECTURE) {
            Err(format!(
                "is built for sm = {}, but uses a description with a newer Sm, or with Sm<90>: give both one value",
                self.sm
            ))
        } else if item.contains(TENSOR_MAPS) && name != self.symbol {
            Err(format!(
                "pushes or stores a tile in `{name}`, which is not inlined: remove its `#[inline(never)]` or its recursion"
            ))
        } else if self.fork == FORKS_AT_RUN && item.contains(WIDTH) && name != self.symbol {
            Err(format!(
                "has a producer, and uses its block's size or barrier in `{name}`, which is not inlined: remove its `#[inline(never)]` or its recursion"
            ))
        } else if is_missing(item) {
            Err(format!("needs the function or variable `{name}`, which a GPU does not have"))
        } else if frame > stack::MAX_BYTES {
            Err(format!(
                "needs {frame} bytes of stack for each thread, but the limit is {}: keep large arrays in a buffer",
                stack::MAX_BYTES
            ))
        } else {
            self.check_registers(item)
        }
    }

    fn check_registers(&self, item: &str) -> Result<()> {
        let most = |prefix| {
            item.lines()
                .filter_map(|line| line.split_once(prefix)?.1.trim_end_matches([' ', ';']).parse::<u32>().ok())
                .max()
        };
        let (threads, blocks_per_sm) = (self.block.iter().product::<u32>(), self.blocks_per_sm);
        // ptxas holds a single instruction to the registers of the launch, even after `setmaxnreg`.
        let sums = item.lines().filter_map(|line| line.split_once(WGMMA)?.1.split_once('}'));
        let of_wgmma = sums.map(|(sum, _)| sum.split(',').count() as u32 + REGISTERS_BESIDE_WGMMA).max();
        let needs = [(most(REGISTERS), most(MORE_REGISTERS).unwrap_or(self.registers)), (of_wgmma, self.registers)];
        match needs.into_iter().find(|&(needed, limit)| needed > Some(limit)) {
            Some((Some(needed), limit)) => Err(format!(
                "has a product that needs {needed} registers a thread, but with {threads} threads and \
                 blocks_per_sm = {blocks_per_sm} there are {limit}: lower blocks_per_sm, or make the accumulator of each thread smaller"
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A kernel and its record, which says that a block has 160 threads and forks at `run`.
    const PTX: &str = ".version 8.0\n.target sm_90a\n\
        .visible .global .align 4 .b8 dx_bounds_k_0_0_0[56] = {90,0,0,0, 1,0,0,0, 8,0,0,0, 4,0,0,0, 160,0,0,0, 1,0,0,0, \
        1,0,0,0, 0,0,0,0, 1,0,0,0, 2};\n\
        .visible .global .align 1 .b8 dx_module_k_0_0_0[7] = {97, 58, 58, 98, 58, 58, 99};\n\
        .global .b8 unused[1];\n.visible .entry k_0_0_0()\n{\n\tbar.sync 0, dx_width;\n}\n";

    fn extracted(ptx: &str) -> Result<String> {
        let module = Module::parse(ptx);
        Record::all_in(&module)?[0].extract(&module, &Toolchain::named("1.234.0"))
    }

    #[test]
    fn a_kernel_gets_a_module_of_its_own() {
        let expected = "// kernel k, 0 bytes of shared memory\n// fingerprint 0\n// module c\n.version 8.4\n.target sm_90a\n\
            .visible .entry k_0_0_0()\n.reqntid 160, 1, 1\n.minnctapersm 1\n{\n\
            \t.reg .b32 dx_width; mov.u32 dx_width, 160;\n\tbar.sync 0, dx_width;\n}\n";
        assert_eq!(extracted(PTX).unwrap(), expected);
    }

    #[test]
    fn a_rewrite_that_does_not_take_effect_names_the_rustc_and_the_kernel() {
        let error = extracted(&PTX.replace(".entry", ".kernel")).unwrap_err();
        assert!(error.starts_with("dx does not work with rustc 1.234.0: in kernel `k`, the signature"), "{error}");
    }

    #[test]
    fn a_function_that_cannot_see_the_fork_is_refused() {
        let ptx = PTX.replace("bar.sync 0, dx_width;", "call f;") + ".func f()\n{\n\tbar.sync 0, dx_width;\n}\n";
        assert!(extracted(&ptx).unwrap_err().contains("barrier in `f`, which is not inlined"));
        assert!(extracted(&ptx.replace(" 2};", " 1};")).unwrap().contains(".func f()\n{\n\t.reg .b32 dx_width;"));
    }

    #[test]
    fn a_kernel_is_not_lost_in_silence() {
        for (old, new) in [("entry k_0", "entry k_1"), ("()\n{", "() {"), ("dx_module", "other"), ("[56]", "[16]")] {
            assert!(extracted(&PTX.replace(old, new)).unwrap_err().contains("`k_0_0_0`"), "{new}");
        }
    }
}
