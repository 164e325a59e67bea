//! What `#[kernel]` records of each instance of a kernel. The first run of rustc emits it as PTX variables.

use super::instruction::words;
use super::module::Module;
use crate::Result;

const BOUNDS_PREFIX: &str = "dx_bounds_";
const MODULE_PREFIX: &str = "dx_module_";
const PARAMETER_PREFIX: &str = "dx_parameter_";

/// `Fork::AtRun`.
pub(super) const FORKS_AT_RUN: u32 = 2;

/// The values that depend on the architecture come from the table in `dx-core`, as the builder has none of its own.
pub struct Record {
    pub symbol: String,
    pub sm: u32,
    /// Such as `sm_90a`.
    pub target: String,
    pub(super) ptx_version: [u32; 2],
    pub(super) block: [u32; 3],
    pub(super) shared: u32,
    pub(super) blocks_per_sm: u32,
    pub(super) fork: u32,
    /// The number of registers that a thread has at launch.
    pub(super) registers: u32,
    /// The limit on the total size of the parameters. The next field is the size of the tensor maps that follow them.
    pub(super) parameter_bytes: u32,
    pub(super) map_bytes: u32,
    pub(super) fingerprint: u32,
    /// Such as `kernels::inner`.
    pub module_path: String,
    /// A JSON description of each parameter.
    pub(super) parameters: Vec<String>,
}

impl Record {
    /// Fails if a record is incomplete or cannot be read.
    pub fn all_in(module: &Module) -> Result<Vec<Self>> {
        let names = module.items.iter().flat_map(|item| words(item.lines().next().unwrap_or_default()));
        names.filter_map(|name| name.strip_prefix(BOUNDS_PREFIX)).map(|symbol| Self::read(module, symbol)).collect()
    }

    fn read(module: &Module, symbol: &str) -> Result<Self> {
        let text = |name: String| {
            Result::Ok(module.bytes_of(&name)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
        };
        let lacking = || format!("its PTX lacks a part of the record of `{symbol}`");
        let bounds = module.bytes_of(&format!("{BOUNDS_PREFIX}{symbol}"))?.ok_or_else(lacking)?;
        let mut bounds = bounds.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        // In the order of `Bounds::words`.
        let mut next = || bounds.next().ok_or_else(lacking);
        let path = text(format!("{MODULE_PREFIX}{symbol}"))?;
        // The path starts with the two modules that the builder puts around the user's.
        let path = path.as_ref().and_then(|path| path.splitn(3, "::").nth(2)).ok_or_else(lacking)?;
        let parameters = (0..).map_while(|index| text(format!("{PARAMETER_PREFIX}{symbol}_{index}")).transpose());
        let sm = next()?;
        Ok(Self {
            symbol: symbol.into(),
            sm,
            target: format!("sm_{sm}{}", if next()? == 0 { "" } else { "a" }),
            ptx_version: [next()?, next()?],
            block: [next()?, next()?, next()?],
            shared: next()?,
            blocks_per_sm: next()?,
            fork: next()?,
            registers: next()?,
            parameter_bytes: next()?,
            map_bytes: next()?,
            fingerprint: next()?,
            module_path: path.into(),
            parameters: parameters.collect::<Result<_>>()?,
        })
    }

    /// The function's name.
    pub fn name(&self) -> &str {
        self.symbol.rsplitn(4, '_').last().unwrap_or(&self.symbol)
    }
}
