//! A kernel's parameters: as JSON for hosts in other languages (docs/interop.md), and as a fingerprint.

use crate::pipeline::grouped::RawGroupedPipeline;
use crate::pipeline::mapped::{Output, RawSource, Source};
use crate::pipeline::parameter::RawPipeline;
use crate::view::addressing::Addressing;
use crate::view::batch::GlobalBatch;
use crate::view::form::{Form, Strided};
use crate::view::global::Global;
use crate::view::vector::GlobalVector;
use dx_core::{Element, Fingerprint, Parameter};
use dx_layout::{Order, Text, TileLayout, refusal};

type Members = Text<512>;

/// A type that a kernel can take as a parameter.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel: use numbers, arrays, views, or a struct with `#[derive(Parameter)]`"
)]
#[allow(missing_docs)]
pub trait Passed: Sized {
    /// The members of the parameter's JSON object, except its name.
    const MEMBERS: Members = start::<Self>("opaque");
    /// A fingerprint of what the host and the GPU must agree on, beyond what the JSON shows.
    const HIDDEN: Fingerprint = Fingerprint::NEW;
    const FINGERPRINT: usize = Self::HIDDEN.text(Self::MEMBERS.as_str()).0 as usize;
}

const fn start<P>(kind: &str) -> Members {
    let mut members = Members::EMPTY;
    members.push("\"size\":");
    members.push_number(size_of::<P>());
    with_text(members, "kind", kind)
}

const fn with(mut members: Members, key: &str, json: &str) -> Members {
    members.push(",\"");
    members.push(key);
    members.push("\":");
    members.push(json);
    members
}

const fn with_text(members: Members, key: &str, text: &str) -> Members {
    let mut members = with(members, key, "\"");
    members.push(text);
    members.push("\"");
    members
}

const fn with_number(members: Members, key: &str, number: usize) -> Members {
    let mut members = with(members, key, "");
    members.push_number(number);
    members
}

const fn with_pair(members: Members, key: &str, [first, second]: [usize; 2]) -> Members {
    let mut members = with(members, key, "[");
    members.push_number(first);
    members.push(",");
    members.push_number(second);
    members.push("]");
    members
}

const fn view<P, T: Element>(kind: &str, writes: bool) -> Members {
    with(with_text(start::<P>(kind), "element", T::TYPE.name()), "writes", if writes { "true" } else { "false" })
}

/// The JSON members of a matrix or a batch, which say what a launch must check.
const fn matrices<P, T: Element, F: Form>(kind: &str, writes: bool) -> Members {
    if F::Addressing::IS_FRACTAL {
        return start::<P>("opaque");
    }
    let mut members = view::<P, T>(kind, writes);
    if let Some(order) = F::KNOWN_ORDER {
        members = with_text(members, "order", if matches!(order, Order::RowMajor) { "row" } else { "col" });
        members = with_number(with_number(members, "alignment", F::ALIGNMENT), "line_alignment", F::LINE_ALIGNMENT);
    }
    if let Some(layout) = F::LAYOUT
        && let Some(strides) = layout.strides()
    {
        members = with_pair(with_pair(members, "shape", [layout.rows(), layout.cols()]), "strides", strides);
    }
    members
}

const fn of_matrices<T: Element, F: Form>() -> Fingerprint {
    let order = if let Some(order) = F::KNOWN_ORDER { order as usize } else { usize::MAX };
    let known = Fingerprint::NEW.text(T::TYPE.name()).numbers(&[order, F::ALIGNMENT, F::LINE_ALIGNMENT]);
    if let Some(layout) = &F::LAYOUT { known.layout(layout) } else { known }
}

impl<P: Parameter> Passed for P {
    const HIDDEN: Fingerprint = Fingerprint::NEW.numbers(&[P::PARTS]);
    const MEMBERS: Members = match P::ELEMENT {
        Some(element) => with_text(start::<P>("number"), "element", element.name()),
        None => start::<P>("bytes"),
    };
}

impl<T: Element, const MUT: bool> Passed for GlobalVector<'_, T, MUT> {
    const MEMBERS: Members = view::<Self, T>("vector", MUT);
}

impl<T: Element, F: Form, const MUT: bool> Passed for Global<'_, T, F, MUT> {
    const MEMBERS: Members = matrices::<Self, T, F>("matrix", MUT);
    const HIDDEN: Fingerprint = of_matrices::<T, F>().numbers(&[MUT as usize]);
}

impl<T: Element, F: Form, const MUT: bool> Passed for GlobalBatch<'_, T, F, MUT> {
    const MEMBERS: Members = matrices::<Self, T, F>("batch", MUT);
    const HIDDEN: Fingerprint = of_matrices::<T, F>().numbers(&[MUT as usize]);
}

impl<T: Element, L: TileLayout, F: Form> Passed for Source<'_, T, L, F> {
    const HIDDEN: Fingerprint = of_matrices::<T, F>().layout(&L::LAYOUT);
}

impl<T: Element, F: Form> Passed for RawSource<T, F> {
    const HIDDEN: Fingerprint = of_matrices::<T, F>();
}

impl<T: Element, O: Form> Passed for Output<'_, T, O> {
    const HIDDEN: Fingerprint = of_matrices::<T, O>();
}

impl<A: Element, B: Element, const PRODUCTS: usize, F: Form> Passed for RawPipeline<A, B, PRODUCTS, F> {
    const HIDDEN: Fingerprint = of_matrices::<A, F>().text(B::TYPE.name());
}

impl<A: Element, B: Element> Passed for RawGroupedPipeline<A, B> {
    const HIDDEN: Fingerprint = RawPipeline::<A, B, 1, Strided>::HIDDEN;
}

/// The PTX of one instance of a kernel.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Built {
    /// The end of its module's path, such as `::kernels::inner`.
    pub module: &'static str,
    pub symbol: &'static str,
    pub fingerprint: u32,
    pub ptx: &'static str,
}

/// Picks the PTX of the kernel in `module`, as a macro may write the same function into several modules. It refuses PTX
/// whose fingerprint differs from the host's, as such a kernel could access memory outside its arguments.
#[track_caller]
pub const fn select(kernel: &'static str, module: &str, fingerprint: u32, mut candidates: &[Built]) -> Option<Built> {
    let mut found: Option<Built> = None;
    while let [candidate, rest @ ..] = candidates {
        candidates = rest;
        match found {
            _ if !ends_with(module.as_bytes(), candidate.module.as_bytes()) => {}
            Some(other) if other.module.len() > candidate.module.len() => {}
            Some(other) if other.module.len() == candidate.module.len() => refusal!(
                Invalid,
                "a macro writes kernel `{}` twice into one module: give each a module or a name of its own",
                text(kernel)
            )
            .panic(),
            _ => found = Some(*candidate),
        }
    }
    if matches!(found, Some(built) if built.fingerprint != fingerprint) {
        refusal!(
            Invalid,
            "kernel `{}` has other parameters or options in the GPU build: do not let them depend on the target",
            text(kernel)
        )
        .panic();
    }
    found
}

const fn ends_with(mut text: &[u8], mut end: &[u8]) -> bool {
    while let ([start @ .., last], [rest @ .., wanted]) = (text, end)
        && *last == *wanted
    {
        (text, end) = (start, rest);
    }
    end.is_empty()
}

/// A parameter's JSON: `start`, such as `{"name":"a",`, and then its members. The builder reads it from the PTX.
pub const fn describe<P: Passed, const LEN: usize>(start: &str) -> [u8; LEN] {
    let mut bytes = [b'}'; LEN];
    let (head, tail) = bytes.split_at_mut(start.len());
    head.copy_from_slice(start.as_bytes());
    tail.split_at_mut(tail.len() - 1).0.copy_from_slice(P::MEMBERS.as_str().as_bytes());
    bytes
}

/// The length of the JSON that `describe` returns.
pub const fn described_len<P: Passed>(start: &str) -> usize {
    start.len() + P::MEMBERS.as_str().len() + 1
}
