//! Text on its way in from people's editors, and on its way out into other programs' formats.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

/// The limit of a file that a person writes.
const MAX_MIB: u64 = 16;
/// That of the files that `--bless` writes too.
pub const MAX_BLESSED_MIB: u64 = 256;

/// Reads a file as any editor may have saved it, and gives it Unix line ends.
pub fn read(path: &Path) -> Result<String, String> {
    read_up_to(path, MAX_MIB)
}

pub fn read_up_to(path: &Path, limit_mib: u64) -> Result<String, String> {
    let (mut bytes, limit) = (Vec::new(), limit_mib << 20);
    match std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        Err(error) => Err(error.to_string()),
        Ok(len) if len as u64 > limit => Err(format!("it is larger than the limit of {limit_mib} MiB")),
        Ok(_) => decode(&bytes),
    }
}

pub(crate) fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let is_wrong = |letter: char| letter == '\0' || is_malformed && letter == char::REPLACEMENT_CHARACTER;
    if let Some(line) = text.lines().position(|line| line.contains(is_wrong)) {
        return Err(format!("line {} is not valid UTF-8; save the file as UTF-8", line + 1));
    }
    // Files that were joined have a mark in the middle, and old DOS editors end one with Ctrl-Z.
    Ok(text.replace('\u{feff}', "").trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn escape(text: &str, keep: &[char]) -> String {
    let mut out = String::with_capacity(text.len());
    for letter in text.chars() {
        // Some readers end a line at the first two and drop the third, and XML forbids the last two.
        let special = letter.is_control()
            || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
        match letter {
            _ if !special || keep.contains(&letter) => out.push(letter),
            '\n' => out.push_str("\\n"),
            '\0'..='\x7f' => out.push_str(&format!("\\x{:02x}", letter as u32)),
            _ => out.extend(letter.escape_unicode()),
        }
    }
    out
}

/// `text` with its control characters spelt out, but for line ends and tabs.
pub fn printable(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

/// `text` with all its control characters spelt out.
pub fn one_line(text: &str) -> String {
    escape(text, &[])
}

/// Hands out names that differ, for formats that need them to.
#[derive(Default)]
pub struct UniqueNames {
    taken: HashSet<String>,
    /// The last suffix given for a name, so that ten thousand repeats do not take quadratic time.
    counts: std::collections::HashMap<String, u32>,
}

impl UniqueNames {
    pub fn claim(&mut self, name: &str) -> String {
        let count = self.counts.entry(name.to_owned()).or_insert(0);
        loop {
            *count += 1;
            let candidate = if *count == 1 { name.to_owned() } else { format!("{name}.{count}") };
            if self.taken.insert(candidate.clone()) {
                return candidate;
            }
        }
    }
}

/// The one among `names` that `typed` may be a slip for, or a part of.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.replace('*', "").to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let is_a_part = typed.len() > 2 && name.contains(&typed);
        strsim::normalized_damerau_levenshtein(&typed, &name) + if is_a_part { 0.7 } else { 0.0 }
    };
    let rated =
        names.into_iter().map(|name| (likeness(name), name)).filter(|(likeness, _)| *likeness >= 0.65);
    rated.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}

pub fn did_you_mean(name: &str) -> String {
    format!("did you mean {}?", one_line(name))
}
