//! Works out where in its file a function of this process lies.

use std::path::{Path, PathBuf};

use libbpf_rs::{Link, ProgramMut};

use kernbed_agent::{During, Error, Result};

/// A place for a uprobe: a file, and an offset in it.
#[derive(Clone, Debug)]
pub struct UprobeTarget {
    path: PathBuf,
    offset: usize,
}

impl UprobeTarget {
    /// The place of `function as *const ()`, in the test binary or a shared library that it has loaded.
    /// Mark a function of your own `#[inline(never)]`.
    #[track_caller]
    pub fn of(function: *const ()) -> Result<Self> {
        let maps = std::fs::read("/proc/self/maps").during("reading /proc/self/maps")?;
        let found = String::from_utf8_lossy(&maps)
            .lines()
            .find_map(|mapping| Self::in_mapping(mapping, function.addr()));
        match found {
            Some(target) => Ok(target),
            None => Err(Error::msg(format_args!("{function:p} is not in the code of any file"))),
        }
    }

    /// `mapping` is `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
    fn in_mapping(mapping: &str, address: usize) -> Option<Self> {
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let fields: Vec<_> = mapping.splitn(6, ' ').collect();
        let &[range, permissions, offset, _, _, path] = &fields[..] else { return None };
        let (start, end) = range.split_once('-')?;
        let (start, path) = (hex(start)?, path.trim_start());
        let holds =
            (start..hex(end)?).contains(&address) && permissions.contains('x') && path.starts_with('/');
        Some(Self { path: path.into(), offset: address.wrapping_sub(start).wrapping_add(hex(offset)?) })
            .filter(|_| holds)
    }

    /// The file that holds the function.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where in the file the function starts.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Runs `program` whenever this process enters the function.
    #[track_caller]
    pub fn attach(&self, program: &ProgramMut) -> Result<Link> {
        program.attach_uprobe(false, 0, &self.path, self.offset).during("attaching a uprobe")
    }

    /// Runs `program` whenever this process returns from the function.
    #[track_caller]
    pub fn attach_return(&self, program: &ProgramMut) -> Result<Link> {
        program.attach_uprobe(true, 0, &self.path, self.offset).during("attaching a uretprobe")
    }
}
