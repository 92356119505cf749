//! An agent's executable, known by its ELF notes. It is never run on the host to find anything out.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::cache::Entry;
use kernbed_kernels::{CrossLibraries, Recipe, fingerprint};
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::VERSION;
use kernbed_protocol::note::{self, AgentInfo, TestInfo};
use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind, ReadCache};

pub struct AgentFile {
    pub path: PathBuf,
    pub info: AgentInfo,
    pub tests: Vec<Arc<TestInfo>>,
    pub arch: Option<&'static Arch>,
    /// What it runs on in a root that may lack its libraries, if it is the command, built for another architecture.
    pub libraries: Option<CrossLibraries>,
    /// What keeps it in the cache, if it lies there.
    pub entry: Option<Entry>,
    /// The address at which its image starts, by its own headers.
    pub image_start: u64,
    /// Of the file as it was read.
    identity: String,
}

impl AgentFile {
    /// `None` if the file is no agent.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let identity = identity(path);
        let data = ReadCache::new(File::open(path).cannot(format_args!("read {}", path.display()))?);
        let segments = match FileKind::parse(&data) {
            Ok(FileKind::Elf64) => read_segments::<FileHeader64<Endianness>>(&data),
            Ok(FileKind::Elf32) => read_segments::<FileHeader32<Endianness>>(&data),
            _ => return Ok(None),
        };
        let Segments { notes, image_start } = segments.map_err(|cause| {
            Error::usage(format_args!("{} is damaged", path.display())).detail(cause).help("build it again")
        })?;
        let of_type = |kind| notes.iter().filter(move |note| note.0 == kind).map(|note| &note.1[..]);
        let Some(info) = of_type(note::AGENT).next().map(AgentInfo::parse) else { return Ok(None) };
        if !(1..=VERSION).contains(&info.protocol) {
            let help = match &info.release[..] {
                "" => "install a newer kernbed".into(),
                release => {
                    format!("install kernbed {} or newer, which it was built with", release.escape_debug())
                }
            };
            return Err(Error::usage(format_args!("{} is too new for this kernbed", path.display()))
                .detail(format_args!(
                    "it speaks protocol {}, and this kernbed up to {VERSION}",
                    info.protocol
                ))
                .help(help));
        }
        let tests = of_type(note::TEST_FUNCTION)
            .chain(of_type(note::TEST_OBJECT))
            .map(TestInfo::parse)
            .map(Arc::new)
            .collect();
        let arch = Arch::of_program(path);
        Ok(Some(Self {
            path: path.into(),
            info,
            tests,
            arch,
            libraries: None,
            entry: None,
            image_start,
            identity,
        }))
    }

    /// The executable of this process, which must be an agent.
    pub fn of_this_process() -> Result<Self> {
        Self::of(&std::env::current_exe().cannot("find this program's own file")?)
    }

    /// A file that must be an agent.
    pub fn of(path: &Path) -> Result<Self> {
        Self::open(path)?.ok_or_else(|| {
            Error::infrastructure(format_args!("{} has lost its notes", path.display()))
                .help("do not remove the section .note.kernbed from it")
        })
    }

    /// Adds what any of its tests requires.
    pub fn add_requirements(&self, recipe: &mut Recipe) {
        for test in &self.tests {
            recipe.options.extend(test.options.iter().cloned());
            recipe.modules.extend(test.modules.iter().cloned());
        }
    }

    /// Refuses a kernel of `arch`, if that cannot run it.
    pub fn check_arch(&self, arch: &Arch) -> Result<()> {
        let Some(its) = self.arch.filter(|its| *its != arch) else { return Ok(()) };
        let error = Error::usage(format_args!("the test binary is for {its}, and the kernel is for {arch}"));
        if !arch.is_foreign() {
            return Err(error.help(format_args!("name a kernel for {its}, or leave out Cargo's --target")));
        }
        Err(error.help(format_args!(
            "`kernbed gate` builds for each kernel; so does `cargo test --target {}`, with `kernbed run --arch {arch} --` as Cargo's runner",
            arch.tools.rust_target
        )))
    }

    /// A guest runs whatever the path leads to by then, which must be what was planned for.
    pub fn check_unchanged(&self) -> Result<()> {
        if identity(&self.path) == self.identity {
            return Ok(());
        }
        Err(Error::infrastructure("the test binary was rebuilt during the run, so run it again"))
    }
}

/// Not the file's change time, which a new link to it moves, as Cargo makes them.
fn identity(path: &Path) -> String {
    path.metadata().as_ref().map(fingerprint::content_stamp).unwrap_or_default()
}

struct Segments {
    /// The type and the text of each of our notes.
    notes: Vec<(u32, String)>,
    image_start: u64,
}

/// By the program headers, which no `strip` removes.
fn read_segments<Elf: FileHeader<Endian = Endianness>>(data: &ReadCache<File>) -> object::Result<Segments> {
    let header = Elf::parse(data)?;
    let endian = header.endian()?;
    let segments = header.program_headers(endian, data)?;
    let mut notes = Vec::new();
    for segment in segments {
        let Some(mut in_segment) = segment.notes(endian, data)? else { continue };
        while let Some(found) = in_segment.next()? {
            if found.name_bytes() == note::OWNER {
                notes.push((found.n_type(endian).0, String::from_utf8_lossy(found.desc()).into_owned()));
            }
        }
    }
    let first = segments.iter().find(|segment| segment.p_type(endian) == object::elf::PT_LOAD);
    Ok(Segments { notes, image_start: first.map_or(0, |segment| segment.p_vaddr(endian).into()) })
}
