//! What `cargo check` says to mistakes that users make. `DX_BLESS=1` rewrites the snapshot.

use crate::{BUILD, Crate, checkout};
use std::fmt::Write;

const OPERATORS: &str = "Size<32, 32, 16>, Precision<f16, f16, f32>, Sm<80>";
const OPTIONS: &str = "sm = 80, block = G::BLOCK_DIM";
const TILES: &str = "let (a, b) = shared.suggested_tiles::<G>();";

enum Place {
    Operators,
    Options,
    Body,
    /// The operators of a `TilePipeline`.
    Pipeline,
}

use Place::*;

const MISTAKES: &[(Place, &str)] = &[
    (Operators, "Size<256, 256, 128>, Precision<f16, f16, f32>, Sm<75>"),
    (Operators, "Size<8, 8, 8>, Alignment<12, 4, 4>, Sm<80>"),
    (Operators, "Size<8, 8, 8>, Precision<f64>, Alignment<8, 4, 8>, Sm<80>"),
    (Operators, "Size<8, 8, 12>, LeadingDimension<8, 12, 8>, Sm<80>"),
    (Operators, "Size<8, 8, 8>, Sm<80>, Size<4, 4, 4>"),
    (Operators, "Size<8, 8, 8>, MaxAlignment, Alignment<4, 4, 4>, Sm<80>"),
    (Operators, "Precision<f16>, Sm<80>"),
    (Operators, "Size<8, 8, 8>, Precision<f16>"),
    (Operators, "Size<8, 8, 8>, Sm<70>"),
    (Operators, "Size<8, 0, 8>, Sm<80>"),
    (Operators, "Size<8, 8, 8>, BlockDim<64, 32>, Sm<80>"),
    (Operators, "Size<8, 8, 8>, Precision<f16, f16, i32>, Sm<80>"),
    (Options, "sm = 86, block = 128, shared = 100 << 10"),
    (Options, "block = 2048"),
    (Options, "sm = 80"),
    (Options, "sm = 86, block = 1024, blocks_per_sm = 2"),
    (Body, "let _ = Blas::<(Size<256, 256, 8>, BlockDim<128>, Sm<80>)>::accumulator();"),
    (Body, "let _ = shared.slice_shared_memory::<Blas<(Size<256, 256, 8>, Sm<80>)>>();"),
    (Body, "G::execute_new(a, shared.tile::<f16, ColMajorTile<32, 32>>());"),
    (Body, "G::execute_shared(1.0, a, b, 0.0, shared.tile::<f32, ColMajorTile<32, 16>>());"),
    (Body, "copy(a, b);"),
    (Body, "G::execute_new(a, shared.tile::<bf16, ColMajorTile<16, 32>>());"),
    (Body, "copy(input, a);"),
    (Body, "G::execute_new(input, b);"),
    (Body, "G::execute(a, b, &mut Blas::<(Size<8, 8, 8>, Sm<80>)>::accumulator());"),
    (Body, "G::execute_new(a, b).store(input);"),
    (
        Body,
        "Blas::<(Size<16, 64, 8>, Precision<f16, f16, f32>, BlockDim<64>, Sm<80>)>::accumulator().reduce_rows(0.0, f32::max);",
    ),
    (
        Body,
        "Trsm::<Size<8, 4>>::execute(shared.tile::<f32, ColMajorTile<8, 8>>(), shared.tile::<f32, ColMajorTile<4, 8>>());",
    ),
    (Options, "block = Lu::<(Size<8>, Systems<3>)>::BLOCK_DIM"),
    (Body, "let mut sum = G::accumulator(); G::execute_while(a, b, &mut sum, || sum.clear());"),
    (Body, "fn widen<'k>(tile: Shared<'k, f16, for<'a> fn(&'a ())>) -> Shared<'k, f16, fn(&'static ())> { tile }"),
    (Operators, "Size<16, 8, 64>, Precision<f16, f16, f32>, Storage<u4, f16, f32>, Sm<80>"),
    (Pipeline, "Size<64, 64, 16>, BlockDim<96>, Sm<80>"),
    (Pipeline, "Size<128, 128, 128>, Sm<80>"),
    (Pipeline, "Size<128, 128, 16>, Sm<90>"),
];

#[test]
fn each_mistake_gets_one_sentence_on_the_users_line() {
    let user = Crate::new("mistakes", "", &[("build.rs", BUILD), ("src/lib.rs", "pub mod kernels;")]);
    let (mut snapshot, mut is_placed) = (String::new(), true);
    for (place, mistake) in MISTAKES {
        let (operators, options, body) = match place {
            Operators => (*mistake, OPTIONS, String::new()),
            Pipeline => (*mistake, "sm = 80", String::new()),
            Options => (OPERATORS, *mistake, String::new()),
            Body => (OPERATORS, OPTIONS, format!("{TILES}\n{mistake}")),
        };
        let input = if matches!(place, Pipeline) { "TilePipeline<G>" } else { "Global<f32>" };
        let kernel = format!("#[kernel({options})]\npub fn k(input: {input}, shared: SharedMemory) {{\n{body}\n}}");
        user.write(
            "src/kernels.rs",
            &format!("#![allow(unused)]\nuse dx::prelude::*;\ntype G = Blas<({operators})>;\n{kernel}\n"),
        );
        let output = user.expect("check --message-format=short", false, &[]);
        let first = output.lines().find(|line| line.contains(": error") || line.starts_with("error")).unwrap();
        let line = if matches!(place, Body) { 7 } else { 4 + usize::from(matches!(place, Pipeline)) };
        is_placed &= first.starts_with(&format!("src/kernels.rs:{line}:"));
        writeln!(snapshot, "{mistake}\n    {first}").unwrap();
    }
    assert!(is_placed, "{snapshot}");
    let file = checkout().join("dx-build/tests/crates/building/mistakes.txt");
    if std::env::var_os("DX_BLESS").is_some() {
        std::fs::write(&file, &snapshot).unwrap();
    }
    let expected = std::fs::read_to_string(file).unwrap();
    assert_eq!(snapshot.lines().count(), expected.lines().count());
    snapshot.lines().zip(expected.lines()).for_each(|(found, expected)| assert_eq!(found, expected));
}
