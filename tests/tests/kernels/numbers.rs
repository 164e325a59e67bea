use anyhow::Result;
use dx::prelude::*;
use dx_support::poisoned;
use dx_tests::device;
use dx_tests::kernels::basics::{conversions, functions};

fn references(x: f64) -> [f64; 8] {
    [x.exp(), x.exp2(), x.ln(), x.sqrt(), libm::erf(x), x.tanh(), x.mul_add(x, x), x.sqrt().recip()]
}

fn arguments() -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(3);
    let scattered = (0..30_000).map(|index| (2.0 * random.f64() - 1.0) * [1e-20, 0.01, 1.0, 1.5, 5.0, 85.0][index % 6]);
    scattered
        .chain([0.0, -0.0, 1.0, 0.625, 4.0, 200.0, -200.0, 1e30, f64::INFINITY, f64::NEG_INFINITY, f64::NAN])
        .collect()
}

#[test]
fn functions_are_within_four_units_in_the_last_place() -> Result<()> {
    macro_rules! check {
        ($($T:ident),*) => {$(
            let values: Vec<$T> = arguments().into_iter().map(convert).collect();
            let mut out = poisoned(&device(), Layout::row_major(values.len(), 8))?;
            functions::<$T>::launch(&device(), values.len().div_ceil(128), (&device().upload(&values)?, &mut out))?;
            for (x, results) in values.iter().zip(out.memory().to_vec()?.chunks(8)) {
                for (index, (found, exact)) in results.iter().zip(references(convert(*x))).enumerate() {
                    let expected: $T = convert(exact);
                    let is_close = (found - expected).abs() <= 4.0 * (expected.abs().next_up() - expected.abs());
                    let is_same = found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan());
                    assert!(is_same || is_close, "function {index} of {x:e} is {found:e}, not {expected:e}");
                }
            }
        )*};
    }
    check!(f32, f64);
    Ok(())
}

/// On the oldest and the newest architecture, which have different instructions for it.
macro_rules! converted {
    ($From:ty, $To:ty, $values:expr) => {
        [75, 90].map(|sm| {
            let (device, values): (_, &[$From]) = (device().with_sm(sm).unwrap(), &$values);
            let mut out = device.zeros::<$To>(values.len()).unwrap();
            conversions::<$From, $To>::launch(
                &device,
                values.len().div_ceil(256),
                (&device.upload(values).unwrap(), &mut out),
            )
            .unwrap();
            out.to_vec().unwrap()
        })
    };
}

/// A float format, worked out from its fields alone.
struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// The bits of the largest finite value.
    largest: u32,
    saturates: bool,
}

impl Format {
    fn magnitude(&self, bits: u32) -> f64 {
        let (exponent, fraction) = (bits >> self.fraction_bits, bits % (1 << self.fraction_bits));
        let significand = fraction + (u32::from(exponent > 0) << self.fraction_bits);
        let bias = (1 << (self.exponent_bits - 1)) - 1;
        f64::from(significand) * 2f64.powi(exponent.max(1) as i32 - bias - self.fraction_bits as i32)
    }

    /// Every finite value, every tie and the `f32`s beside it, each with the bits that it must round to.
    fn roundings(&self) -> (Vec<f32>, Vec<u32>) {
        let above = |bits: u32| if self.saturates { self.largest.min(bits + 1) } else { bits + 1 };
        let cases = (0..=self.largest).flat_map(|bits| {
            let tie = ((self.magnitude(bits) + self.magnitude(bits + 1)) / 2.0) as f32;
            let even = if bits % 2 == 0 { bits } else { above(bits) };
            [(self.magnitude(bits) as f32, bits), (tie.next_down(), bits), (tie, even), (tie.next_up(), above(bits))]
        });
        let sign = 1 << (self.exponent_bits + self.fraction_bits);
        cases
            .chain([(f32::INFINITY, above(self.largest))])
            .flat_map(|(value, bits)| [(value, bits), (-value, bits | sign)])
            .unzip()
    }
}

#[test]
fn narrow_floats_round_to_nearest_even_and_widen_exactly() {
    macro_rules! check {
        ($($T:ident $exponent_bits:literal $fraction_bits:literal $largest:literal $saturates:literal;)*) => {$(
            let format = Format { exponent_bits: $exponent_bits, fraction_bits: $fraction_bits, largest: $largest, saturates: $saturates };
            let (values, expected) = format.roundings();
            for found in converted!(f32, $T, values) {
                for ((value, found), expected) in values.iter().zip(found).zip(&expected) {
                    assert_eq!(u32::from(found.to_bits()), *expected, "{value:e} to {}", stringify!($T));
                }
            }
            let exact: Vec<f32> = (0..=$largest).map(|bits| format.magnitude(bits) as f32).collect();
            assert_eq!(converted!($T, f32, (0..=$largest).map($T::from_bits).collect::<Vec<_>>()), [exact.clone(), exact]);
            for nan in converted!(f32, $T, [f32::NAN]) {
                assert!(converted!($T, f32, nan).iter().all(|wide| wide[0].is_nan()));
            }
        )*};
    }
    check! {
        f16 5 10 0x7bff false;
        bf16 8 7 0x7f7f false;
        e4m3 4 3 0x7e true;
        e5m2 5 2 0x7b true;
    }
}

#[test]
fn other_conversions_round_once() {
    // As an f32 the first would be a tie, and then round down.
    let (just_above_tie, tie) = (1.0 + 2f64.powi(-11) + 2f64.powi(-40), 1.0 + 2f32.powi(-11));
    for found in converted!(f64, f16, [just_above_tie, -just_above_tie, 1e300, 1e-300]) {
        assert_eq!(found.iter().map(|half| half.to_bits()).collect::<Vec<_>>(), [0x3c01, 0xbc01, 0x7c00, 0]);
    }
    for found in converted!(f32, tf32, [tie, tie.next_down(), -tie]) {
        assert_eq!(
            found.iter().map(|value| value.to_f32()).collect::<Vec<_>>(),
            [2.0 * tie - 1.0, 1.0, 1.0 - 2.0 * tie]
        );
    }
    assert_eq!(converted!(f32, i8, [-1.9, 300.0, -300.0, f32::NAN]), [[-1, 127, -128, 0]; 2]);
    assert_eq!(converted!(f64, u64, [-1.0, 1e19, 1e20]), [[0, 10_000_000_000_000_000_000, u64::MAX]; 2]);
    assert_eq!(converted!(i64, f32, [(1 << 60) + (1 << 36) + 1]), [[2f32.powi(60).next_up()]; 2]);
    assert_eq!(converted!(i32, u8, [-1, 258]), [[255, 2]; 2]);
    assert_eq!(converted!(i8, u64, [-2]), [[u64::MAX - 1]; 2]);
}

#[test]
fn wide_integers_round_once() {
    /// The ties between floats of that many bits, and the integers beside them, each with what it must round to.
    fn cases(bits: u32, below: u32) -> (Vec<u64>, Vec<f32>) {
        let around = |exponent: u32| {
            let (low, unit) = (1u64 << exponent, 1u64 << (exponent + 1 - bits));
            let [tie, odd_tie, next] = [low + unit / 2, low + unit + unit / 2, low + unit];
            [(tie - 1, low), (tie, low), (tie + 1, next), (odd_tie - 1, next), (odd_tie, next + unit)]
        };
        (25..below).flat_map(around).map(|(value, rounded)| (value, rounded as f32)).unzip()
    }
    let (values, expected) = cases(24, 64);
    assert_eq!(converted!(u64, f32, values), [expected.clone(), expected]);

    let widened = |found: Vec<bf16>| Vec::from_iter(found.into_iter().map(bf16::to_f32));
    let (values, expected) = cases(8, 64);
    assert_eq!(converted!(u64, bf16, values).map(widened), [expected.clone(), expected]);
    let (values, expected) = cases(8, 63);
    let values = Vec::from_iter(values.iter().flat_map(|&value| [value as i64, -(value as i64)]).chain([i64::MIN]));
    let expected = Vec::from_iter(expected.iter().flat_map(|&value| [value, -value]).chain([i64::MIN as f32]));
    assert_eq!(converted!(i64, bf16, values).map(widened), [expected.clone(), expected]);
    assert_eq!(convert::<u64, tf32>((1 << 60) + (1 << 49) - 1).to_f32(), 2f32.powi(60));
}
