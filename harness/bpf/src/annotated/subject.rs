//! An object's file, what is known of it, and how it is made ready for a load.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;

use kernbed_agent::{AnnotatedObject, During, Error, Result};

use super::chatter::Chatter;
use super::libbpf::{Libbpf, Object};
use super::old_maps::{self, OldMap};
use super::spec::Spec;
use super::{program_type, stand_ins, tags};

const MAX_OBJECT_BYTES: u64 = 256 << 20;

pub struct Subject<'a> {
    pub lib: &'static Libbpf,
    pub settings: &'a AnnotatedObject,
    /// As libbpf is to get them.
    pub bytes: Cow<'a, [u8]>,
    /// One for each program, in order.
    pub specs: Vec<Spec>,
    pub is_plain: bool,
    pub old_maps: Vec<OldMap>,
    /// For each of its programs that is for a function of another: that one, or why it has not loaded.
    pub hosts: BTreeMap<String, Result<OwnedFd, String>>,
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    match path.metadata()? {
        meta if !meta.is_file() => Err(Error::msg("it is not a file")),
        meta if meta.len() > MAX_OBJECT_BYTES => Err(Error::msg("it is larger than the limit of 256 MiB")),
        _ => Ok(std::fs::read(path)?),
    }
}

pub fn while_reading<T>(object: &AnnotatedObject, result: Result<T>) -> Result<T> {
    let name = object.path.file_name().unwrap_or_default();
    result.during(format_args!("reading {}", name.display())).map_err(Error::nowhere)
}

impl<'a> Subject<'a> {
    pub fn new(settings: &'a AnnotatedObject, bytes: &'a [u8]) -> Result<Self> {
        let mut maps = old_maps::defined_in(bytes);
        maps.iter_mut().for_each(OldMap::make);
        while_reading(settings, Self::with(settings, bytes, maps))
    }

    /// It can be opened, and not loaded.
    pub fn without_a_kernel(settings: &'a AnnotatedObject, bytes: &'a [u8]) -> Result<Self> {
        Self::with(settings, bytes, old_maps::defined_in(bytes))
    }

    fn with(settings: &'a AnnotatedObject, bytes: &'a [u8], old_maps: Vec<OldMap>) -> Result<Self> {
        let lib = Libbpf::get(settings.libbpf.as_deref())?;
        let bytes = old_maps::linked_into(bytes, &old_maps).map_or(Cow::Borrowed(bytes), Cow::Owned);
        let object = tags::open(lib, settings, &bytes)?;
        // Only an object for a loader other than libbpf is known to have had no annotations to lose.
        if object.types().is_none() && old_maps.is_empty() {
            return Err(Error::msg(
                "it has no BTF, which has its lines, its settings and any annotations; compile it with -g",
            ));
        }
        let programs = tags::read(&object)?;
        let is_plain = programs.iter().all(|(_, tags)| tags.is_empty());
        let mut specs = Vec::new();
        for (program, tags) in programs {
            let spec = Spec::parse(&program, &tags).and_then(|spec| match spec.contradiction {
                Some(what) if settings.strict => Err(format!("it has {what}; keep one")),
                _ => Ok(spec),
            });
            specs.push(spec.map_err(|cause| Error::msg(format_args!("program {program}: {cause}")))?);
        }
        if specs.iter().all(|spec| spec.auxiliary) {
            return Err(Error::msg("it has no program to test"));
        }
        program_type::check_given(&object, settings)?;
        Ok(Self { lib, settings, bytes, specs, is_plain, old_maps, hosts: BTreeMap::new() })
    }

    /// Opens `bytes`, which are its own or a patched copy, and does what its own tool would before a load. `btf` stands
    /// in for the kernel's.
    pub fn open(&self, bytes: &[u8], btf: Option<&Path>, chatter: &Chatter) -> Result<Object> {
        let mut object = Object::open(self.lib, bytes, &self.settings.name, btf)
            .map_err(|errno| Error::msg(format_args!("{errno}: {}", chatter.take())))?;
        object.apply_our_conventions(&program_type::to_give(&object, self.settings))?;
        stand_ins::size_maps(&object);
        stand_ins::assign(&object, &self.settings.constants)?;
        // A pin would outlive the case, and be reused by the next.
        object.maps().for_each(|map| map.do_not_pin());
        Ok(object)
    }
}
