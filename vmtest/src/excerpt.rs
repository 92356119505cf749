//! Text of bounded size: the head and the tail of however much was written.

use std::collections::VecDeque;

/// Keeps the first and last `limit / 2` bytes.
#[derive(Debug)]
pub struct Excerpt {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: u64,
}

impl Excerpt {
    /// An excerpt of at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { half: limit / 2, head: Vec::new(), tail: VecDeque::new(), cut: 0 }
    }

    /// Adds to the end.
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.cut += excess as u64;
    }

    /// The text, saying what was cut. Bytes that are not UTF-8 become `\xNN`. The excerpt is then empty.
    pub fn take(&mut self) -> String {
        let Self { head: mut bytes, cut, tail, .. } = std::mem::replace(self, Self::new(2 * self.half));
        if cut > 0 {
            bytes.extend(format!("\n[... {cut} bytes cut ...]\n").as_bytes());
        }
        bytes.extend(tail);
        text_of(&bytes)
    }
}

/// `bytes` as text, in which those that are not UTF-8 have become `\xNN`.
pub fn text_of(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_both_ends_and_counts_the_middle() {
        let mut excerpt = Excerpt::new(8);
        [&b"ab"[..], b"cdefgh", b"ijklm\xff"].iter().for_each(|bytes| excerpt.push(bytes));
        assert_eq!(excerpt.take(), "abcd\n[... 6 bytes cut ...]\nklm\\xff");
        excerpt.push("abcé".as_bytes());
        assert_eq!(excerpt.take(), "abcé");
    }
}
