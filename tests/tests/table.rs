//! Draws the cases of `table/`: seeded, and so that any two features occur together wherever they can.
//! `DX_BLESS=1` writes them.

use dx::prelude::*;
use dx::{Description, Dim3, ElementType};
use fastrand::Rng;
use std::collections::BTreeSet;
use std::fmt::Write;

const MIN_CASES: usize = 200;

type Types = [ElementType; 3];

macro_rules! types {
    ($($a:ty, $b:ty, $c:ty => $x:ty, $y:ty, $z:ty;)*) => {
        &[$([[<$a>::TYPE, <$b>::TYPE, <$c>::TYPE], [<$x>::TYPE, <$y>::TYPE, <$z>::TYPE]]),*]
    };
}

/// Each precision, and a storage that differs from it.
const TYPES: &[[Types; 2]] = types! {
    e4m3, e4m3, f32 => f16, e4m3, bf16;
    e4m3, e5m2, f32 => e4m3, f32, f32;
    e5m2, e4m3, f16 => e5m2, e4m3, f32;
    e5m2, e5m2, f32 => e5m2, e5m2, f16;
    f16, f16, f32 => f32, e4m3, f16;
    f16, f16, f16 => f16, f16, f32;
    bf16, bf16, f32 => f32, bf16, f64;
    tf32, tf32, f32 => f32, f32, f32;
    f32, f32, f32 => f16, bf16, f16;
    f64, f64, f64 => f32, f16, f32;
    i8, i8, i32 => i8, i8, i64;
    i8, u8, i32 => i8, u8, i16;
    u8, i8, i32 => u8, i8, i64;
    u8, u8, i32 => u8, u8, i16;
    f16, bf16, f32 => f64, bf16, f32;
    i8, f32, f64 => i8, f16, f64;
    i16, u16, i32 => i8, u8, i32;
    i32, i16, i64 => i16, i16, i64;
    Complex<f16>, Complex<f16>, Complex<f32> => Complex<f32>, Complex<f16>, Complex<f16>;
    Complex<f16>, Complex<f16>, Complex<f16> => Complex<f16>, Complex<f16>, Complex<f32>;
    Complex<f32>, Complex<f32>, Complex<f32> => Complex<f16>, Complex<f64>, Complex<f32>;
    Complex<f64>, Complex<f64>, Complex<f64> => Complex<f32>, Complex<f64>, Complex<f32>;
    f64, Complex<f64>, Complex<f64> => f32, Complex<f32>, Complex<f64>;
};

const SMS: &[u32] = &[75, 80, 86, 89, 90];
const SIZES: &[&str] = &["tiny", "odd", "whole", "tail", "skinny"];
const BLOCKS: &[&str] = &["suggested", "32", "ragged", "2d", "3d", "1024", "extra", "warp"];
const TILES: &[&str] = &["suggested", "plain", "static_ld", "runtime_ld", "custom", "transposed"];
const ALIGNMENTS: &[&str] = &["own", "max", "mixed"];
const OPERANDS: &[&str] = &["direct", "closures", "conjugated"];
const APIS: &[&str] = &["shared", "accumulate", "new"];

/// How many values each feature has. The last two are the arrangement, and whether the storage differs.
const FEATURES: [usize; 10] = [
    TYPES.len(),
    SMS.len(),
    SIZES.len(),
    BLOCKS.len(),
    TILES.len(),
    ALIGNMENTS.len(),
    OPERANDS.len(),
    APIS.len(),
    8,
    2,
];

type Case = [usize; FEATURES.len()];
type Pair = [(usize, usize); 2];

fn pairs(case: &Case) -> impl Iterator<Item = Pair> {
    (0..case.len()).flat_map(move |second| (0..second).map(move |first| [(first, case[first]), (second, case[second])]))
}

/// What stands in the table after the case's name, unless the numbers that were drawn do not fit.
fn line(case: Case, random: &mut Rng) -> Option<String> {
    let [types, sm, size, block, tiles, alignment, operands, api, arrangement, storage] = case;
    let (precision, stored) = (TYPES[types][0], TYPES[types][storage]);
    let size @ [m, n, k] = match SIZES[size] {
        "tiny" => [(); 3].map(|()| random.usize(1..8)),
        "odd" => [random.usize(9..35) | 1, random.usize(9..27) | 1, random.usize(9..23) | 1],
        "whole" => [64, 8 * random.usize(1..5), if precision[0].size() > 2 { 8 } else { 32 }],
        "tail" => [8 * random.usize(1..4), 8 * random.usize(1..4), 8 * random.usize(1..6) + 4 * random.usize(..2)],
        _ => [[1, 50, 6], [70, 2, 3], [3, 2, 70]][random.usize(..3)],
    };
    let orders = [0, 1, 2].map(|bit| if arrangement >> bit & 1 == 0 { Order::RowMajor } else { Order::ColMajor });
    let mut description = Description::NEW
        .with_size(size)
        .with_precision(precision)
        .with_storage(stored)
        .with_arrangement(orders)
        .with_sm(SMS[sm]);
    let ([a, b, c], [x, y, z]) = (precision, orders);
    let mut operators =
        format!("Size<{m}, {n}, {k}>, Precision<{a}, {b}, {c}>, Arrangement<{x:?}, {y:?}, {z:?}>, Sm<{}>", SMS[sm]);
    let mut add =
        |name: &str, [a, b, c]: [&dyn std::fmt::Display; 3]| write!(operators, ", {name}<{a}, {b}, {c}>").unwrap();
    if storage == 1 {
        add("Storage", stored.each_ref().map(|one| one as _));
    }
    if alignment > 0 {
        let bytes = if ALIGNMENTS[alignment] == "max" {
            [16; 3]
        } else {
            stored.map(|one| (one.size() << random.u8(..5)).min(128))
        };
        description = description.with_alignment(bytes);
        add("Alignment", bytes.each_ref().map(|one| one as _));
    }
    if TILES[tiles] == "static_ld" {
        let ld = Role::ALL.map(|role| description.leading_dimension(role).unwrap() + [1, 2, 8, 16][random.usize(..4)]);
        description = description.with_leading_dimension(ld);
        add("LeadingDimension", ld.each_ref().map(|one| one as _));
    }
    let dim = match BLOCKS[block] {
        "suggested" => None,
        "32" => Some([32, 1, 1]),
        "ragged" => Some([random.usize(33..200), 1, 1]),
        "2d" => Some([16, 4 * random.usize(2..5), 1]),
        "3d" => Some([random.usize(4..9), 4, random.usize(2..8)]),
        "1024" => Some([1024, 1, 1]),
        "extra" => Some([64 * random.usize(1..3), 1, 1]),
        _ => Some([32 * random.usize(1..4), 1, 1]),
    };
    if let Some(dim @ [x, y, z]) = dim {
        description = description.with_block_dim(Dim3::new(x, y, z)).with_warp_scope(BLOCKS[block] == "warp");
        add("BlockDim", dim.each_ref().map(|one| one as _));
    }
    let plan = description.plan().ok()?;
    // Room for what padding and swizzles add, and few enough registers to compile quickly.
    (description.shared_size(description.layouts::<3>().ok()?).ok()? < 24000 && plan.registers() <= 96).then_some(())?;
    plan.check_registers().ok()?;
    let (team, warp) = match BLOCKS[block] {
        "warp" => ("warp + 0", ", Warp"),
        "extra" => ("block + 45", ""),
        _ => ("block + 0", ""),
    };
    let tiles = TILES[tiles].replace("static_ld", "plain");
    Some(format!("{team}, {tiles}, {}, {}, ({operators}{warp})", OPERANDS[operands], APIS[api]))
}

fn draw() -> Vec<String> {
    let mut random = Rng::with_seed(2026);
    let values = || (0..FEATURES.len()).flat_map(|feature| (0..FEATURES[feature]).map(move |value| (feature, value)));
    let mut missing: BTreeSet<Pair> = values()
        .flat_map(|first| values().filter(move |second| first.0 < second.0).map(move |second| [first, second]))
        .collect();
    let mut lines = Vec::new();
    while let Some(&wanted) = missing.first() {
        // From a random case with the wanted pair, each other feature takes the value that covers most.
        let found = (0..200).find_map(|attempt| {
            let mut case = FEATURES.map(|count| random.usize(..count));
            wanted.iter().for_each(|&(feature, value)| case[feature] = value);
            for feature in
                (0..FEATURES.len()).filter(|feature| attempt < 20 && wanted.iter().all(|fixed| fixed.0 != *feature))
            {
                let (start, count) = (case[feature], FEATURES[feature]);
                let gain = |&value: &usize| {
                    let mut changed = case;
                    changed[feature] = value;
                    pairs(&changed).filter(|pair| missing.contains(pair)).count()
                };
                case[feature] = (0..count).map(|step| (start + step) % count).max_by_key(gain)?;
            }
            Some((case, line(case, &mut random)?))
        });
        let (case, line) = found.unwrap_or_else(|| panic!("no valid description has the features {wanted:?}"));
        pairs(&case).for_each(|pair| _ = missing.remove(&pair));
        lines.push(line);
    }
    // wgmma needs five features at once, which pairs alone seldom bring together.
    let wgmma_types = (0..8).chain(10..14).map(|types| (types, types % 8));
    for (types, arrangement) in wgmma_types.chain([4, 5, 6].into_iter().cycle().zip(0..8)) {
        let case = [types, 4, 2, [0, 3, 5][random.usize(..3)], 0, 1, 0, random.usize(..3), arrangement, 0];
        lines.push(line(case, &mut random).expect("it fits"));
    }
    lines
}

#[test]
fn the_table_is_the_one_that_covers_every_pair() {
    let lines = draw();
    assert!(lines.len() >= MIN_CASES, "there are only {} cases", lines.len());
    let cases: String =
        lines.iter().enumerate().map(|(index, line)| format!("case!(case_{index:03}, {line});\n")).collect();
    let text = format!("//! Written by `DX_BLESS=1 cargo test -p dx-tests --test table`.\n\nuse super::*;\n\n{cases}");
    if std::env::var_os("DX_BLESS").is_some() {
        return std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/table/src/kernels/cases.rs"), text).unwrap();
    }
    assert!(
        text == include_str!("../table/src/kernels/cases.rs"),
        "the table is out of date: run this with DX_BLESS=1"
    );
}
