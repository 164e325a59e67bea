//! Makes sure that `cfg` and `env!` give the kernels the same answers on the host and on the GPU.
//!
//! The builder cannot see what else the build script prints for cargo, nor whether tests are built. So it records each
//! `cfg` and variable that the kernels use, with its value in the GPU build, and `#[kernel]` checks them on the host.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// These `cfg`s describe the machine or the tool, so they may differ between the two builds.
const OF_MACHINE: &[&str] = &["unix", "windows", "panic", "doc", "docsrs", "doctest", "clippy", "miri", "rustfmt"];
const ITEM_STARTS: &str = "async const enum extern fn impl macro_rules mod static struct trait type union unsafe";

/// The `cfg`s that the kernels' source tests, and whether it declares a `static`.
#[derive(Default)]
pub struct Conditions {
    /// Such as `fast` or `mode="fast"`.
    pub cfgs: BTreeSet<String>,
    pub has_statics: bool,
}

impl Conditions {
    pub fn in_files(files: &[PathBuf]) -> Self {
        let mut conditions = Self::default();
        // Files from `include_bytes!` and the like need not be Rust.
        let sources = files.iter().filter(|file| file.extension().is_some_and(|end| end == "rs"));
        sources
            .filter_map(|file| std::fs::read_to_string(file).ok()?.parse().ok())
            .for_each(|tokens| conditions.scan(tokens, false));
        conditions
    }

    /// `adds_item` says that the tokens are inside an attribute of an item.
    fn scan(&mut self, tokens: TokenStream, adds_item: bool) {
        let tokens = Vec::from_iter(tokens);
        let word = |at: usize| match tokens.get(at) {
            Some(TokenTree::Group(_)) | None => String::new(),
            Some(token) => token.to_string(),
        };
        for (at, token) in tokens.iter().enumerate() {
            let before = |count| word(at.wrapping_sub(count));
            match token {
                TokenTree::Group(group) => {
                    if before(1) == "!" && ["cfg", "cfg_select"].contains(&before(2).as_str()) {
                        self.add(group.stream(), false);
                    } else if before(1) == "cfg" || before(1) == "cfg_attr" {
                        self.add(group.stream(), adds_item || before(1) == "cfg_attr");
                    }
                    // Each further attribute is two tokens. A keyword before a brace starts a block, and not an item.
                    let next = (at + 1..).step_by(2).find(|&next| word(next) != "#").unwrap_or_default();
                    let starts_item =
                        ITEM_STARTS.split(' ').any(|start| start == word(next)) && !word(next + 1).is_empty();
                    let is_of_item = before(1) == "!" || ["pub", "use"].contains(&word(next).as_str()) || starts_item;
                    self.scan(group.stream(), group.delimiter() == Delimiter::Bracket && is_of_item);
                }
                TokenTree::Ident(name) => self.has_statics |= name == "static" && before(1) != "'",
                _ => {}
            }
        }
    }

    /// Records the `cfg`s of a predicate. `test` is ignored if it `only_adds` items, as those cannot change a kernel.
    /// Other words may be mistaken for `cfg`s, which is harmless: they are false in both builds.
    fn add(&mut self, predicate: TokenStream, only_adds: bool) {
        let tokens = Vec::from_iter(predicate);
        for at in 0..tokens.len() {
            match &tokens[at..] {
                [TokenTree::Ident(name), TokenTree::Group(inner), ..]
                    if ["all", "any", "not"].iter().any(|one| name == one) =>
                {
                    self.add(inner.stream(), only_adds && name != "not")
                }
                [TokenTree::Ident(name), rest @ ..] => {
                    let name = name.to_string();
                    let is_variable = at > 0 && tokens[at - 1].to_string() == "$";
                    if name.starts_with("target_")
                        || OF_MACHINE.contains(&name.as_str())
                        || is_variable
                        || only_adds && name == "test"
                    {
                        continue;
                    }
                    match rest {
                        [TokenTree::Punct(sign), TokenTree::Literal(value), ..]
                            if sign.as_char() == '=' && value.to_string().starts_with('"') =>
                        {
                            self.cfgs.insert(format!("{name}={value}"))
                        }
                        [] | [TokenTree::Punct(_), ..] if !["_", "true", "false"].contains(&name.as_str()) => {
                            self.cfgs.insert(name)
                        }
                        _ => false,
                    };
                }
                _ => {}
            }
        }
    }

    /// Rust items that fail to compile on the host if a `cfg` or a variable differs from the GPU build. That build had
    /// the `cfg`s in `set`, and the values in `variables`.
    pub fn agreement(&self, set: &[String], variables: &[(String, Option<String>)]) -> String {
        let mut items = String::new();
        for cfg in &self.cfgs {
            let (differs, message) = match set.iter().any(|one| one.replace(" = ", "=") == *cfg) {
                true => {
                    (format!("not({cfg})"), format!("the kernels use `cfg({cfg})`, which holds in the GPU build alone"))
                }
                false if cfg == "test" => (
                    cfg.clone(),
                    "the kernels differ under `cfg(test)`, but the GPU build is the same for tests: use a feature"
                        .into(),
                ),
                false => (
                    cfg.clone(),
                    format!(
                        "the kernels use `cfg({cfg})`, which holds on the host alone: in build.rs, set it with \
                         `dx_build::Builder::cfg` in place of `cargo::rustc-cfg`"
                    ),
                ),
            };
            items += &format!("#[cfg({differs})] ::core::compile_error!({message:?});\n");
        }
        for (name, value) in variables {
            let (pattern, found) = match value {
                Some(value) => {
                    (format!("Some(text) if matches!(text.as_bytes(), {:?})", value.as_bytes()), format!("{value:?}"))
                }
                None => ("None".into(), "not set".into()),
            };
            let message = format!(
                "the kernels read `{name}`, which is {found} in the GPU build and differs on the host: in build.rs, set it \
                 with `dx_build::Builder::env` in place of `cargo::rustc-env`"
            );
            items +=
                &format!("const _: () = assert!(matches!(option_env!({name:?}), {pattern}), \"{{}}\", {message:?});\n");
        }
        items
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scanned(source: &str) -> Conditions {
        let mut conditions = Conditions::default();
        conditions.scan(source.parse().unwrap(), false);
        conditions
    }

    #[test]
    fn cfgs_are_found_in_every_form() {
        let source = r#"#[cfg(all(a, not(b = "1"), target_os = "cuda", unix))] fn f() { if cfg!(c) {} cfg_select! { d => {} _ => {} } }
            #[cfg_attr(e, repr(C))] struct S; /* cfg(no) */ const T: &str = "cfg(no)"; macro_rules! m { ($x:meta) => { #[cfg($x)] } }"#;
        assert_eq!(Vec::from_iter(scanned(source).cfgs), ["a", "b=\"1\"", "c", "d", "e"]);
    }

    #[test]
    fn tests_may_add_items_but_change_none() {
        for adds in [
            "#[cfg(test)] mod tests {}",
            "#[cfg(test)] unsafe impl Send for S {}",
            "#[cfg(test)] #[inline] pub(crate) fn f() {}",
            "#![cfg(test)]",
            "#[cfg_attr(test, derive(Debug))] struct S;",
        ] {
            assert!(scanned(adds).cfgs.is_empty(), "{adds}");
        }
        for changes in [
            "#[cfg(not(test))] const N: u8 = 1;",
            "if cfg!(test) {}",
            "#[cfg(test)] let n = 2;",
            "#[cfg(test)] #[allow(unused)] let n = 2;",
            "#[cfg(test)] unsafe { f() }",
        ] {
            assert!(scanned(changes).cfgs.contains("test"), "{changes}");
        }
    }

    #[test]
    fn a_lifetime_is_no_static() {
        assert!(!scanned("const T: &'static str = \"static\";").has_statics);
        assert!(scanned("fn f() { static N: u8 = 1; }").has_statics);
    }
}
