//! Reads the files of an RPM package.
//!
//! It is a lead of 96 bytes, a signature header that is padded to 8 bytes, a header, and a compressed payload.
//! Up to format 4 that is a cpio archive. In format 6 each entry has only a number, and the header has the rest.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::compression;
use crate::tree::Tree;

const MAX_HEADER: u64 = 256 << 20;
const NUMBERED_ENTRY: &[u8; 6] = b"07070X";

// The tags of a header that have one value for each file, and the folders' names.
const SIZES: u64 = 1028;
const MODES: u64 = 1030;
const INODES: u64 = 1096;
const FLAGS: u64 = 1037;
const FOLDER_NUMBERS: u64 = 1116;
const BASE_NAMES: u64 = 1117;
const FOLDER_NAMES: u64 = 1118;
const LONG_SIZES: u64 = 5008;
/// The flag of a file that the header lists and the payload lacks.
const GHOST: u64 = 1 << 6;

fn damaged() -> io::Error {
    io::Error::other("its RPM header is damaged")
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn skip(input: &mut dyn Read, len: u64) -> io::Result<()> {
    io::copy(&mut input.take(len), &mut io::sink()).map(drop)
}

pub fn read(mut file: impl Read, tree: &mut Tree) -> io::Result<()> {
    file.read_exact(&mut [0; 96])?;
    Header::read(&mut file, 8)?;
    let header = Header::read(&mut file, 1)?;
    let mut payload = compression::decode(file)?;
    let mut magic = [0; 6];
    payload.read_exact(&mut magic)?;
    let mut whole = magic.chain(payload);
    if magic == *NUMBERED_ENTRY { read_numbered(&mut whole, &header, tree) } else { read_cpio(whole, tree) }
}

fn read_cpio(mut payload: impl Read, tree: &mut Tree) -> io::Result<()> {
    loop {
        let mut reader = cpio::NewcReader::new(payload)?;
        let entry = reader.entry().clone();
        if entry.is_trailer() {
            return Ok(());
        }
        if entry.mode() & libc::S_IFMT == libc::S_IFREG {
            tree.add_plain_file(Path::new(entry.name()), entry.file_size().into(), &mut reader)?;
        }
        payload = reader.finish()?;
    }
}

fn read_numbered(payload: &mut dyn Read, header: &Header, tree: &mut Tree) -> io::Result<()> {
    let sizes = header.numbers(LONG_SIZES, 8).or_else(|_| header.numbers(SIZES, 4))?;
    let (modes, inodes, flags) =
        (header.numbers(MODES, 2)?, header.numbers(INODES, 4)?, header.numbers(FLAGS, 4)?);
    let (names, folders) = (header.paths(BASE_NAMES)?, header.paths(FOLDER_NAMES)?);
    let folder_numbers = header.numbers(FOLDER_NUMBERS, 4)?;
    if [&sizes, &modes, &inodes, &flags, &folder_numbers].iter().any(|values| values.len() != names.len()) {
        return Err(damaged());
    }
    let kind = |number: usize| modes[number] as u32 & libc::S_IFMT;
    // Of the hard links to one file, only the last has its content.
    let packed =
        (0..names.len()).filter(|number| kind(*number) == libc::S_IFREG && flags[*number] & GHOST == 0);
    let last_links: HashMap<_, _> = packed.map(|number| (inodes[number], number)).collect();
    loop {
        // The magic, eight hexadecimal digits, and padding.
        let mut entry = [0; 16];
        payload.read_exact(&mut entry)?;
        let Some(digits) = entry[..14].strip_prefix(NUMBERED_ENTRY) else {
            // The trailer is that of cpio.
            return read_cpio(entry.chain(payload), tree);
        };
        let number = usize::from_str_radix(&String::from_utf8_lossy(digits), 16).ok();
        let number = number.filter(|number| *number < names.len()).ok_or_else(damaged)?;
        let len = sizes[number];
        let mut content = payload.take(len);
        if kind(number) == libc::S_IFREG && last_links.get(&inodes[number]) == Some(&number) {
            let folder = folders.get(folder_numbers[number] as usize).ok_or_else(damaged)?;
            tree.add_plain_file(&folder.join(names[number]), len, &mut content)?;
        } else if kind(number) != libc::S_IFLNK {
            continue;
        }
        skip(&mut content, len)?;
        skip(payload, len.wrapping_neg() % 4)?;
    }
}

struct Header {
    /// For each tag 16 bytes: itself, its type, the offset of its values and their count.
    index: Vec<u8>,
    values: Vec<u8>,
}

impl Header {
    fn read(file: &mut impl Read, alignment: u64) -> io::Result<Self> {
        let mut intro = [0; 16];
        file.read_exact(&mut intro)?;
        let (index_len, values_len) = (big_endian(&intro[8..12]) * 16, big_endian(&intro[12..]));
        if intro[..3] != [0x8e, 0xad, 0xe8] || index_len + values_len > MAX_HEADER {
            return Err(damaged());
        }
        let mut header = Self { index: Vec::new(), values: Vec::new() };
        file.by_ref().take(index_len).read_to_end(&mut header.index)?;
        file.take(values_len.next_multiple_of(alignment)).read_to_end(&mut header.values)?;
        Ok(header)
    }

    /// The bytes from a tag's first value on, and the count of its values.
    fn find(&self, tag: u64) -> io::Result<(&[u8], usize)> {
        let entry =
            self.index.chunks_exact(16).find(|entry| big_endian(&entry[..4]) == tag).ok_or_else(damaged)?;
        let values = self.values.get(big_endian(&entry[8..12]) as usize..).ok_or_else(damaged)?;
        Ok((values, big_endian(&entry[12..]) as usize))
    }

    fn numbers(&self, tag: u64, width: usize) -> io::Result<Vec<u64>> {
        let (values, count) = self.find(tag)?;
        Ok(values.chunks_exact(width).take(count).map(big_endian).collect())
    }

    fn paths(&self, tag: u64) -> io::Result<Vec<&Path>> {
        let (values, count) = self.find(tag)?;
        Ok(values
            .split(|byte| *byte == 0)
            .take(count)
            .map(|text| Path::new(OsStr::from_bytes(text)))
            .collect())
    }
}
