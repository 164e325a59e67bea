//! Rewrites the tables of docs/study.md.

use crate::pictures;
use anyhow::{Context, Result};
use ladder::rungs::{RUNGS, Rung};
use std::path::Path;

pub const SIZES: [usize; 2] = [1024, 4096];
const COUNTED_SIZE: usize = 256;

/// Ours and cuBLASLt's in TFLOP/s, at each size.
pub type Rates = [[f64; 2]; 2];

fn rates(csv: &str, rung: &Rung) -> Result<Rates> {
    let at = |n| -> Result<[f64; 2]> {
        let (case, mut rows) = (rung.case(n), csv.lines().map(|line| Vec::from_iter(line.split(','))));
        let row = rows
            .find(|row| row.len() > 5 && row[1] == case)
            .with_context(|| format!("the CSV file has no case {case:?}"))?;
        let number = |text: &str| text.parse().with_context(|| format!("the case {case:?} has the rate {text:?}"));
        Ok([number(row[3])?, number(row[5])?])
    };
    Ok([at(SIZES[0])?, at(SIZES[1])?])
}

fn table(header: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rule = "| --- ".repeat(header.split('|').count() + 2);
    let row = |(rung, cells): (&Rung, Vec<String>)| {
        format!("| {} | {} | {} |\n", rung.name, rung.precision(), cells.join(" | "))
    };
    format!("| rung | type | {header} |\n{rule}|\n{}", RUNGS.iter().zip(rows).map(row).collect::<String>())
}

fn table_of_accesses(counted: impl Iterator<Item = [u64; 3]>) -> String {
    let cells = |(rung, counts): (&Rung, [u64; 3])| {
        rung.formulas.iter().zip(counts).flat_map(|(formula, count)| [formula.to_string(), count.to_string()]).collect()
    };
    table(
        "global instructions | counted | sectors | counted | shared instructions | counted",
        RUNGS.iter().zip(counted).map(cells),
    )
}

/// Replaces the lines between `<!-- name -->` and the next empty line.
fn with_table(page: &str, name: &str, table: &str) -> Result<String> {
    let marker = format!("<!-- {name} -->\n");
    let (before, rest) = page.split_once(&marker).with_context(|| format!("the page has no {marker}"))?;
    let after: String = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    Ok([before, &marker, table, &after].concat())
}

pub fn update(csv: &Path, docs: &Path) -> Result<()> {
    let read = |path: &Path| std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
    let (csv, file) = (read(csv)?, docs.join("study.md"));
    let rates = RUNGS.iter().map(|rung| rates(&csv, rung)).collect::<Result<Vec<_>>>()?;
    let cells = |rates: &Rates| {
        rates
            .iter()
            .flat_map(|[ours, theirs]| [format!("{ours:.1}"), format!("{theirs:.1}"), format!("{:.2}", ours / theirs)])
            .collect()
    };
    let page = with_table(
        &read(&file)?,
        "rates",
        &table("1024³ | cuBLASLt | ratio | 4096³ | cuBLASLt | ratio", rates.iter().map(cells)),
    )?;

    let counted = RUNGS.iter().map(|rung| rung.count(COUNTED_SIZE)).collect::<Result<Vec<_>, _>>()?;
    std::fs::write(&file, with_table(&page, "accesses", &table_of_accesses(counted.into_iter()))?)?;
    pictures::rates(&docs.join("images/ladder-rates.svg"), &rates)?;
    pictures::patterns(&docs.join("images/ladder-patterns.svg"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_has_the_current_formulas_and_their_values() {
        let values = RUNGS.iter().map(|rung| rung.formulas.map(|formula| formula.at(COUNTED_SIZE as u64)));
        let page = include_str!("../../../docs/study.md");
        assert_eq!(with_table(page, "accesses", &table_of_accesses(values)).unwrap(), page);
    }

    #[test]
    fn a_missing_case_is_named() {
        assert!(rates("suite,case", &RUNGS[0]).unwrap_err().to_string().contains("ladder f32 1 uncoalesced 1024"));
    }
}
