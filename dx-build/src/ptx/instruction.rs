//! One line of PTX, read so that spaces and sub-qualifiers such as `::func` make no difference.

pub struct Instruction<'a> {
    /// Such as `@%p1`, or empty.
    pub guard: &'a str,
    /// `["ld", "param", "b32"]` for `ld.param::func.b32`.
    pub opcode: Vec<&'a str>,
    pub operands: Vec<&'a str>,
}

impl<'a> Instruction<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let split = |text: &'a str| {
            text.split_once(char::is_whitespace).map_or((text, ""), |(first, rest)| (first, rest.trim()))
        };
        let text = line.trim().strip_suffix(';')?;
        let (guard, text) = if text.starts_with('@') { split(text) } else { ("", text) };
        let (opcode, operands) = split(text);
        let opcode = opcode.split('.').filter_map(|part| part.split("::").next()).collect();
        Some(Self { guard, opcode, operands: operands.split_terminator(',').map(str::trim).collect() })
    }

    pub fn is(&self, start: &[&str]) -> bool {
        self.opcode.starts_with(start)
    }

    /// For a `call`, the name of the function, or the register that holds its address.
    pub fn callee(&self) -> Option<&'a str> {
        self.operands.iter().copied().find(|operand| self.is(&["call"]) && !operand.starts_with('('))
    }
}

/// The names, numbers, opcodes and registers in some PTX.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !(c.is_ascii_alphanumeric() || "_$.%".contains(c))).filter(|word| !word.is_empty())
}

pub fn without_comment(line: &str) -> &str {
    line.split_once("//").map_or(line, |(code, _)| code)
}
