//! Divides a crate's kernel instances among several runs of rustc, as each run optimises on only one core.

use crate::ptx::Record;
use std::collections::BTreeMap;

/// Instances for one architecture.
pub struct Batch<'r> {
    /// Such as `sm_90a-0`. It stays the same while the crate has the same kernels, so the next build reuses its folder.
    pub name: String,
    pub records: Vec<&'r Record>,
}

impl<'r> Batch<'r> {
    /// About `jobs` batches, but at least one for each architecture.
    pub fn all_of(records: &'r [Record], jobs: usize) -> Vec<Self> {
        let mut by_target = BTreeMap::<_, Vec<_>>::new();
        records.iter().for_each(|record| by_target.entry(&record.target).or_default().push(record));
        let mut batches = Vec::new();
        for (target, mut own) in by_target {
            // A symbol has a hash of its kernel's source in the middle, which must not change the order.
            own.sort_by_key(|record| (&record.module_path, record.name(), record.symbol.rsplit('_').nth(1)));
            let count = batch_count(own.len(), records.len(), jobs);
            // Round-robin balances the batches, as neighbouring instances take about equally long to compile.
            batches.extend((0..count).map(|index| Self {
                name: format!("{target}-{index}"),
                records: own.iter().copied().skip(index).step_by(count).collect(),
            }));
        }
        batches
    }
}

/// The number of batches for an architecture that has `own` of `all` instances.
fn batch_count(own: usize, all: usize, jobs: usize) -> usize {
    (jobs * own).div_ceil(all).clamp(1, own)
}

#[test]
fn every_job_gets_a_batch_and_no_batch_is_empty() {
    assert_eq!([batch_count(1, 3, 16), batch_count(2, 2, 2), batch_count(2, 2, 0)], [1, 2, 1]);
    assert_eq!([batch_count(60, 100, 16), batch_count(40, 100, 16)], [10, 7]);
}
