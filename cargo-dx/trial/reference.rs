//! The float64 reference, and the bound to which it holds every element.

use dx::{Complex, Descriptor, Element, Error, Instruction, Scalar, convert};

/// Wide enough for a value of any element type.
pub type Number = Complex<f64>;

pub fn widen<T: Element>(value: T) -> Number {
    convert(value)
}

/// The nearest `T`, or for an integer its low bits. A real type drops the imaginary part.
pub fn narrow<T: Element>(value: Number) -> T {
    let any: &dyn std::any::Any = match T::TYPE.scalar.size() {
        _ if T::TYPE.scalar.is_integer() => return convert(value.re as i64),
        _ if !T::TYPE.complex => return convert(value.re),
        2 => &convert::<Number, Complex<dx::f16>>(value),
        4 => &convert::<Number, Complex<f32>>(value),
        _ => &value,
    };
    *any.downcast_ref().expect("there are three complex types")
}

/// What a `From` becomes as a `To`.
fn converted<From: Element, To: Element>(value: Number) -> Number {
    match From::TYPE.scalar.is_integer() {
        // Unlike an integer, a float saturates.
        false if To::TYPE.scalar.is_integer() => widen(convert::<f64, To>(value.re)),
        _ => widen(narrow::<To>(value)),
    }
}

/// The most that one operation can lose, even if it cuts off instead of rounding: as a part of its result, and
/// among the subnormal numbers.
fn precision(scalar: Scalar) -> [f64; 2] {
    let exponents = match scalar {
        Scalar::E5M2 => [-2, -16],
        Scalar::E4M3 => [-3, -9],
        Scalar::BF16 => [-7, -126],
        Scalar::F16 => [-10, -24],
        Scalar::TF32 => [-10, -126],
        Scalar::F32 => [-23, -126],
        Scalar::F64 => [-52, -1022],
        _ => return [0.0; 2],
    };
    exponents.map(|exponent| 2f64.powi(exponent))
}

/// For a sum so coarse that a bound on its rounding would let anything pass, the whole numbers up to which it does
/// not round. Its inputs must be whole numbers.
pub fn exact_reach(sum: Scalar) -> Option<f64> {
    matches!(sum, Scalar::E5M2 | Scalar::E4M3 | Scalar::BF16 | Scalar::TF32).then(|| 2.0 / precision(sum)[0])
}

/// The error that an element may have, if the magnitudes of its terms add up to `scale`.
fn bound<G: Descriptor>(instruction: Instruction, exact: Number, scale: f64) -> f64 {
    let ([sum, stored], parts) =
        ([G::C::TYPE, G::StoredC::TYPE].map(|element| element.scalar), 1 + usize::from(G::C::TYPE.complex));
    if sum.is_integer() {
        return 0.0;
    }
    let [[sum_part, sum_least], [stored_part, stored_least]] = [sum, stored].map(precision);
    // A narrow sum cuts off each of its terms, and a tensor core's f16 sum is rounded once in each instruction.
    let is_narrow = matches!(instruction.types[0], Scalar::E4M3 | Scalar::E5M2);
    let narrow_steps = if G::FAST_ACCUMULATION { 8 * G::K.div_ceil(128) } else { G::K.min(8) };
    let narrow_sums = if is_narrow { narrow_steps as f64 * 2f64.powi(-13) } else { 0.0 };
    let steps = if sum == Scalar::F16 { G::K.div_ceil(instruction.shape[2]) } else { G::K };
    let summing = match exact_reach(sum) {
        Some(reach) if scale <= reach => 0.0,
        _ => (parts * steps + 4) as f64 * (sum_part * scale + sum_least) + narrow_sums * scale,
    };
    let storing =
        if stored.is_integer() { 1.0 } else { stored_part * (exact.l1_norm() + summing) + 2.0 * stored_least };
    summing + storing
}

/// One product's inputs as they are stored, each row by row.
pub struct Inputs {
    pub a: Vec<Number>,
    pub b: Vec<Number>,
    pub c: Vec<Number>,
}

/// Holds `found`, row by row, to `alpha a b + beta c`. Returns the largest error as a part of its bound, or names
/// the first element that is wrong.
pub fn compare<G: Descriptor>(
    instruction: Instruction,
    inputs: &Inputs,
    [alpha, beta]: [Number; 2],
    found: &[Number],
) -> Result<f64, String> {
    let a: Vec<_> = inputs.a.iter().map(|&value| converted::<G::StoredA, G::A>(value)).collect();
    let b: Vec<_> = inputs.b.iter().map(|&value| converted::<G::StoredB, G::B>(value)).collect();
    let mut worst = 0.0_f64;
    for (index, &found) in found[..G::M * G::N].iter().enumerate() {
        let (row, col) = (index / G::N, index % G::N);
        let mut exact = beta * converted::<G::StoredC, G::C>(inputs.c[index]);
        let mut scale = exact.l1_norm();
        for k in 0..G::K {
            let (a, b) = (a[row * G::K + k], b[k * G::N + col]);
            exact += alpha * a * b;
            scale += alpha.l1_norm() * a.l1_norm() * b.l1_norm();
        }
        let expected = match [G::C::TYPE, G::StoredC::TYPE].map(|element| element.scalar.is_integer()) {
            [true, _] => widen(stored_integer::<G>(exact)),
            [false, true] => converted::<G::C, G::StoredC>(exact),
            [false, false] => exact,
        };
        let limit = bound::<G>(instruction, exact, scale);
        let error = if found == expected { 0.0 } else { (found - expected).norm_sqr().sqrt() };
        if error.is_nan() || error > limit {
            let show = |value: Number| if G::C::TYPE.complex { value.to_string() } else { value.re.to_string() };
            return Err(format!("({row}, {col}) is {}, not {} within {limit:.1e}", show(found), show(expected)));
        }
        worst = worst.max(if error == 0.0 { 0.0 } else { error / limit });
    }
    Ok(worst)
}

/// An integer sum wraps, and is then converted.
fn stored_integer<G: Descriptor>(exact: Number) -> G::StoredC {
    match G::C::TYPE.scalar {
        // No f64 holds the low bits of a sum that wrapped below zero.
        Scalar::U64 => convert(exact.re as i64 as u64),
        _ => narrow(widen(narrow::<G::C>(exact))),
    }
}

/// 0 if all is right, 1 if a result is wrong or a kernel faults, and 2 if the kernels could not be run.
pub fn exit_code(is_right: &Result<bool, Error>) -> u8 {
    match is_right {
        Ok(true) => 0,
        Ok(false) | Err(Error::Fault(_)) => 1,
        Err(_) => 2,
    }
}
