//! The command-line flags of a description, and their conversion to a `Description` and to a Rust type.

use anyhow::{Context, Result, bail};
use dx::{Description, ElementType, Fractals, Order, Scalar};

/// The same limit as for M, N and K. It keeps every offset far from overflow.
const MAX_LD: usize = 1 << 20;

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Description")]
pub struct Flags {
    /// A is M x K, B is K x N and C is M x N; each from 1 to 1048576
    #[arg(long, value_name = "MxNxK", value_parser = size, required = true)]
    size: Option<[usize; 3]>,
    /// The types in which A and B are multiplied and C is summed; one stands for all three
    #[arg(long, value_name = "A,B,C", default_value = "f32", value_parser = |text: &str| each(text, scalar))]
    precision: [Scalar; 3],
    /// Make all types complex (f16, f32 and f64 can be)
    #[arg(long)]
    complex: bool,
    /// The types in shared memory [default: the precision]
    #[arg(long, value_name = "A,B,C", value_parser = |text: &str| each(text, scalar))]
    storage: Option<[Scalar; 3]>,
    /// Each `row` or `col` [default: row,col,col]
    #[arg(long, value_name = "A,B,C", value_parser = |text: &str| each(text, order))]
    arrangement: Option<[Order; 3]>,
    /// The leading dimensions of the plain layouts, in elements, up to 1048576 [default: packed]
    #[arg(long, value_name = "A,B,C", value_parser = |text: &str| each(text, leading_dimension))]
    ld: Option<[usize; 3]>,
    /// In bytes: powers of two up to 1024 [default: the element's size]
    #[arg(long, value_name = "A,B,C", value_parser = |text: &str| each(text, number))]
    alignment: Option<[usize; 3]>,
    /// The threads of a block, from 32 to 1024 [default: the suggested number]
    #[arg(long, value_name = "N", value_parser = number)]
    threads: Option<usize>,
    /// The architecture: from 75 to 121, also as in sm_90, 90a or 9.0
    #[arg(long, default_value_t = 90, value_parser = architecture)]
    sm: u32,
    /// Let each warp compute a product of its own
    #[arg(long)]
    warp: bool,
    /// Let tensor cores sum fp8 products in about 14 bits
    #[arg(long)]
    fast_accumulation: bool,
    /// Keep each row of C within one warp, as chained products and row reductions need
    #[arg(long)]
    whole_rows: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Layouts")]
pub struct LayoutFlags {
    /// Give the shared API fractal layouts in place of plain ones: each zZ, nZ, zN or nN
    #[arg(long, value_name = "A,B,C", conflicts_with = "ld", value_parser = |text: &str| each(text, fractals))]
    fractals: Option<[Fractals; 3]>,
    /// The rows and columns of a fractal, each from 1 to 1048576
    #[arg(long, value_name = "ROWSxCOLS", default_value = "16x16", requires = "fractals", value_parser = fractal_shape)]
    fractal_shape: [usize; 2],
}

impl LayoutFlags {
    pub fn fractals(&self) -> Option<[Fractals; 3]> {
        let [rows, cols] = self.fractal_shape;
        self.fractals.map(|all| all.map(|fractals| fractals.of_shape(rows, cols)))
    }
}

type Parsed<T> = std::result::Result<T, String>;

fn number(text: &str) -> Parsed<usize> {
    text.trim().parse().map_err(|error: std::num::ParseIntError| match error.kind() {
        std::num::IntErrorKind::PosOverflow => format!("{text} is too large"),
        _ => format!("{text:?} is not a whole number"),
    })
}

fn leading_dimension(text: &str) -> Parsed<usize> {
    Some(number(text)?).filter(|&ld| ld <= MAX_LD).ok_or(format!("{text} is too large: the limit is {MAX_LD}"))
}

pub fn size(text: &str) -> Parsed<[usize; 3]> {
    match text.split(['x', 'X', '×', ',']).collect::<Vec<_>>()[..] {
        [m, n, k] => Ok([number(m)?, number(n)?, number(k)?]),
        _ => Err("give M, N and K, as in 128x128x64".into()),
    }
}

fn fractal_shape(text: &str) -> Parsed<[usize; 2]> {
    let (rows, cols) = text.split_once(['x', 'X', '×', ',']).ok_or("give rows and columns, as in 16x16")?;
    let shape = [leading_dimension(rows)?, leading_dimension(cols)?];
    if shape.contains(&0) { Err("a fractal has at least one row and one column".into()) } else { Ok(shape) }
}

fn fractals(text: &str) -> Parsed<Fractals> {
    let all = [Fractals::zZ, Fractals::nZ, Fractals::zN, Fractals::nN];
    let found = all.into_iter().find(|fractals| fractals.name() == text);
    found.ok_or(format!("{text:?} is not an order of fractals: use zZ, nZ, zN or nN"))
}

fn architecture(text: &str) -> Parsed<u32> {
    dx::Architecture::number_in(text)
        .ok_or(format!("{text:?} is not an architecture: use {}", dx::Architecture::NUMBERS))
}

/// Also accepts the type names of CUDA, NumPy and PyTorch.
fn scalar(text: &str) -> Parsed<Scalar> {
    const PREFIXES: [(&str, &str); 8] = [
        ("fp8", ""),
        ("float8", ""),
        ("fp", "f"),
        ("float", "f"),
        ("bfloat", "bf"),
        ("tfloat", "tf"),
        ("int", "i"),
        ("uint", "u"),
    ];
    let plain = text.to_ascii_lowercase().trim_end_matches("_t").replace(['_', '-'], "");
    let name = match plain.trim_start_matches("torch.").trim_start_matches("nv").trim_end_matches("fn") {
        "half" => "f16".into(),
        "float" | "single" => "f32".into(),
        "double" => "f64".into(),
        name => {
            let shortened =
                PREFIXES.iter().find_map(|(long, short)| Some(format!("{short}{}", name.strip_prefix(long)?)));
            shortened.unwrap_or(name.into())
        }
    };
    Scalar::ALL.iter().copied().find(|scalar| scalar.name() == name).ok_or_else(|| {
        let names: Vec<_> = Scalar::ALL.iter().map(|scalar| scalar.name()).collect();
        format!("{text:?} is not an element type: use one of {}", names.join(", "))
    })
}

fn order(text: &str) -> Parsed<Order> {
    match text.to_ascii_lowercase().trim_end_matches("major").trim_end_matches(['_', '-']) {
        "row" => Ok(Order::RowMajor),
        "col" | "column" => Ok(Order::ColMajor),
        _ => Err(format!("{text:?} is not an order: use row or col")),
    }
}

fn each<T: Copy>(text: &str, parse: fn(&str) -> Parsed<T>) -> Parsed<[T; 3]> {
    match text.split(',').map(str::trim).collect::<Vec<_>>()[..] {
        [all] => Ok([parse(all)?; 3]),
        [a, b, c] => Ok([parse(a)?, parse(b)?, parse(c)?]),
        _ => Err("give three values, for A, B and C, or one for all".into()),
    }
}

impl Flags {
    /// These flags with the given size, and with `threads` unless the user has given `--threads`.
    pub fn with_tile(self, size: [usize; 3], threads: usize) -> Self {
        Self { size: Some(size), threads: self.threads.or(Some(threads)), ..self }
    }

    /// The flags of the transposed product, in which A and B change places.
    pub fn swapped(self) -> Self {
        fn swap<T>([a, b, c]: [T; 3]) -> [T; 3] {
            [b, a, c]
        }
        Self {
            precision: swap(self.precision),
            storage: self.storage.map(swap),
            arrangement: self.arrangement.map(|orders| swap(orders).map(Order::transposed)),
            alignment: self.alignment.map(swap),
            ..self
        }
    }

    /// The description, and its type in Rust. The type is spelt from parsed values, never from the user's text.
    pub fn describe(&self) -> Result<(Description, String)> {
        fn operator(name: &str, [a, b, c]: [impl std::fmt::Display; 3]) -> String {
            format!("{name}<{a}, {b}, {c}>")
        }
        let (precision, size) = (self.elements(self.precision)?, self.size.context("--size is missing")?);
        let mut description = Description::NEW.with_size(size).with_precision(precision).with_sm(self.sm);
        let mut operators = vec![operator("Size", size), operator("Precision", precision)];
        if let Some(storage) = self.storage {
            let storage = self.elements(storage)?;
            description = description.with_storage(storage);
            operators.push(operator("Storage", storage));
        }
        if let Some(orders) = self.arrangement {
            description = description.with_arrangement(orders);
            operators.push(operator("Arrangement", orders.map(|order| format!("{order:?}"))));
        }
        if let Some(ld) = self.ld {
            description = description.with_leading_dimension(ld);
            operators.push(operator("LeadingDimension", ld));
        }
        if let Some(alignment) = self.alignment {
            description = description.with_alignment(alignment);
            operators.push(operator("Alignment", alignment));
        }
        if let Some(threads) = self.threads {
            description = description.with_block_dim(threads.into());
            operators.push(format!("BlockDim<{threads}>"));
        }
        operators.extend(self.warp.then(|| "Warp".into()));
        operators.extend(self.whole_rows.then(|| "WholeRows".into()));
        operators.extend(self.fast_accumulation.then(|| "FastAccumulation".into()));
        let description = description
            .with_warp_scope(self.warp)
            .with_whole_rows(self.whole_rows)
            .with_fast_accumulation(self.fast_accumulation);
        Ok((description, format!("Blas<({}, Sm<{}>)>", operators.join(", "), self.sm)))
    }

    fn elements(&self, scalars: [Scalar; 3]) -> Result<[ElementType; 3]> {
        if !self.complex {
            return Ok(scalars.map(ElementType::real));
        }
        match scalars.iter().find(|scalar| !matches!(scalar, Scalar::F16 | Scalar::F32 | Scalar::F64)) {
            Some(scalar) => bail!("there is no complex {}: with --complex, use f16, f32 or f64", scalar.name()),
            None => Ok(scalars.map(ElementType::complex)),
        }
    }
}
