//! The table and the CSV file of results.

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use std::fs::File;
use std::io::Write;
use std::path::Path;

const COLUMNS: [&str; 8] = ["suite", "case", "unit", "ours", "peer", "peer_value", "ratio", "rel_err"];

/// One way to run a case, measured.
pub struct Score {
    pub variant: String,
    /// More is better.
    pub rate: f64,
    pub error: f64,
}

pub fn best<'a>(scores: impl IntoIterator<Item = &'a Score>) -> Result<&'a Score> {
    scores.into_iter().max_by(|left, right| left.rate.total_cmp(&right.rate)).context("one side has no variant")
}

pub struct Report {
    pub suite: String,
    filter: String,
    shows_variants: bool,
    csv: Option<File>,
    table: Table,
    summaries: String,
}

impl Report {
    pub fn new(csv: Option<&Path>, filter: String, shows_variants: bool) -> Result<Self> {
        let create = |path: &Path| {
            let file = File::create(path).and_then(|mut file| writeln!(file, "{}", COLUMNS.join(",")).map(|()| file));
            file.with_context(|| format!("cannot write {}", path.display()))
        };
        let mut table = Table::new();
        table.load_preset(presets::NOTHING).set_header(COLUMNS);
        Ok(Self {
            suite: String::new(),
            filter,
            shows_variants,
            csv: csv.map(create).transpose()?,
            table,
            summaries: String::new(),
        })
    }

    pub fn wants(&self, case: &str) -> bool {
        case.contains(&self.filter)
    }

    /// Refuses a variant whose result is wrong.
    pub fn check(&self, case: &str, Score { variant, rate, error }: &Score, tolerance: f64) -> Result<()> {
        if self.shows_variants {
            println!("{} {case}: {variant}: {rate:.1}, error {error:.1e}", self.suite);
        }
        ensure!(*error <= tolerance, "{case}: {variant} is off by {error:.1e}, more than {tolerance:.1e}");
        Ok(())
    }

    pub fn add(&mut self, case: &str, unit: &str, ours: &Score, peer: &str, peer_rate: f64) -> Result<()> {
        let (rate, ratio) = (format!("{:.2}", ours.rate), format!("{:.3}", ours.rate / peer_rate));
        let row =
            [&self.suite, case, unit, &rate, peer, &format!("{peer_rate:.2}"), &ratio, &format!("{:.1e}", ours.error)];
        if let Some(csv) = &mut self.csv {
            writeln!(csv, "{}", row.join(","))?;
        }
        self.table.add_row(row);
        Ok(())
    }

    /// Adds a line below the table, with the geometric mean and the least of a group's ratios.
    pub fn sum_up(&mut self, group: &str, ratios: &[f64]) {
        if let Some(least) = ratios.iter().copied().reduce(f64::min) {
            let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
            let (suite, count) = (&self.suite, ratios.len());
            self.summaries += &format!("\n{suite}, {group}: {count} cases, geometric mean {mean:.3}, least {least:.3}");
        }
    }

    pub fn finish(self) -> Result<()> {
        ensure!(!self.table.is_empty(), "no case's name contains {:?}", self.filter);
        println!("{}{}", self.table.trim_fmt(), self.summaries);
        Ok(())
    }
}
