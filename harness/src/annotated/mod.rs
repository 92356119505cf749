//! Annotated programs: BPF objects that carry their own expectations, each program a case.

mod case;
mod jited;
mod load;
mod pattern;
mod spec;
mod tags;
mod xlated;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::case::Bench;
use self::spec::{Mode, Spec};
use crate::error::During;
use crate::{Capability, DroppedCapabilities, Error, Result, subtest};

const MAX_OBJECT_BYTES: u64 = 256 << 20;

/// An object to run as a test.
#[doc(hidden)]
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Annotated {
    /// Absolute. A `__btf_path` starts beside it.
    pub path: PathBuf,
    /// The capabilities that even its privileged cases lack, a bit for each.
    dropped: u64,
    /// Why its programs cannot be run, if they need more than the annotations say.
    pub cannot_run: Option<String>,
    /// Annotations that contradict each other are an error. In the kernel's own files the later one counts.
    pub strict: bool,
    #[serde(skip)]
    pub(crate) embedded: Option<&'static [u8]>,
}

impl Annotated {
    /// The object in a file.
    pub fn new(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    /// Takes these from its privileged cases too.
    pub fn drop_capabilities(&mut self, capabilities: &[Capability]) {
        self.dropped |= Capability::mask(capabilities);
    }

    /// The names and objects that `kernbed-build` has linked into this binary.
    pub(crate) fn linked() -> impl Iterator<Item = (&'static str, Self)> {
        /// A name, the path that it was built at, and the object.
        type Entry = [&'static [u8]; 3];
        // Without an entry there would be no section, and so no symbols for its ends.
        #[used]
        #[unsafe(link_section = "kernbed_annotated_v1")]
        static NONE: Entry = [&[]; 3];
        unsafe extern "Rust" {
            static __start_kernbed_annotated_v1: Entry;
            static __stop_kernbed_annotated_v1: Entry;
        }
        let (start, stop) = (&raw const __start_kernbed_annotated_v1, &raw const __stop_kernbed_annotated_v1);
        let count = (stop.addr() - start.addr()) / size_of::<Entry>();
        std::hint::black_box(&NONE);
        // SAFETY: the linker lays the entries end to end between the two symbols, and nothing changes them.
        let entries = unsafe { std::slice::from_raw_parts(std::hint::black_box(start), count) };
        entries.iter().filter(|[name, ..]| !name.is_empty()).map(|[name, path, object]| {
            let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
            (text(name), Self { embedded: Some(object), strict: true, ..Self::new(text(path).into()) })
        })
    }

    fn bytes(&self) -> Result<Cow<'static, [u8]>> {
        if let Some(bytes) = self.embedded {
            return Ok(bytes.into());
        }
        match self.path.metadata()? {
            meta if !meta.is_file() => Err(Error::msg("it is not a file")),
            meta if meta.len() > MAX_OBJECT_BYTES => {
                Err(Error::msg("it is larger than the limit of 256 MiB"))
            }
            _ => Ok(std::fs::read(&self.path)?.into()),
        }
    }

    /// Says what is wrong with the object or its annotations, if anything is. It asks nothing of the kernel.
    pub fn check(&self) -> Result<(), String> {
        self.bytes()
            .and_then(|bytes| read_specs(&bytes, self.strict))
            .map(drop)
            .map_err(|error| error.to_string())
    }

    /// In a test's process: runs each case as a subtest.
    pub(crate) fn run(&self) -> Result<()> {
        let reading = format_args!("reading {}", self.path.file_name().unwrap_or_default().display());
        let bytes = self.bytes().during(reading).map_err(Error::nowhere)?;
        let specs = read_specs(&bytes, self.strict).during(reading).map_err(Error::nowhere)?;
        let mut bench = Bench::new(
            &bytes,
            &specs,
            self.path.parent().unwrap_or(Path::new("/")),
            self.cannot_run.as_deref(),
        );
        if specs.iter().any(|spec| spec.has(Mode::Unprivileged)) {
            bench.allow_unprivileged();
        }
        let dropped = DroppedCapabilities::of_mask(self.dropped)?;
        for spec in specs.iter().filter(|spec| !spec.auxiliary) {
            for mode in Mode::BOTH.into_iter().filter(|mode| spec.has(*mode)) {
                subtest(spec.case_name(mode), || bench.run(spec, mode).map_err(Error::nowhere));
            }
        }
        drop(dropped);
        Ok(())
    }
}

fn read_specs(object: &[u8], strict: bool) -> Result<Vec<Spec>> {
    let mut specs = Vec::new();
    for (program, tags) in tags::read(object)? {
        let spec = Spec::parse(&program, &tags).and_then(|spec| match spec.contradiction {
            Some(what) if strict => Err(format!("it has {what}; keep one")),
            _ => Ok(spec),
        });
        specs.push(spec.map_err(|cause| Error::msg(format_args!("program {program}: {cause}")))?);
    }
    match specs.iter().any(|spec| !spec.auxiliary) {
        true => Ok(specs),
        false => Err(Error::msg("it has no program to test")),
    }
}
