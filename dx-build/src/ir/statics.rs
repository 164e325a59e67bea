//! Refuses a `static` that can change. The CPU has one copy, but on a GPU each kernel's module would have its own.

use crate::Result;

pub fn refuse_mutable_statics(ir: &str) -> Result<()> {
    let variables = ir.lines().filter(|line| line.starts_with('@')).filter_map(|line| line.split_once(" = "));
    let is_mutable = |definition: &str| {
        let kind = definition.split(' ').find(|word| ["global", "constant", "external", "appending"].contains(word));
        kind == Some("global")
    };
    let is_used = |name: &str| ir.matches(name).nth(1).is_some();
    let Some((symbol, _)) = { variables }.find(|(name, definition)| is_mutable(definition) && is_used(name)) else {
        return Ok(());
    };
    let name = format!("{:#}", rustc_demangle::demangle(symbol.trim_matches(['@', '"'])));
    Err(format!(
        "a kernel uses `static {}`, which can change. On a GPU, each kernel would have a copy that the host and other \
         kernels do not see: pass a buffer instead, such as a `GlobalVectorMut` with atomic operations",
        name.trim_start_matches("dx_kernels::source::")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_static_that_can_change_and_is_used_is_refused() {
        let name = "@_ZN10dx_kernels6source7kernels5COUNT17h0123456789abcdefE";
        let used =
            |definition| refuse_mutable_statics(&format!("{name} = {definition}\n  %1 = load i32, ptr {name}\n"));
        assert!(used("internal global [4 x i8] zeroinitializer").unwrap_err().contains("`static kernels::COUNT`"));
        assert_eq!(used("internal constant [8 x i8] c\"a global \""), Ok(()));
        assert_eq!(used("external global [4 x i8]"), Ok(()));
        assert_eq!(refuse_mutable_statics(&format!("{name} = global i32 0\n")), Ok(()));
    }
}
