//! Cuts rustc's PTX into one module for each kernel, so that the driver compiles only what is launched, and writes
//! in the launch bounds, which rustc cannot state.

use crate::{Result, panic_tail};
use std::collections::{BTreeMap, BTreeSet};

const BOUNDS_PREFIX: &str = "dx_bounds_";
const PARAMETER_PREFIX: &str = "dx_parameter_";
/// Device code leaves these comments for the builder.
const MARK: &str = "// dx: ";
const REGISTERS: &str = "// dx: registers ";
const TOO_NEW: &str = "// dx: the description is newer than the kernel";

const MORE_REGISTERS: &str = "setmaxnreg.inc.sync.aligned.u32 ";
/// One more parameter, which rustc could only pass by way of a copy that the copy engine cannot read.
const TENSOR_MAPS: &str = "dx_tensor_maps";
const TENSOR_MAPS_BYTES: usize = 8 * 128;
/// What the driver supplies.
const BUILT_IN: &[&str] = &["vprintf"];

pub struct Module {
    header: String,
    /// Functions, variables and declarations, in order.
    items: Vec<String>,
    by_name: BTreeMap<String, Vec<usize>>,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !(c.is_ascii_alphanumeric() || "_$.%".contains(c))).filter(|word| !word.is_empty())
}

fn name_of(item: &str) -> &str {
    let is_name =
        |word: &&str| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()) && !word.starts_with("func_retval");
    words(item).find(is_name).unwrap_or_default()
}

/// The value of a variable, which may lack its last zeros.
fn bytes_of(item: &str) -> impl Iterator<Item = u8> {
    words(item.split_once('=').unwrap_or_default().1).filter_map(|byte| byte.parse().ok())
}

/// A kernel that names a tensor map has other parameters.
fn with_tensor_maps(signature: &str) -> String {
    let open = signature.trim_end().trim_end_matches(')').trim_end();
    format!("{open},\n\t.param .align 64 .b8 {TENSOR_MAPS}[{TENSOR_MAPS_BYTES}]\n)")
}

/// Makes the first `threads` threads the whole block, as far as its size and its barrier go.
fn with_block_of(threads: u32, ptx: &str) -> String {
    let line = |line: &str| match line.split_whitespace().eq(["bar.sync", "0;"]) {
        true => format!("\tbar.sync 0, {threads};\n"),
        false => line.replace("%ntid.x", &threads.to_string()) + "\n",
    };
    ptx.lines().map(line).collect()
}

pub fn uses_local_memory(ptx: &str) -> bool {
    // Formatting needs a stack, and nobody times a kernel that prints. libm's f64 functions use a few bytes.
    let sizes = ptx
        .lines()
        .filter(|line| line.trim_start().starts_with(".local"))
        .filter_map(|line| words(line).last()?.parse::<usize>().ok());
    sizes.sum::<usize>() > 12 && !ptx.contains("vprintf")
}

impl Module {
    pub fn parse(ptx: &str) -> Self {
        let mut module = Self { header: String::new(), items: Vec::new(), by_name: BTreeMap::new() };
        let (mut item, mut depth) = (String::new(), 0);
        for line in ptx.lines() {
            let code = if line.contains(MARK) { line } else { line.split("//").next().unwrap_or_default().trim_end() };
            if [".version", ".target", ".address_size"].iter().any(|directive| code.starts_with(directive)) {
                module.header += &format!("{code}\n");
            } else if !code.trim_start().is_empty() {
                item += &format!("{code}\n");
                depth = depth + code.matches('{').count() - code.matches('}').count();
                if depth == 0 && code.ends_with([';', '}']) {
                    module.by_name.entry(name_of(&item).into()).or_default().push(module.items.len());
                    module.items.push(std::mem::take(&mut item));
                }
            }
        }
        module
    }

    /// Each kernel's symbol, and the words of its `Bounds`.
    fn bounds(&self) -> impl Iterator<Item = (&str, [u32; 8])> {
        self.items.iter().filter_map(|item| {
            let symbol = name_of(item).strip_prefix(BOUNDS_PREFIX)?;
            let mut bounds = [0; 8];
            for (index, byte) in bytes_of(item).enumerate() {
                bounds[index / 4] |= u32::from(byte) << (8 * (index % 4));
            }
            Some((symbol, bounds))
        })
    }

    /// A comment for each of a kernel's parameters, with its JSON.
    fn parameters(&self, kernel: &str, symbol: &str, sm: u32) -> Result<String> {
        // Those of PTX 8.0 and 8.4, less padding and the tensor maps.
        let limit: u64 = if sm < 89 { 4 << 10 } else { 31 << 10 };
        let items = (0..).map_while(|index| self.by_name.get(&format!("{PARAMETER_PREFIX}{symbol}_{index}"))?.last());
        let all = Vec::from_iter(
            items.map(|&index| String::from_utf8_lossy(&Vec::from_iter(bytes_of(&self.items[index]))).into_owned()),
        );
        let size = |json: &String| serde_json::from_str::<serde_json::Value>(json).ok()?["size"].as_u64();
        match all.iter().filter_map(size).sum::<u64>() {
            bytes if bytes <= limit => Ok(all.iter().map(|json| format!("// parameter {json}\n")).collect()),
            bytes => Err(format!(
                "kernel `{kernel}` has {bytes} bytes of parameters, but the limit for sm = {sm} is {limit}: pass large ones in a buffer"
            )),
        }
    }

    /// Each kernel's symbol and architecture.
    pub fn architectures(&self) -> Vec<(String, u32)> {
        self.bounds().map(|(symbol, [sm, ..])| (symbol.into(), sm)).collect()
    }

    /// The symbol and the module of each kernel that is meant for `sm`.
    pub fn kernels_for(&self, sm: u32) -> Result<Vec<(&str, String)>> {
        let wanted = self.bounds().filter(|(_, bounds)| bounds[0] == sm);
        wanted.map(|(symbol, bounds)| Ok((symbol, self.kernel(symbol, bounds)?))).collect()
    }

    fn kernel(
        &self,
        symbol: &str,
        [sm, x, y, z, shared, blocks_per_sm, hidden, fingerprint]: [u32; 8],
    ) -> Result<String> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![symbol]);
        while let Some(name) = pending.pop() {
            for &index in self.by_name.get(name).into_iter().flatten() {
                if reached.insert(index) {
                    pending.extend(words(&self.items[index]));
                }
            }
        }
        let kernel = symbol.rsplitn(4, '_').last().unwrap_or(symbol);
        let parameters = self.parameters(kernel, symbol, sm)?;
        let mut text = format!(
            "// kernel {kernel}, {shared} bytes of shared memory\n// fingerprint {fingerprint}\n{parameters}{}",
            self.header
        );
        for item in reached.into_iter().map(|index| &self.items[index]) {
            if item.contains(TOO_NEW) {
                return Err(format!(
                    "kernel `{kernel}` is built for sm = {sm}, but uses a description with a newer Sm: give both one value"
                ));
            }
            let most = |prefix| {
                item.lines()
                    .filter_map(|line| line.split_once(prefix)?.1.trim_end_matches([' ', ';']).parse().ok())
                    .max()
            };
            let needed = most(REGISTERS);
            // Each warp draws on one of four files of 16384 registers.
            let at_launch = (512 / ((x * y * z).div_ceil(32) * blocks_per_sm).div_ceil(4) / 8 * 8).min(255);
            if most(MORE_REGISTERS).is_some() && blocks_per_sm > 1 {
                return Err(format!(
                    "kernel `{kernel}` gives its consumers a whole multiprocessor's registers: remove blocks_per_sm"
                ));
            }
            let limit = most(MORE_REGISTERS).unwrap_or(at_launch);
            if let Some(needed) = needed.filter(|needed: &u32| *needed > limit) {
                return Err(format!(
                    "kernel `{kernel}` has a product that needs {needed} registers a thread, but with {} threads and \
                     blocks_per_sm = {blocks_per_sm} there are {limit}: lower either, or share the product among more threads",
                    x * y * z
                ));
            }
            if item.contains(TENSOR_MAPS) && name_of(item) != symbol {
                return Err(format!(
                    "kernel `{kernel}` pushes or stores a tile in `{}`, which is not inlined: let it be",
                    name_of(item)
                ));
            }
            if item.starts_with(".extern .func") && !BUILT_IN.contains(&name_of(item)) {
                return Err(format!(
                    "kernel `{kernel}` needs the function `{}`, which a GPU does not have",
                    name_of(item)
                ));
            }
            match item.split_once("\n{").filter(|_| name_of(item) == symbol) {
                Some((signature, body)) => {
                    let reporter = self
                        .items
                        .iter()
                        .find(|item| panic_tail::is_reporter(item))
                        .filter(|_| body.contains(MORE_REGISTERS));
                    let body =
                        reporter.map_or(body.into(), |reporter| panic_tail::inline(body, name_of(reporter), reporter));
                    let signature =
                        if body.contains(TENSOR_MAPS) { with_tensor_maps(signature) } else { signature.into() };
                    text += &format!("{signature}\n.reqntid {x}, {y}, {z}\n.minnctapersm {blocks_per_sm}\n{{{body}")
                }
                None => text += item,
            }
        }
        Ok(if hidden > 0 { with_block_of(x - hidden, &text) } else { text })
    }
}
