//! A string buffer that works in a `const fn`.

/// Up to `BYTES` of text. What does not fit is cut off.
#[derive(Clone, Copy)]
pub struct Text<const BYTES: usize> {
    bytes: [u8; BYTES],
    len: usize,
}

#[allow(missing_docs)]
impl<const BYTES: usize> Text<BYTES> {
    pub const EMPTY: Self = Self { bytes: [0; BYTES], len: 0 };

    pub(crate) const fn push_bytes(&mut self, bytes: &[u8]) {
        let free = self.bytes.split_at_mut(self.len).1;
        let count = crate::min(bytes.len(), free.len());
        free.split_at_mut(count).0.copy_from_slice(bytes.split_at(count).0);
        self.len += count;
    }

    pub const fn push(&mut self, text: &str) {
        self.push_bytes(text.as_bytes());
    }

    pub const fn push_number(&mut self, number: usize) {
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push_bytes(&[b'0' + (number % 10) as u8]);
    }

    pub const fn as_str(&self) -> &str {
        match core::str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(text) => text,
            Err(_) => "the message was cut inside a character",
        }
    }
}
