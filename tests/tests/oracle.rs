//! Sizes and offsets against those of real cuBLASDx: see `oracle/README.md`.

use anyhow::Result;
use dx::prelude::*;
use dx::{Description, ElementType};
use dx_tests::kernels::slicing::generic_offsets;
use std::collections::HashMap;

type Row = HashMap<String, usize>;

fn rows(name: &str, built_in: &str) -> Vec<Row> {
    let read =
        |folder| std::fs::read_to_string(std::path::Path::new(&folder).join(name)).expect("DX_ORACLE has the file");
    let text = std::env::var_os("DX_ORACLE").map_or(built_in.into(), read);
    let mut lines = text.lines().filter(|line| !line.is_empty()).map(|line| line.split(','));
    let columns = lines.next().expect("a header");
    let rows: Vec<Row> = lines
        .map(|cells| columns.clone().map(String::from).zip(cells.map(|cell| cell.parse().unwrap())).collect())
        .collect();
    assert!(!rows.is_empty(), "{name} has no rows");
    rows
}

fn type_of(bytes: usize) -> ElementType {
    [u8::TYPE, f16::TYPE, f32::TYPE, f64::TYPE, Complex::<f64>::TYPE][bytes.ilog2() as usize]
}

#[test]
fn descriptions_match() -> Result<()> {
    for row in rows("storage.csv", include_str!("../oracle/storage.csv")) {
        let each = |prefix: &str| ["a", "b", "c"].map(|matrix| row[&format!("{prefix}{matrix}")]);
        let mut description = Description::NEW
            .with_size([row["m"], row["n"], row["k"]])
            .with_arrangement(each("row_major_").map(|flag| if flag == 1 { Order::RowMajor } else { Order::ColMajor }))
            .with_precision(each("compute_bytes_").map(type_of))
            .with_storage(each("elem_bytes_").map(type_of));
        if row["align_explicit"] == 1 {
            description = description.with_alignment(each("align_"));
        }
        if row["ld_mode"] != 0 {
            description = description.with_leading_dimension(each("ld"));
        }
        let (all, two, id) = (description.layouts::<3>()?, description.layouts::<2>()?, row["id"]);
        assert_eq!(description.shared_size(all)?, row["size"], "row {id}");
        assert_eq!(description.shared_map(all)?.map(|(start, _)| start), each("offset_"), "row {id}");
        assert_eq!(description.shared_size(two)?, row["size_ab"], "row {id}");
        assert_eq!(
            description.shared_map(two)?.map(|(start, _)| start),
            [row["offset_ab_a"], row["offset_ab_b"]],
            "row {id}"
        );
    }
    Ok(())
}

fn sequences() -> Vec<Vec<Row>> {
    let mut slices = rows("slices.csv", include_str!("../oracle/slices.csv"));
    slices.sort_by_key(|row| (row["id"], row["index"]));
    slices.chunk_by(|left, right| left["id"] == right["id"]).map(<[Row]>::to_vec).collect()
}

#[test]
fn the_calculator_matches_in_all_three_forms() {
    for sequence in sequences() {
        let mut calcs = [make_shared_storage_calc(); 3];
        for row in sequence {
            let (alignment, size, count) = (row["align"], row["elem_bytes"], row["count"]);
            calcs = [
                calcs[0].add_bytes(alignment, size * count),
                calcs[1].add_array(alignment, size, count),
                calcs[2].add_layout(alignment, size, Layout::row_major(1, count)),
            ];
            assert_eq!(
                calcs.map(|calc| (calc.last_offset(), calc.get())),
                [(row["offset"], row["size_so_far"]); 3],
                "{row:?}"
            );
        }
    }
}

#[test]
fn the_slicer_in_a_kernel_matches() -> Result<()> {
    let device = dx_tests::device();
    for sequence in sequences() {
        let requests: Vec<_> =
            sequence.iter().flat_map(|row| ["align", "elem_bytes", "count"].map(|name| row[name] as u32)).collect();
        let requests = Matrix::new(device.upload(&requests)?, Layout::row_major(sequence.len(), 3))?;
        let (mut offsets, bytes) = (device.zeros(sequence.len())?, sequence[sequence.len() - 1]["size_so_far"]);
        generic_offsets::on(&device)?.with_dynamic_shared(bytes).launch(1, (&requests, &mut offsets))?;
        let expected: Vec<_> = sequence.iter().map(|row| row["offset"] as u32).collect();
        assert_eq!(offsets.to_vec()?, expected, "sequence {}", sequence[0]["id"]);
    }
    Ok(())
}
