//! Uses dx's cost model to choose the fastest kernel, and which operands to repack first.

use super::options::Accumulation;
use dx::{CostModel, Device, Fetch, Gemm, Hardware, Order, Problem};
use lru::LruCache;
use std::cell::RefCell;
use std::num::NonZero;

/// Estimating every kernel takes longer than a small product runs, so each thread caches this many choices.
const REMEMBERED: NonZero<usize> = NonZero::new(512).unwrap();

/// What the cost model needs to know about a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub model: CostModel,
    pub sm: u32,
    /// The orders of the tiles of A, B and C.
    pub orders: [Order; 3],
    pub is_fast: bool,
}

impl Shape {
    pub const fn of<G: Gemm>(blocks_per_sm: usize) -> Self {
        let model = CostModel::of::<G>().with_blocks_per_sm(blocks_per_sm);
        Self { model, sm: G::SM, orders: G::ARRANGEMENT, is_fast: G::FAST_ACCUMULATION }
    }
}

/// What the cost model needs to know about A or B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// How a kernel would fetch it into a row-major and into a column-major tile. `None` for fractals, which no kernel
    /// reads.
    pub fetches: Option<[Fetch; 2]>,
    pub bytes: usize,
}

impl Operand {
    /// An operand that every kernel can fetch at full speed, so that it is never repacked.
    pub const ALIGNED: Self = Self { fetches: Some([Fetch::BEST; 2]), bytes: 0 };
}

/// What the cost model needs to know about a product. C is row-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub size: [usize; 3],
    pub matrices: usize,
    pub operands: [Operand; 2],
    pub may_repack: bool,
    pub accumulation: Accumulation,
    pub sm: u32,
    pub hardware: Hardware,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    /// The index of the kernel.
    pub kernel: usize,
    /// For A and for B, the order to repack it in, or `None` to read it where it is.
    pub repacks: [Option<Order>; 2],
    pub seconds: f64,
}

impl Request {
    /// A request for a batch of `matrices` products of this size on `device`, with `Accumulation::Full`.
    pub fn new(device: &Device, size: [usize; 3], matrices: usize, operands: [Operand; 2]) -> Self {
        let (sm, hardware) = (device.sm(), device.hardware());
        Self { size, matrices, operands, may_repack: true, accumulation: Accumulation::Full, sm, hardware }
    }

    /// Returns `None` if no kernel runs on the device.
    pub fn choose<K>(&self, kernels: &'static [(Shape, K)]) -> Option<Choice> {
        thread_local!(static CHOICES: RefCell<LruCache<(usize, Request), Option<Choice>>> = RefCell::new(LruCache::new(REMEMBERED)));
        // The cache is already destroyed if a thread multiplies while it exits, so fall back to choosing afresh.
        let fastest = || self.choices(kernels).min_by(|one, other| one.seconds.total_cmp(&other.seconds));
        let key = (kernels.as_ptr().addr(), *self);
        CHOICES.try_with(|choices| *choices.borrow_mut().get_or_insert(key, fastest)).unwrap_or_else(|_| fastest())
    }

    /// Every way to compute the product.
    pub fn choices<K>(&self, kernels: &[(Shape, K)]) -> impl Iterator<Item = Choice> {
        let sm = if self.sm == 90 { 90 } else { 80 };
        let is_usable = move |shape: &Shape| {
            shape.sm == sm && sm <= self.sm && (!shape.is_fast || self.accumulation == Accumulation::Fast)
        };
        let usable = kernels.iter().map(|(shape, _)| shape).enumerate().filter(move |(_, shape)| is_usable(shape));
        usable.flat_map(move |(kernel, shape)| {
            let is_swapped = shape.orders[2] == Order::ColMajor;
            let [of_a, of_b, _] = shape.orders;
            let orders = if is_swapped { [of_b.transposed(), of_a.transposed()] } else { [of_a, of_b] };
            let ways = move |role: usize| self.ways(self.operands[role], orders[role]);
            ways(0).flat_map(move |a| ways(1).map(move |b| (a, b))).map(move |(a, b)| {
                let [m, n, k] = self.size;
                let problem = match is_swapped {
                    true => Problem::new(n, m, k).with_fetches([b.fetch, a.fetch]).with_output(Order::ColMajor),
                    false => Problem::new(m, n, k).with_fetches([a.fetch, b.fetch]),
                };
                let product = shape.model.estimate(&problem.with_matrices(self.matrices), &self.hardware).seconds;
                Choice { kernel, repacks: [a.repack, b.repack], seconds: a.seconds + b.seconds + product }
            })
        })
    }

    /// The ways to bring an operand into tiles of this order.
    fn ways(&self, Operand { fetches, bytes }: Operand, order: Order) -> impl Iterator<Item = Way> + use<> {
        let fetch = fetches.map(|fetches| fetches[usize::from(order == Order::ColMajor)]);
        let may_gain = fetch.is_none_or(|fetch| self.may_repack && !matches!(fetch, Fetch::Aligned(16..)));
        let seconds = CostModel::seconds_to_copy(bytes, &self.hardware);
        let repacked = may_gain.then_some(Way { fetch: Fetch::BEST, repack: Some(order), seconds });
        fetch.map(|fetch| Way { fetch, repack: None, seconds: 0.0 }).into_iter().chain(repacked)
    }
}

/// How an operand reaches a kernel.
#[derive(Clone, Copy)]
struct Way {
    fetch: Fetch,
    repack: Option<Order>,
    seconds: f64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use dx::Order::{ColMajor, RowMajor};
    use dx::{Element, bf16, e4m3, f16};

    /// The table of kernels without their code, which would be compiled once more for these tests.
    trait Input {
        const KERNELS: &[(Shape, ())];
    }

    mod table {
        use super::{Input, Shape};
        use crate::kernels::{C32, C64, gemm::*};
        use dx::prelude::*;

        macro_rules! shapes {
            (Half $($rest:tt)*) => {};
            (Input $T:ty, $kernels:expr) => {
                impl Input for $T {
                    const KERNELS: &[(Shape, ())] = $kernels;
                }
            };
            ($(
                $feature:literal $Trait:ident $T:ty, $Sum:ty, $Out:ty:
                $(($m:literal $n:literal $k:literal $threads:literal $blocks:literal $sm:literal $C:ident $More:tt [$($AB:ident)*]))*;
            )*) => {$(
                shapes!($Trait $T, &[$($((Shape::of::<Tile<$T, $Sum, $m, $n, $k, $threads, $sm, $AB, $C, $More>>($blocks), ()),)*)*]);
            )*};
        }
        all_tiles!(shapes);
    }

    /// A request for matrices with no padding, on an H100.
    fn request<T: Element>(size @ [m, n, k]: [usize; 3], orders: [Order; 2]) -> Request {
        let operand = |[rows, cols]: [usize; 2], order| {
            let own = Fetch::aligned_as([size_of::<T>() * if order == RowMajor { cols } else { rows }]);
            let fetches = [RowMajor, ColMajor].map(|tile| if tile == order { own } else { Fetch::Scattered });
            Operand { fetches: Some(fetches), bytes: rows * cols * size_of::<T>() }
        };
        let (operands, hardware) = ([operand([m, k], orders[0]), operand([k, n], orders[1])], Hardware::H100);
        Request { size, matrices: 1, operands, may_repack: true, accumulation: Accumulation::Full, sm: 90, hardware }
    }

    fn chosen<T: Input>(request: Request) -> Option<(Shape, [Option<Order>; 2])> {
        request.choose(T::KERNELS).map(|choice| (T::KERNELS[choice.kernel].0, choice.repacks))
    }

    #[test]
    fn tiles_shrink_until_they_fill_the_device_and_few_rows_swap_the_operands() {
        let tile = |size| {
            let (shape, _) = chosen::<bf16>(request::<bf16>(size, [RowMajor, ColMajor])).unwrap();
            (shape.model.tile()[0], shape.model.tile()[1], shape.orders[2])
        };
        assert_eq!(tile([4096; 3]), (128, 256, RowMajor));
        assert_eq!(tile([3072; 3]), (128, 192, RowMajor));
        assert_eq!(tile([256, 8192, 8192]), (128, 128, RowMajor));
        assert_eq!(tile([1024; 3]), (64, 128, RowMajor));
        assert_eq!(tile([1, 14336, 4096]), (64, 8, ColMajor));
    }

    #[test]
    fn an_operand_is_repacked_only_where_that_pays() {
        let repacks = |request| chosen::<bf16>(request).unwrap().1.map(|order| order.is_some());
        for orders in [[RowMajor; 2], [RowMajor, ColMajor], [ColMajor, RowMajor], [ColMajor; 2]] {
            assert_eq!(repacks(request::<bf16>([4600, 136, 2152], orders)), [false; 2]);
            assert_eq!(repacks(request::<bf16>([3001; 3], orders)), [true; 2]);
            assert_eq!(repacks(Request { may_repack: false, ..request::<bf16>([3001; 3], orders) }), [false; 2]);
            assert_eq!(chosen::<f32>(request::<f32>([51, 101, 35], orders)).unwrap().1, [None; 2]);
        }
        let large = chosen::<f32>(request::<f32>([4096; 3], [RowMajor, ColMajor])).unwrap();
        assert_eq!(large.1, [Some(ColMajor), Some(RowMajor)]);
    }

    #[test]
    fn the_kernel_suits_the_device_the_orders_and_the_accumulation() {
        let doubles = request::<f64>([4096; 3], [RowMajor, ColMajor]);
        assert_eq!(
            [75, 80, 89, 90, 100].map(|sm| chosen::<f64>(Request { sm, ..doubles }).map(|(shape, _)| shape.sm)),
            [None, Some(80), Some(80), Some(90), Some(80)]
        );
        let (shape, _) = chosen::<f16>(request::<f16>([4096; 3], [ColMajor, RowMajor])).unwrap();
        assert_eq!(shape.orders, [ColMajor, RowMajor, RowMajor]);
        let bytes = request::<e4m3>([4096; 3], [RowMajor, ColMajor]);
        let is_fast = |accumulation| chosen::<e4m3>(Request { accumulation, ..bytes }).unwrap().0.is_fast;
        assert_eq!([Accumulation::Full, Accumulation::Fast].map(is_fast), [false, true]);
    }
}
