//! How much stack a kernel needs, as far as its PTX tells.

use super::instruction::{Instruction, words};
use super::module::{function, name_of};
use std::collections::BTreeMap;

/// CUDA's limit on the local memory of one thread.
pub const MAX_BYTES: usize = 512 << 10;

/// The stack for indirect calls. It is enough to format an `f64`, which needs the most of all `dx::println!`'s calls.
const FOR_POINTERS: usize = 6 << 10;
/// The stack for recursion. A GPU reserves it for every thread that can be resident, which makes 4 GB on an H100.
const FOR_RECURSION: usize = 16 << 10;

/// The bytes of the arrays and other variables that some PTX keeps in local memory.
pub fn frame_bytes(ptx: &str) -> usize {
    let declarations = ptx.lines().filter(|line| line.trim_start().starts_with(".local"));
    declarations.filter_map(|line| words(line).last()?.parse::<usize>().ok()).sum()
}

pub fn uses_local_memory(ptx: &str) -> bool {
    // Formatting needs a stack, and nobody times a kernel that prints. libm's f64 functions use a few bytes.
    frame_bytes(ptx) > 12 && !ptx.contains("vprintf")
}

/// The stack that the host must ask for, if ptxas cannot find it because calls are recursive or go through pointers.
pub fn reserve(items: &[&str]) -> Option<usize> {
    let bodies = items.iter().filter_map(|item| Some((name_of(item), function(item)?.1)));
    let callees = |body| {
        Vec::from_iter(
            str::lines(body).filter(|line| line.contains("call")).filter_map(|line| Instruction::parse(line)?.callee()),
        )
    };
    let mut calls = BTreeMap::from_iter(bodies.map(|(name, body)| (name, callees(body))));
    let through_pointers = calls.values().flatten().any(|callee| callee.starts_with('%'));
    // Repeatedly removing the functions that call no others leaves only those that lead to recursion.
    while let Some((&leaf, _)) =
        calls.iter().find(|(_, callees)| callees.iter().all(|callee| !calls.contains_key(callee)))
    {
        calls.remove(leaf);
    }
    let unknown = usize::from(through_pointers) * FOR_POINTERS + usize::from(!calls.is_empty()) * FOR_RECURSION;
    // The frames of the formatting code are small, and `FOR_POINTERS` already covers them.
    let large_frames = items.iter().map(|item| frame_bytes(item)).filter(|&bytes| bytes > 2 << 10);
    (unknown > 0).then(|| unknown + large_frames.sum::<usize>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_recursion_and_calls_through_pointers_need_a_reserve() {
        let calling =
            |name: &str, callee: &str| format!(".func {name}()\n{{\n\tcall.uni (retval0), {callee}, (param0);\n}}\n");
        let (kernel, leaf) = (calling("kernel", "first"), calling("second", "vprintf"));
        let large = ".func large()\n{\n\t.local .align 4 .b8 __local_depot0[40000];\n}\n";
        assert_eq!(reserve(&[&kernel, &calling("first", "second"), &leaf, large]), None);
        assert_eq!(reserve(&[&kernel, &calling("first", "second"), &calling("second", "first")]), Some(FOR_RECURSION));
        assert_eq!(reserve(&[&kernel, &calling("first", "%rd7"), large]), Some(FOR_POINTERS + 40000));
    }
}
