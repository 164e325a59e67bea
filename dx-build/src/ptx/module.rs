//! rustc's PTX, as a header and a list of functions and variables.

use super::instruction::{without_comment, words};
use crate::Result;
use std::collections::{BTreeMap, BTreeSet};

/// Device code leaves comments that start with this for the builder.
const MARK: &str = "// dx: ";

pub struct Module {
    pub(super) header: String,
    /// Functions, variables and declarations, in order.
    pub(super) items: Vec<String>,
    by_name: BTreeMap<String, Vec<usize>>,
}

pub fn name_of(item: &str) -> &str {
    let is_name =
        |word: &&str| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()) && !word.starts_with("func_retval");
    words(item).find(is_name).unwrap_or_default()
}

/// The signature and what follows the opening brace, if the item defines a function.
pub fn function(item: &str) -> Option<(&str, &str)> {
    item.split_once("\n{")
}

impl Module {
    pub fn parse(ptx: &str) -> Self {
        let mut module = Self { header: String::new(), items: Vec::new(), by_name: BTreeMap::new() };
        let (mut item, mut depth) = (String::new(), 0);
        for line in ptx.lines() {
            let code = if line.contains(MARK) { line } else { without_comment(line).trim_end() };
            if [".version", ".target", ".address_size"].iter().any(|directive| code.starts_with(directive)) {
                module.header += &format!("{code}\n");
            } else if !code.trim_start().is_empty() {
                item += &format!("{code}\n");
                depth = depth + code.matches('{').count() - code.matches('}').count();
                if depth == 0 && code.ends_with([';', '}']) {
                    module.by_name.entry(name_of(&item).into()).or_default().push(module.items.len());
                    module.items.push(std::mem::take(&mut item));
                }
            }
        }
        module
    }

    /// The item `name` and all items that it refers to, directly or not, in the module's order.
    pub(super) fn reached_from(&self, name: &str) -> Vec<&str> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![name]);
        while let Some(name) = pending.pop() {
            for &index in self.by_name.get(name).into_iter().flatten() {
                if reached.insert(index) {
                    pending.extend(words(&self.items[index]));
                }
            }
        }
        reached.into_iter().map(|index| self.items[index].as_str()).collect()
    }

    /// The value of a variable, if there is one of that name.
    pub(super) fn bytes_of(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(&index) = self.by_name.get(name).and_then(|indices| indices.last()) else { return Ok(None) };
        let read = |item: &str| {
            let (declaration, value) = item.split_once('=').filter(|(declaration, _)| declaration.contains(".b8 "))?;
            let mut bytes = words(value).map(|byte| byte.parse().ok()).collect::<Option<Vec<u8>>>()?;
            // LLVM omits trailing zeros.
            bytes.resize(words(declaration).last()?.parse().ok()?, 0);
            Some(Some(bytes))
        };
        read(&self.items[index]).ok_or(format!("the variable `{name}` is no list of bytes"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_read_whole_or_not_at_all() {
        let module = Module::parse(
            ".global .align 4 .b8 short[4] = {7, 1};\n.global .u32 words[2] = {7, 1};\n.global .b8 hex[1] = {0x7};",
        );
        assert_eq!(module.bytes_of("short"), Ok(Some(vec![7, 1, 0, 0])));
        assert_eq!(module.bytes_of("other"), Ok(None));
        assert!(module.bytes_of("words").is_err() && module.bytes_of("hex").is_err());
    }
}
