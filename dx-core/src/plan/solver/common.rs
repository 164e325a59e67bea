//! What the plans of all solvers share: the teams (the threads that work on one system) and each team's tiles.

use crate::description::solver::SolverDescription;
use crate::element::{ElementType, Scalar};
use crate::plan::layouts::BANK_BYTES;
use crate::target::architecture::{Architecture, WARP_SIZE};
use crate::target::dim3::Dim3;
use crate::target::instruction::{Instruction, Opcode, Unit};
use dx_layout::{Layout, MAX_VECTOR_BYTES, Refusal, attempt, min, refusal, require};

/// From this M and N on, the trailing updates are most of a factorisation's work, so they run on tensor cores.
const MIN_MMA_ORDER: usize = 64;

/// The threads and the tiles of any solver.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SolverPlan {
    /// M and N.
    pub shape: [usize; 2],
    /// Whether `shape` is only an upper limit, and the extents of the tiles give the actual size.
    pub has_runtime_size: bool,
    /// The type of the matrices.
    pub element: ElementType,
    /// The block to launch.
    pub block_dim: Dim3,
    /// The number of threads that work on one system.
    pub team: usize,
    /// The instruction that does most of the arithmetic.
    pub instruction: Instruction,
    pub(super) architecture: Option<Architecture>,
    tiles: [Option<PlannedTile>; 3],
}

#[derive(Clone, Copy, Debug)]
struct PlannedTile {
    name: &'static str,
    layout: Layout,
    element_size: usize,
}

impl SolverDescription {
    /// A plan that has no tiles yet.
    pub(super) const fn plan_teams(&self) -> Result<SolverPlan, Refusal> {
        let shape = attempt!(self.shape());
        let element = attempt!(self.element());
        let (block_dim, team) = attempt!(self.teams());
        let has_runtime_size = self.has_runtime_size.is_some();
        // Such teams share the block's barrier, so they would have to agree on the number of steps.
        if has_runtime_size && team > WARP_SIZE && team < block_dim.count() {
            return Err(refusal!(
                Invalid,
                "RuntimeSize does not work for {} systems of {} threads each: give each at most a warp, or the block",
                block_dim.count() / team,
                team
            ));
        }
        let architecture = attempt!(self.architecture());
        let instruction = Instruction::fma(element.scalar);
        Ok(SolverPlan {
            shape,
            has_runtime_size,
            element,
            block_dim,
            team,
            instruction,
            architecture,
            tiles: [None; 3],
        })
    }
}

impl SolverPlan {
    /// The index of the tile that `RightHandSides` adds. A is tile 0, and B, the pivots or tau are tile 1.
    pub const SIDES: usize = 2;

    /// The oldest architecture whose tensor cores have f64.
    pub const MMA_SM: u32 = 80;
    /// The f64 `mma.sync` of `MMA_SM`, which later architectures have too. Its accumulator is 8 x 8.
    pub const MMA: Instruction = {
        let types = [ElementType::real(Scalar::F64); 3];
        Opcode::find(Unit::MmaSync, Some(&require!(Architecture::of(Self::MMA_SM))), types).unwrap()
    };

    /// Moves the updates to tensor cores, if the algorithm `allows` that and it pays. In f32 they would lose bits.
    pub(super) const fn with_mma_if(self, allows: bool) -> Self {
        let suits = min(self.shape[0], self.shape[1]) >= MIN_MMA_ORDER
            && self.element.scalar.is(Scalar::F64)
            && self.team >= WARP_SIZE
            && matches!(self.architecture, Some(Architecture { sm: Self::MMA_SM.., .. }));
        Self { instruction: if allows && suits { Self::MMA } else { self.instruction }, ..self }
    }

    /// Whether tensor cores do the updates.
    pub const fn uses_mma(&self) -> bool {
        matches!(self.instruction.unit, Unit::MmaSync)
    }

    pub(super) const fn with_tile(mut self, tile: usize, name: &'static str, layout: Layout, size: usize) -> Self {
        let layout = layout.aligned(min(self.lanes() * size, MAX_VECTOR_BYTES));
        self.tiles[tile] = Some(PlannedTile { name, layout, element_size: size });
        self
    }

    /// Adds the tile of `count` right-hand sides, padded for `lanes` adjacent lanes on each.
    pub(super) const fn with_sides(self, count: usize, lanes: usize) -> Self {
        let size = self.element.size();
        self.with_tile(Self::SIDES, "B", padded([self.shape[0], count], lanes, size), size)
    }

    /// The number of systems in a block.
    pub const fn systems(&self) -> usize {
        self.block_dim.count() / self.team
    }

    /// The threads that a team has in one warp.
    pub const fn lanes(&self) -> usize {
        min(self.team, WARP_SIZE)
    }

    /// Whether the block has so many threads that each gets few registers.
    pub(super) const fn is_crowded(&self) -> bool {
        self.block_dim.count() > 256
    }

    /// The suggested layout of a tile.
    ///
    /// # Errors
    /// If the solver has no such tile.
    pub const fn layout(&self, tile: usize) -> Result<Layout, Refusal> {
        match if tile < self.tiles.len() { self.tiles[tile] } else { None } {
            Some(planned) => Ok(planned.layout),
            None if tile == Self::SIDES => {
                Err(refusal!(Incomplete, "the description has no tile for right-hand sides: add RightHandSides<K>"))
            }
            None => Err(refusal!(Invalid, "this solver has no tile {}", tile)),
        }
    }

    /// The bytes from one system's tile to the next system's. The systems of one warp start in different banks.
    pub const fn stride(&self, tile: usize) -> usize {
        let Some(PlannedTile { layout, element_size, .. }) = self.tiles[tile] else { return 0 };
        let bytes = layout.cosize() * element_size;
        let team_bytes = self.team * element_size;
        if team_bytes < BANK_BYTES { odd_multiple(bytes, team_bytes) } else { bytes.next_multiple_of(MAX_VECTOR_BYTES) }
    }

    /// The bytes of all systems' tiles, with the suggested layouts.
    ///
    /// # Errors
    /// If the description names an architecture, and the tiles do not fit its shared memory.
    pub const fn shared_size(&self) -> Result<usize, Refusal> {
        let bytes = self.systems() * (self.stride(0) + self.stride(1) + self.stride(Self::SIDES));
        match self.architecture {
            Some(Architecture { sm, shared_bytes, .. }) if bytes > shared_bytes => Err(refusal!(
                SharedMemory,
                "the tiles of {} x Size<{}, {}> need {} bytes of shared memory, but Sm<{}> has {}: use a smaller size \
                 or fewer systems",
                self.systems(),
                self.shape[0],
                self.shape[1],
                bytes,
                sm as usize,
                shared_bytes
            )),
            _ => Ok(bytes),
        }
    }

    /// # Errors
    /// Unless `layouts` have the shapes of the solver's tiles, from tile 0 on.
    pub const fn check_shapes(&self, layouts: &[Layout]) -> Result<(), Refusal> {
        let mut tile = 0;
        while tile < layouts.len() {
            let given = &layouts[tile];
            if let Some(PlannedTile { name, layout: needed, .. }) = &self.tiles[tile]
                && (given.rows() != needed.rows() || given.cols() != needed.cols())
            {
                return Err(refusal!(
                    Invalid,
                    "the tile for {} is {} x {}, but the description needs {} x {}: pass a tile of that shape",
                    text(name),
                    given.rows(),
                    given.cols(),
                    needed.rows(),
                    needed.cols()
                ));
            }
            tile += 1;
        }
        Ok(())
    }

    /// # Errors
    /// Unless the tile of right-hand sides has as many rows as A, and at least one column.
    pub const fn check_sides(&self, given: Layout) -> Result<(), Refusal> {
        if given.rows() == self.shape[0] && given.cols() > 0 {
            return Ok(());
        }
        Err(refusal!(
            Invalid,
            "the tile for B is {} x {}, but A has {} rows: pass a tile with as many rows, and at least one column",
            given.rows(),
            given.cols(),
            self.shape[0]
        ))
    }
}

/// A column-major layout whose leading dimension is an odd multiple of `step`, so that reading `step` elements from
/// each of several columns has no bank conflict.
pub(super) const fn padded([rows, cols]: [usize; 2], step: usize, element_size: usize) -> Layout {
    let packed = Layout::col_major(rows, cols);
    if step * element_size >= BANK_BYTES { packed } else { packed.with_ld(odd_multiple(rows, step)) }
}

const fn odd_multiple(least: usize, step: usize) -> usize {
    (least.div_ceil(step) | 1) * step
}
