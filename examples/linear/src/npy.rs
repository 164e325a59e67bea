//! NumPy's files.

use anyhow::{Context, Result, bail, ensure};
use dx::{Layout, Order, f16};
use dx_support::{Reference, gather, rounded};
use npyz::{DType, NpyFile, TypeChar, WriterBuilder};
use std::path::Path;

/// The shape, the order and the values.
fn read(path: &Path) -> Result<(Vec<usize>, Order, Vec<f64>)> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes).with_context(|| format!("{} is not a .npy file of f16, f32 or f64", path.display()))
}

fn parse(bytes: &[u8]) -> Result<(Vec<usize>, Order, Vec<f64>)> {
    let file = NpyFile::new(bytes)?;
    let shape: Vec<usize> = file.shape().iter().map(|&extent| extent as usize).collect();
    let order = if file.order() == npyz::Order::C { Order::RowMajor } else { Order::ColMajor };
    let count = shape.iter().fold(1, |count: usize, &extent| count.saturating_mul(extent));
    ensure!(count <= bytes.len() / 2, "it has {} bytes, too few for the shape {shape:?}", bytes.len());
    let values = match file.dtype() {
        DType::Plain(float) if float.type_char() == TypeChar::Float => match float.size_field() {
            2 => file.into_vec::<f16>().map(|values| values.into_iter().map(f64::from).collect()),
            4 => file.into_vec::<f32>().map(|values| values.into_iter().map(f64::from).collect()),
            _ => file.into_vec::<f64>(),
        },
        other => bail!("its type is {}", other.descr()),
    };
    let values: Vec<f64> = values.with_context(|| format!("it does not hold the values of its shape {shape:?}"))?;
    Ok((shape, order, values))
}

pub fn read_f16_matrix(path: &Path) -> Result<(Reference, Order)> {
    let (shape, order, values) = read(path)?;
    let [rows, cols] = shape[..] else { bail!("{} has the shape {shape:?}, but a matrix is needed", path.display()) };
    ensure!(rows.max(cols) <= 1 << 22, "{} is {rows} x {cols}: the limit is 2^22 each way", path.display());
    if let Some(value) = values.iter().find(|value| value.is_finite() && f16::from_f64(**value).is_infinite()) {
        bail!("{} holds {value}, but f16 ends at {}", path.display(), f16::MAX);
    }
    Ok((rounded::<f16>(&gather(&values, Layout::packed(rows, cols, order))), order))
}

/// As a matrix of one row.
pub fn read_vector(path: &Path) -> Result<Reference> {
    let (shape, _, values) = read(path)?;
    ensure!(matches!(shape[..], [_] | [1, _]), "{} has the shape {shape:?}, but a vector is needed", path.display());
    Ok(gather(&values, Layout::row_major(1, values.len())))
}

pub fn write(path: &Path, shape: [usize; 2], rows: &[f32]) -> Result<()> {
    let mut bytes = Vec::new();
    let options = npyz::WriteOptions::new().default_dtype().shape(&shape.map(|extent| extent as u64));
    let mut writer = options.writer(&mut bytes).begin_nd()?;
    writer.extend(rows.iter().copied())?;
    writer.finish()?;
    std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
