//! What the planner says of a description, gathered for each API.

use crate::flags::Flags;
use crate::occupancy::Occupancy;
use anyhow::{Result, bail};
use dx::{
    Architecture, Description, ElementType, Fractals, Instruction, Layout, Order, Plan, Refusal, Role, Swizzle, Unit,
};
use dx_core::Tiling;

pub struct Analysis {
    pub description: Description,
    /// The description in Rust.
    pub source: String,
    pub size: [usize; 3],
    pub architecture: Architecture,
    pub plan: Plan,
    pub threads: usize,
    /// It uses the suggested layouts.
    pub register_api: Api,
    /// It uses the plain layouts, or fractal ones.
    pub shared_api: Api,
}

pub struct Api {
    pub name: &'static str,
    pub layouts: &'static str,
    pub instruction: Instruction,
    /// Each better instruction, and why it does not apply.
    pub passed_over: Vec<(String, String)>,
    pub tiling: Tiling,
    pub registers: usize,
    /// The tiles of one product. With `Warp`, a block has several such sets.
    pub tiles: Vec<Tile>,
    /// The shared memory of the whole block.
    pub shared_bytes: usize,
    pub no_room: Option<Refusal>,
}

/// A matrix in shared memory.
pub struct Tile {
    pub role: Role,
    pub element: ElementType,
    pub layout: Layout,
    pub fractals: Option<Fractals>,
    pub start: usize,
    pub end: usize,
}

impl Analysis {
    /// Fails if the description is not valid, or if neither API has enough registers and shared memory for it.
    pub fn of(flags: &Flags, fractals: Option<[Fractals; 3]>) -> Result<Self> {
        let (description, source) = flags.describe()?;
        let analysis = Self::gather(description, source, fractals)?;
        if let [Some(registers), Some(shared)] = analysis.apis().map(|api| api.no_room) {
            bail!("neither API has room\n  register API: {registers}\n  shared API: {shared}");
        }
        Ok(analysis)
    }

    fn gather(description: Description, source: String, fractals: Option<[Fractals; 3]>) -> Result<Self> {
        let plan = description.plan()?;
        let suggested = [Role::A, Role::B].map(|role| plan.suggested_layout(role));
        let mut register_api = Api::of(["register API", "suggested"], &description, &plan, suggested, plan.tiling())?;
        let tiles_fit = description.check_shared(register_api.shared_bytes, "the suggested layouts of A and B");
        register_api.no_room = plan.check_registers().and(tiles_fit).err();
        let (mut layouts, kind) = (description.layouts::<3>()?, if fractals.is_some() { "fractal" } else { "plain" });
        for (role, fractals) in Role::ALL.into_iter().zip(fractals.into_iter().flatten()) {
            let [rows, cols] = description.shape(role)?;
            layouts[role as usize] = Layout::fractal(rows, cols, fractals).aligned(description.alignment(role)?);
        }
        let mut shared_api = Api::of(["shared API", kind], &description, &plan, layouts, plan.tiling_in_passes())?;
        shared_api.no_room = match fractals {
            Some(_) => description.check_shared(shared_api.shared_bytes, "A, B and C in fractals").err(),
            None => plan.check_shared_api().err(),
        };
        for tile in &mut shared_api.tiles {
            tile.fractals = fractals.map(|all| all[tile.role as usize]);
        }
        let (size, architecture, threads) =
            (description.size()?, description.architecture()?, plan.block_dim().count());
        Ok(Self { description, source, size, architecture, plan, threads, register_api, shared_api })
    }

    pub fn apis(&self) -> [&Api; 2] {
        [&self.register_api, &self.shared_api]
    }

    pub fn register_limit(&self) -> usize {
        self.architecture.registers_per_thread(self.threads)
    }

    /// `None` if the API lacks registers or shared memory for this description.
    pub fn occupancy(&self, api: &Api) -> Option<Occupancy> {
        let registers = api.registers.min(self.register_limit());
        api.no_room.is_none().then(|| Occupancy::of(self.architecture, self.threads, registers, api.shared_bytes))
    }
}

impl Api {
    fn of<const COUNT: usize>(
        [name, kind]: [&'static str; 2],
        description: &Description,
        plan: &Plan,
        layouts: [Layout; COUNT],
        tiling: Tiling,
    ) -> Result<Self> {
        let spans = description.shared_map(layouts)?;
        let tile = |index: usize| {
            let (start, end) = spans[index];
            Tile {
                role: Role::ALL[index],
                element: description.storage()[index],
                layout: layouts[index],
                fractals: None,
                start,
                end,
            }
        };
        let mut passed_over = Vec::new();
        if let Some(reason) = plan.why_not_wgmma(&layouts[0], &layouts[1]) {
            passed_over.push(("wgmma".into(), reason.to_string()));
            passed_over.extend(better_mma(description, plan));
        }
        Ok(Self {
            name,
            layouts: kind,
            instruction: plan.instruction_for(&layouts[0], &layouts[1]),
            passed_over,
            tiling,
            registers: plan.registers_with(&tiling),
            tiles: (0..COUNT).map(tile).collect(),
            shared_bytes: description.shared_size(layouts)?,
            no_room: None,
        })
    }
}

/// A better instruction than the plan's and why it is not used, found by planning for newer architectures.
fn better_mma(description: &Description, plan: &Plan) -> Option<(String, String)> {
    let (ours, sm) = (plan.general_instruction(), description.architecture().ok()?.sm);
    let mut newer = Architecture::ALL.iter().filter(|newer| newer.sm > sm);
    let better = newer.find_map(|newer| {
        let theirs = description.with_sm(newer.sm).plan().ok()?.general_instruction();
        (theirs != ours).then(|| (theirs.to_string(), format!("it needs Sm<{}>", newer.sm)))
    });
    let [a, b, c] = description.precision();
    better.or((ours.unit == Unit::Fma).then(|| ("mma.sync".into(), format!("it has no form for {a} x {b} into {c}"))))
}

impl Tile {
    /// The distance between rows (columns, if column-major) in elements. `None` if the layout is nested or swizzled.
    pub fn leading_dimension(&self) -> Option<usize> {
        self.layout.strides().map(|strides| strides[1 - self.layout.order().inner_axis()])
    }

    pub fn is_swizzled(&self) -> bool {
        self.layout.swizzled(Swizzle::NONE) != self.layout
    }

    pub fn order(&self) -> &'static str {
        if self.layout.order() == Order::RowMajor { "row" } else { "col" }
    }

    /// Such as `64 x 32 f16, row-major, ld 40`.
    pub fn summary(&self) -> String {
        let (rows, cols) = (self.layout.rows(), self.layout.cols());
        if let Some(fractals) = self.fractals {
            let [down, across] = fractals.shape();
            return format!("{rows} x {cols} {}, {} of {down} x {across}", self.element, fractals.name());
        }
        let form = match self.leading_dimension() {
            Some(ld) => format!("ld {ld}"),
            None if self.is_swizzled() => "swizzled".into(),
            None => "in panels".into(),
        };
        format!("{rows} x {cols} {}, {}-major, {form}", self.element, self.order())
    }
}
