//! Random products, one for each that a block computes, on the host and on the device.

use crate::kernels::{LAYOUTS, Product, StoredA, StoredB, StoredC, Sum};
use crate::reference::{Inputs, Number, compare, exact_reach, narrow, widen};
use dx::prelude::*;
use dx::{Error, Instruction};

pub const COUNT: usize = Product::DESCRIPTION.products_per_block();

/// The elements between matrices, which keeps each aligned.
fn stride(role: Role) -> usize {
    LAYOUTS[role as usize].cosize().next_multiple_of(16)
}

/// NaN, or for an integer a value that few results have.
fn poison<T: Element>() -> T {
    if T::TYPE.scalar.is_integer() {
        convert(0x5a5a_5a5a_5a5a_5a5a_u64)
    } else {
        narrow(Number::new(f64::NAN, f64::NAN))
    }
}

/// Values that are stored as `T` and multiplied as `Compute`.
fn random<T: Element, Compute: Element>(role: Role, source: &mut fastrand::Rng) -> Vec<Number> {
    let is_unsigned =
        [widen(narrow::<T>((-1.0).into())), widen(narrow::<Compute>((-1.0).into()))].iter().any(|one| one.re > 0.0);
    let count = LAYOUTS[role as usize].cosize();
    if let Some(reach) = exact_reach(Sum::TYPE.scalar) {
        // A is sparse enough that nearly all sums stay within that reach.
        let density = if role == Role::A { reach / 8.0 / Product::K as f64 } else { 1.0 };
        let mut value = || f64::from(source.f64() < density) * if is_unsigned || source.bool() { 1.0 } else { -1.0 };
        return (0..count).map(|_| value().into()).collect();
    }
    let is_whole = T::TYPE.scalar.is_integer() || Compute::TYPE.scalar.is_integer();
    // Sums of integers stay exact in the reference, and within the range of a narrow float.
    let is_wide = [Sum::TYPE, StoredC::TYPE, T::TYPE].iter().all(|element| element.scalar.is_integer());
    let reach = match (is_whole, is_wide) {
        (false, _) => 1.0,
        (true, false) => 2.5,
        (true, true) => 32768.0,
    };
    let mut part = || reach * if is_unsigned { source.f64() } else { 2.0 * source.f64() - 1.0 };
    (0..count).map(|_| widen(narrow::<T>(Number::new(part(), part())))).collect()
}

fn offsets(role: Role, problem: usize) -> impl Iterator<Item = usize> {
    let (layout, start) = (LAYOUTS[role as usize], problem * stride(role));
    (0..layout.cosize()).map(move |index| start + layout.offset(index / layout.cols(), index % layout.cols()))
}

fn upload<'a, T: Element>(
    device: &Device,
    role: Role,
    count: usize,
    matrices: impl Iterator<Item = &'a Vec<Number>>,
) -> Result<Batch<Buffer<T>>, Error> {
    let mut values = vec![poison(); count * stride(role)];
    for (problem, matrix) in matrices.enumerate() {
        offsets(role, problem).zip(matrix).for_each(|(offset, &value)| values[offset] = narrow(value));
    }
    Batch::strided(device.upload(&values)?, LAYOUTS[role as usize], count, stride(role))
}

/// Outputs in which whatever a kernel leaves unwritten shows.
pub fn poisoned(device: &Device, count: usize) -> Result<Batch<Buffer<StoredC>>, Error> {
    upload(device, Role::C, count, [].iter())
}

pub struct Problems {
    inputs: Vec<Inputs>,
    pub a: Batch<Buffer<StoredA>>,
    pub b: Batch<Buffer<StoredB>>,
    pub c: Batch<Buffer<StoredC>>,
}

impl Problems {
    pub fn new(device: &Device) -> Result<Self, Error> {
        let source = &mut fastrand::Rng::with_seed(1);
        let draw = |_| Inputs {
            a: random::<StoredA, <Product as Descriptor>::A>(Role::A, source),
            b: random::<StoredB, <Product as Descriptor>::B>(Role::B, source),
            c: random::<StoredC, Sum>(Role::C, source),
        };
        let inputs: Vec<_> = (0..COUNT).map(draw).collect();
        let a = upload(device, Role::A, COUNT, inputs.iter().map(|inputs| &inputs.a))?;
        let b = upload(device, Role::B, COUNT, inputs.iter().map(|inputs| &inputs.b))?;
        let c = upload(device, Role::C, COUNT, inputs.iter().map(|inputs| &inputs.c))?;
        Ok(Self { inputs, a, b, c })
    }

    /// Prints whether `out` is `alpha a b + beta c`, and returns it.
    pub fn judge(
        &self,
        name: &str,
        instruction: Instruction,
        factors: [Number; 2],
        out: &Batch<Buffer<StoredC>>,
    ) -> Result<bool, Error> {
        let values = out.memory().to_vec()?;
        let verdict = self.inputs.iter().enumerate().try_fold(0.0_f64, |worst, (problem, inputs)| {
            let found: Vec<_> = offsets(Role::C, problem).map(|offset| widen(values[offset])).collect();
            let error = compare::<Product>(instruction, inputs, factors, &found);
            error.map(|error| worst.max(error)).map_err(|wrong| format!("in product {problem}, {wrong}"))
        });
        match &verdict {
            Ok(0.0) => println!("{name}: right, exactly ({instruction})"),
            Ok(worst) => println!("{name}: right, the worst error is {worst:.1e} of its bound ({instruction})"),
            Err(wrong) => println!("{name}: WRONG: {wrong} ({instruction})"),
        }
        Ok(verdict.is_ok())
    }
}
