//! What a kernel cost, line by line.

use crate::run::thread::Site;
use std::collections::BTreeMap;
use std::fmt;

/// The costs of one source line, or of a whole kernel, summed over all warps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The cycles (wavefronts) that shared memory spent on loads, stores and copies. wgmma's reads are not counted.
    pub shared_wavefronts: u64,
    /// The wavefronts that were needed only because of bank conflicts.
    pub bank_conflicts: u64,
    /// The 32-byte sectors of global memory that each instruction touched, summed over instructions. A sector counts
    /// twice if an asynchronous copy splits it between two 128-byte lines of shared memory.
    pub sectors_moved: u64,
    /// The bytes of those sectors that the threads asked for.
    pub global_bytes_used: u64,
    /// How often a warp executed each kind of instruction that reaches memory, multiplies matrices or waits.
    pub instructions: BTreeMap<&'static str, u64>,
}

impl Counts {
    /// The fewest sectors that could hold the bytes that the threads asked for.
    pub fn sectors_used(&self) -> u64 {
        self.global_bytes_used.div_ceil(32)
    }

    pub(crate) fn add_instructions(&mut self, name: &'static str, count: u64) {
        *self.instructions.entry(name).or_default() += count;
    }

    fn add(&mut self, other: &Self) {
        self.shared_wavefronts += other.shared_wavefronts;
        self.bank_conflicts += other.bank_conflicts;
        self.sectors_moved += other.sectors_moved;
        self.global_bytes_used += other.global_bytes_used;
        other.instructions.iter().for_each(|(name, count)| self.add_instructions(name, *count));
    }
}

/// The [`Counts`] of each line of a kernel. It prints as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile(BTreeMap<(&'static str, u32), Counts>);

impl Profile {
    /// Each line's file, number and counts, in the order of the source.
    pub fn lines(&self) -> impl Iterator<Item = (&'static str, u32, &Counts)> {
        self.0.iter().map(|(&(file, line), counts)| (file, line, counts))
    }

    /// The sum of all lines.
    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.0.values().for_each(|counts| total.add(counts));
        total
    }

    pub(crate) fn at(&mut self, site: Option<Site>) -> &mut Counts {
        self.0.entry(site.map_or(("", 0), |site| (site.file(), site.line()))).or_default()
    }

    pub(crate) fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(line, counts)| self.0.entry(*line).or_default().add(counts));
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let total = self.total();
        let lines = self.lines().map(|(file, line, counts)| (format!("{file}:{line}"), counts));
        let rows: Vec<_> = lines.chain([("total".into(), &total)]).collect();
        let width = rows.iter().map(|(line, _)| line.len()).max().unwrap_or(0);
        write!(f, "{:width$}  wavefronts  conflicts  sectors used  sectors moved  instructions", "line")?;
        for (line, counts @ Counts { shared_wavefronts, bank_conflicts, sectors_moved, .. }) in rows {
            let instructions: Vec<_> =
                counts.instructions.iter().map(|(name, count)| format!("{count} {name}")).collect();
            let (used, instructions) = (counts.sectors_used(), instructions.join(", "));
            write!(
                f,
                "\n{line:width$}  {shared_wavefronts:10}  {bank_conflicts:9}  {used:12}  {sectors_moved:13}  {instructions}"
            )?;
        }
        Ok(())
    }
}
