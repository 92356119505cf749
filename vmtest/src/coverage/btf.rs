//! The texts and the functions in a program's BTF, as Documentation/bpf/btf.rst lays that out.

use std::collections::BTreeMap;

pub struct Btf {
    data: Vec<u8>,
    /// The name of each function that has a body, by its id.
    pub functions: BTreeMap<u32, String>,
}

pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl Btf {
    pub fn new(data: Vec<u8>) -> Self {
        let mut btf = Self { data, functions: BTreeMap::new() };
        btf.functions = btf.read_functions().unwrap_or_default();
        btf
    }

    /// That of the types or of the texts, whose offset and length the header has at `place`.
    fn section(&self, place: usize) -> Option<&[u8]> {
        let start = word(&self.data, 4)? as usize + word(&self.data, place)? as usize;
        self.data.get(start..)?.get(..word(&self.data, place + 4)? as usize)
    }

    pub fn text(&self, offset: u32) -> String {
        let rest = self.section(16).and_then(|texts| texts.get(offset as usize..)).unwrap_or_default();
        String::from_utf8_lossy(rest.split(|byte| *byte == 0).next().unwrap_or_default()).into()
    }

    fn read_functions(&self) -> Option<BTreeMap<u32, String>> {
        const FUNCTION: u32 = 12;
        const EXTERNAL: usize = 2;
        let (mut rest, mut functions) = (self.section(8)?, BTreeMap::new());
        for id in 1.. {
            let Some(info) = word(rest, 4) else { break };
            let (kind, count) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
            let more_words = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * count,
                4 | 5 | 15 | 19 => 3 * count,
                _ => return None,
            };
            if kind == FUNCTION && count != EXTERNAL {
                functions.insert(id, self.text(word(rest, 0)?));
            }
            rest = rest.get(4 * (3 + more_words)..)?;
        }
        Some(functions)
    }
}
