//! The host's side of a pipeline: its options, its printed summary, and its launch.

mod choices;
pub mod emulation;
pub mod groups;
pub mod operand;

use crate::Result;
use crate::error::Error;
use crate::launch::arguments::Argument;
use crate::launch::binder::Binder;
use crate::launch::launcher::{Kernel, Launcher};
use crate::memory::buffer::Buffer;
use crate::memory::matrices::Matrices;
use crate::memory::placement::Transport;
use choices::{Request, Schedule};
use dx_core::{Deal, Dim3, Element, Fork, MIN_DEPTH, Packing, Problem, Rounds};
use dx_device::{Form, GroupTable, RawGroupedPipeline, RawPipeline};
use emulation::{Emulate, Emulated};
use groups::Groups;
use operand::{Operand, PipelineOperand};
use std::fmt;
use std::marker::PhantomData;

const MAX_DEPTH: usize = 32;

/// The host's plan for a kernel that computes `A B`, or a sum of `PRODUCTS` such products, in a `TilePipeline` or an
/// `OpenPipeline`. [`Self::grouped`] plans for a `GroupedPipeline`.
///
/// It borrows the matrices, and chooses the grid, the number of stages, the clusters and whether to split K (stream-K).
/// Pass `&pipeline` as the kernel's argument, and launch [`Self::grid`] with the launcher that it was made from. Any
/// other launch returns [`Error::WrongPipeline`]. It prints as a few lines that say what was chosen, and why.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type G = Blas<(Size<32, 32, 8>, BlockDim<128>, Sm<80>)>;
///
/// #[kernel(sm = 80)]
/// fn product(pipeline: TilePipeline<G>, c: Output<f32>) {
///     pipeline.run(|tile, sum| tile.store(&sum, c));
/// }
///
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[1.0; 40 * 3])?, Layout::row_major(40, 3))?;
/// let b = a.view().transposed();
/// let mut c = Matrix::new(device.zeros(40 * 40)?, Layout::row_major(40, 40))?;
///
/// let launcher = product::on(&device)?;
/// let pipeline = Pipeline::new(&launcher, &a, &b)?.with_depth(2)?.with_max_blocks(2)?;
/// assert_eq!((pipeline.depth(), pipeline.grid().count()), (2, 2)); // Two blocks share four tiles.
/// launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
/// assert_eq!(c.memory().to_vec()?, [3.0; 40 * 40]);
/// # Ok::<(), dx::Error>(())
/// ```
#[derive(Clone)]
pub struct Pipeline<'a, A, B, const PRODUCTS: usize = 1> {
    operands: [[Operand<'a>; 2]; PRODUCTS],
    groups: Option<Groups<'a>>,
    skip: Option<&'a Buffer<u32>>,
    emulated: Option<Box<Emulated<'a, A>>>,
    request: Request<'a>,
    schedule: Schedule,
    elements: PhantomData<(A, B)>,
}

impl<'a, A: Element, B: Element> Pipeline<'a, A, B> {
    /// Plans the product `a b` for a kernel that takes a `TilePipeline` or an `OpenPipeline`.
    ///
    /// Each operand is a matrix or a batch, of any size and strides. If only one is a batch, the other is used in every
    /// product of the batch. The stages use the shared memory that the kernel itself leaves free.
    ///
    /// # Errors
    /// If the kernel has no pipeline, the shapes do not match, there are 2^31 or more tiles or steps along K, two
    /// stages do not fit in shared memory, or an operand of a `TilePipeline` is `Implicit`. A description with
    /// `RequiredMantissaBits` needs [`Self::emulated`].
    pub fn new<K: Kernel>(
        launcher: &'a Launcher<K>,
        a: &'a impl PipelineOperand<Element = A>,
        b: &'a impl PipelineOperand<Element = B>,
    ) -> Result<Self> {
        Self::sum_of(launcher, [(a, b)])
    }

    /// Plans one product for each of the `groups`, for a kernel that takes a `GroupedPipeline`, which has an example.
    ///
    /// Its blocks form no clusters. Groups along K are split among blocks only after [`Self::with_k_parts`].
    ///
    /// # Errors
    /// Those of [`Self::new`] and [`Groups::count`]. Also if an operand has 2^31 or more rows or columns, or its number
    /// of matrices does not suit the groups, or A is packed and the groups are not along N.
    pub fn grouped<K: Kernel>(
        launcher: &'a Launcher<K>,
        a: &'a impl PipelineOperand<Element = A>,
        b: &'a impl PipelineOperand<Element = B>,
        groups: Groups<'a>,
    ) -> Result<Self> {
        let mut operands = [[a.operand(), b.operand()]];
        groups.spread(&mut operands[0], A::PACKING.is_some())?;
        let mut request = Request { cluster: Some([1, 1]), ..Request::new(&launcher.loaded, &mut operands)? };
        // The host cannot read the table. So it assumes equal groups, and by default does not split groups along K.
        match groups {
            Groups::AlongM(_) => request.problem.size[0] = request.problem.size[0].div_ceil(groups.count()?.max(1)),
            Groups::AlongN(_) => request.problem.size[1] = request.problem.size[1].div_ceil(groups.count()?.max(1)),
            Groups::AlongK(_) => request.k_parts = Some(1),
            Groups::OwnSizes(_) => {}
        }
        Self::planned(request, operands, Some(groups), None)
    }
}

impl<'a, T: Element> Pipeline<'a, T, T> {
    /// Plans the product `a b` for a `TilePipeline` whose description has `RequiredMantissaBits`.
    ///
    /// If emulation is faster, each launch first has `emulation` compute the product into a temporary matrix, and the
    /// kernel's epilogue reads its sums from there. Otherwise, or if memory runs out at the launch, the kernel
    /// multiplies natively. The pipeline prints which was planned, and why. `dx_blas::Emulation` has an example.
    ///
    /// [`Self::skipped_if`], [`Self::with_max_blocks`] and [`Self::with_k_parts`] apply only to the launcher's kernel,
    /// not to the emulated product before it.
    ///
    /// # Errors
    /// Those of [`Self::new`] and [`Emulate::decide`], or if the kernel has no `TilePipeline` with
    /// `RequiredMantissaBits`.
    pub fn emulated<K: Kernel>(
        launcher: &'a Launcher<K>,
        a: &'a impl Matrices<Element = T>,
        b: &'a impl Matrices<Element = T>,
        emulation: &'a impl Emulate<T>,
    ) -> Result<Self> {
        let mut operands = [[a.operand(), b.operand()]];
        let request = Request::new(&launcher.loaded, &mut operands)?;
        let (Some(bits), Fork::AtEntry) = (request.plan.mantissa_bits, launcher.loaded.bounds.fork) else {
            let expected = "one with a `TilePipeline` whose description has `RequiredMantissaBits`";
            return Err(Error::invalid("the kernel of `Pipeline::emulated`", K::NAME, expected));
        };
        Self::planned(request, operands, None, Some(Emulated::new(emulation, bits, [a.as_batch(), b.as_batch()])?))
    }
}

impl<'a, A: Element, B: Element, const PRODUCTS: usize> Pipeline<'a, A, B, PRODUCTS> {
    /// Plans the sum of one to three products in one accumulator. Each product may have a different K.
    ///
    /// # Errors
    /// Those of [`Pipeline::new`].
    pub fn sum_of<K: Kernel>(
        launcher: &'a Launcher<K>,
        products: [(&'a impl PipelineOperand<Element = A>, &'a impl PipelineOperand<Element = B>); PRODUCTS],
    ) -> Result<Self> {
        const { assert!(PRODUCTS >= 1 && PRODUCTS <= 3, "a pipeline sums 1 to 3 products: use `Roles` for more") };
        let mut operands = products.map(|(a, b)| [a.operand(), b.operand()]);
        let request = Request::new(&launcher.loaded, &mut operands)?;
        Self::planned(request, operands, None, None)
    }

    fn planned(
        request: Request<'a>,
        operands: [[Operand<'a>; 2]; PRODUCTS],
        groups: Option<Groups<'a>>,
        emulated: Option<Emulated<'a, A>>,
    ) -> Result<Self> {
        if request.plan.mantissa_bits.is_some() && emulated.is_none() {
            let expected = "`Pipeline::emulated` to plan it, or remove the operator";
            return Err(Error::invalid("a kernel with `RequiredMantissaBits`", request.kernel.name, expected));
        }
        Ok(Self {
            operands,
            groups,
            skip: None,
            emulated: emulated.map(Box::new),
            request,
            schedule: request.schedule()?,
            elements: PhantomData,
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Request)) -> Result<Self> {
        change(&mut self.request);
        Ok(Self { schedule: self.request.schedule()?, ..self })
    }

    /// Sets the number of stages, from 2 to 32. By default there are as many as fit, but at most 8.
    ///
    /// # Errors
    /// If `depth` is out of range, or that many stages do not fit in shared memory.
    pub fn with_depth(self, depth: usize) -> Result<Self> {
        if !(MIN_DEPTH..=MAX_DEPTH).contains(&depth) {
            return Err(Error::invalid("a pipeline's depth", depth, "2 to 32"));
        }
        self.with(|request| request.depth = depth)
    }

    /// Runs `down` x `across` blocks as a cluster, in which neighbours fetch their common operand once, by TMA
    /// multicast.
    ///
    /// # Errors
    /// If the cluster does not have 1, 2 or 4 blocks. Several blocks also need a product that uses wgmma, and operands
    /// that TMA can fetch in equal shares.
    pub fn with_cluster(self, down: usize, across: usize) -> Result<Self> {
        if !self.request.allows([down, across]) || (self.groups.is_some() && [down, across] != [1, 1]) {
            let expected = match self.request.is_mapped[0] {
                _ if self.groups.is_some() => "1 x 1, as the pipeline is grouped",
                _ if !self.request.plan.roles.uses_wgmma => "1 x 1, as the product is not by wgmma",
                _ if self.request.plan.is_packed && across > 1 => "one block across, as a packed A is never multicast",
                true => "1, 2 or 4 blocks, each of which can fetch a multiple of 8 lines of a common tile",
                false => "1 x 1, as TMA does not serve every operand",
            };
            return Err(Error::invalid("a pipeline's cluster", format!("{down} x {across}"), expected));
        }
        self.with(|request| request.cluster = Some([down, across]))
    }

    /// Limits stream-K. If the last round of tiles would leave blocks idle, up to `parts` blocks share the K of one
    /// tile. With 1, K is never shared, and the bits of the result do not depend on the number of multiprocessors.
    ///
    /// # Errors
    /// If `parts` is zero.
    pub fn with_k_parts(self, parts: usize) -> Result<Self> {
        if parts == 0 {
            return Err(Error::invalid("a pipeline's k_parts", "0", "1 or more"));
        }
        self.with(|request| request.k_parts = Some(parts))
    }

    /// Limits the grid to `blocks` blocks, to leave room for other streams. The grid still has at least one whole
    /// cluster.
    ///
    /// # Errors
    /// If `blocks` is zero.
    pub fn with_max_blocks(self, blocks: usize) -> Result<Self> {
        if blocks == 0 {
            return Err(Error::invalid("a pipeline's max_blocks", "0", "1 or more"));
        }
        self.with(|request| request.max_blocks = blocks)
    }

    /// Lets the device cancel the launch: if the first element of `flag` is not zero when the kernel starts, the kernel
    /// exits before it runs any of your code. So an earlier kernel can decide, and the host need not wait.
    ///
    /// # Errors
    /// If `flag` is empty.
    pub fn skipped_if(self, flag: &'a Buffer<u32>) -> Result<Self> {
        if flag.is_empty() {
            return Err(Error::invalid("the length of a pipeline's flag", "0", "1 or more"));
        }
        Ok(Self { skip: Some(flag), ..self })
    }

    /// The number of stages.
    pub fn depth(&self) -> usize {
        self.request.depth
    }

    /// The bytes of shared memory for each block, including those that the kernel itself uses.
    pub fn shared_size(&self) -> usize {
        self.request.shared_size()
    }

    /// The threads of a block: the description's consumers, and the producer warpgroup of 128.
    pub fn block_dim(&self) -> Dim3 {
        self.request.plan.roles.block
    }

    /// The grid to launch. It has at most the kernel's `blocks_per_sm` blocks for each multiprocessor.
    pub fn grid(&self) -> Dim3 {
        ((self.schedule.deal.workers() * self.schedule.order.cluster_size()) as usize).into()
    }

    /// Whether the plan uses stream-K. A kernel that chooses its own tiles decides this again on the device.
    pub fn splits_k(&self) -> bool {
        self.schedule.deal.sharers() > 0
    }

    /// How the tiles of A and of B are fetched, for each product.
    pub fn transports(&self) -> [[Transport; 2]; PRODUCTS] {
        let (architecture, boxes) = (self.request.kernel.bounds.architecture(), self.request.plan.boxes);
        self.operands.each_ref().map(|pair| [0, 1].map(|role| pair[role].transport(&architecture, boxes[role])))
    }
}

impl<A: Element, B: Element, const PRODUCTS: usize> fmt::Display for Pipeline<'_, A, B, PRODUCTS> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Request { plan, depth, tiles: [down, across], problem: Problem { matrices, .. }, steps, .. } = self.request;
        let ([m, n, k], [rows, cols]) = (plan.size, self.schedule.order.cluster());
        match self.groups {
            Some(_) => writeln!(f, "{matrices} groups in tiles of {m} x {n}, in steps of {k}")?,
            None => writeln!(f, "{matrices} x {down} x {across} tiles of {m} x {n}, in {steps} steps of {k}")?,
        }
        writeln!(f, "{depth} stages, {} bytes of shared memory", self.shared_size())?;
        write!(f, "{} blocks of {} threads, in clusters of {rows} x {cols}", self.grid().x, self.block_dim().x)?;
        if self.splits_k() {
            write!(f, "; {} clusters share the K of the last tiles", self.schedule.deal.sharers())?;
        }
        for (number, [a, b]) in (1..).zip(self.transports()) {
            let number = if PRODUCTS > 1 { format!("{number}") } else { String::new() };
            write!(f, "\nA{number} by {a}\nB{number} by {b}")?;
        }
        self.emulated.iter().try_for_each(|emulated| write!(f, "\n{emulated}"))
    }
}

impl<A: Element, B: Element, const PRODUCTS: usize> fmt::Debug for Pipeline<'_, A, B, PRODUCTS> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<A: Element, B: Element, const PRODUCTS: usize, F: Form> Argument<RawPipeline<A, B, PRODUCTS, F>>
    for &Pipeline<'_, A, B, PRODUCTS>
{
    fn bind(self, binder: &mut Binder) -> Result<RawPipeline<A, B, PRODUCTS, F>> {
        if self.groups.is_some() {
            let expected = "`Pipeline::new`, or give the kernel a `GroupedPipeline`";
            return Err(Error::invalid("the pipeline of a kernel without groups", "`Pipeline::grouped`", expected));
        }
        self.bind_product(binder)
    }
}

impl<A: Element, B: Element> Argument<RawGroupedPipeline<A, B>> for &Pipeline<'_, A, B> {
    fn bind(self, binder: &mut Binder) -> Result<RawGroupedPipeline<A, B>> {
        let ungrouped =
            || Error::invalid("the pipeline of a `GroupedPipeline`", "one without groups", "`Pipeline::grouped`");
        let (groups, pipeline) = (self.groups.ok_or_else(ungrouped)?, self.bind_product(binder)?);
        let ([m, k], [_, n]) = (self.operands[0][0].shape, self.operands[0][1].shape);
        let (grouping, entries) = groups.parts();
        if let Groups::AlongM(_) | Groups::AlongN(_) = groups {
            binder.product = Some([1, m, n]);
        }
        let table = GroupTable { entries: binder.vector(entries)?, size: [m, n, k].map(|side| side as u32), grouping };
        Ok(RawGroupedPipeline { pipeline, table })
    }
}

impl<A: Element, B: Element, const PRODUCTS: usize> Pipeline<'_, A, B, PRODUCTS> {
    fn bind_product<F: Form>(&self, binder: &mut Binder) -> Result<RawPipeline<A, B, PRODUCTS, F>> {
        let (Request { kernel, plan, depth, steps, k_parts, .. }, Schedule { order, deal, sharing }) =
            (self.request, self.schedule);
        if !std::ptr::eq(kernel, binder.kernel) || binder.grid != self.grid() {
            return Err(Error::WrongPipeline { kernel: binder.kernel.name, blocks: self.grid().x });
        }
        for [a, b] in &self.operands {
            a.memory.iter().try_for_each(|a| binder.batch::<A, F, false>(a).map(drop))?;
            b.memory.iter().try_for_each(|b| binder.batch::<B, F, false>(b).map(drop))?;
        }
        let [a, b] = &self.operands[0];
        let shape = *binder.product.insert([self.request.problem.matrices, a.shape[0], b.shape[1]]);
        (binder.cluster, binder.shared_bytes) = (order.cluster_size() as usize, self.shared_size());
        let boxes = plan.boxes_in(order.cluster().map(|blocks| blocks as usize));
        // The emulated product is enqueued at each launch, so that a CUDA graph captures it with the kernel.
        let emulated = self.emulated.as_ref().map_or(Ok(None), |emulated| emulated.enqueue(&kernel.device, shape))?;
        let emulated = emulated.map_or(Ok(0), |product| binder.keep(product, false))?;
        let without_steps = Rounds { groups: order.groups(), steps: 0, workers: deal.workers() };
        let steps_of = |a: &Operand| if emulated == 0 { a.shape[1].div_ceil(plan.size[2]) as u32 } else { 0 };
        let may_split = self.splits_k() || (self.request.is_open() && k_parts != Some(1));
        let scratch = match plan.chunk_steps {
            Some(limit) if steps > limit as usize => binder.scratch(2, plan.scratch_bytes())?,
            // The scratch memory also has the counter from which a grouped pipeline takes its tiles.
            _ if may_split || self.groups.is_some() => binder.scratch(1, plan.scratch_bytes())?,
            _ => 0,
        };
        let boxes_of = |pair: &[Operand; 2], role: usize| pair[role].memory.and(boxes[role]);
        Ok(RawPipeline {
            a: self.operands.each_ref().map(|pair| binder.mapped(&pair[0].placement, boxes_of(pair, 0))),
            b: self.operands.each_ref().map(|pair| binder.mapped(&pair[1].placement, boxes_of(pair, 1))),
            steps: self.operands.each_ref().map(|[a, _]| steps_of(a)),
            order,
            deal: if emulated == 0 { deal } else { Deal::new(without_steps, 0) },
            sharing,
            scratch,
            offset: plan.storage(kernel.own_shared(), depth, self.request.is_open()).last_offset() as u32,
            depth: depth as u32,
            is_implicit: [a, b].map(|operand| operand.memory.is_none().into()),
            padding_rows: A::PACKING.map_or(0, |_| a.shape[0].wrapping_neg() % Packing::ROWS) as u32,
            skip: self.skip.map_or(Ok(0), |flag| binder.vector::<u32, false>(flag).map(|_| flag.raw_address()))?,
            emulated,
        })
    }
}
