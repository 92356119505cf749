//! Loads programs of a real object, without the maps and the symbols that this kernel lacks.
//!
//! One such thing fails the load of a whole object. Left out, it fails only the programs that use it.

use kernbed_agent::{Assignment, Result};
use libbpf_rs::{MapType, ProgramType};
use nix::errno::Errno;

use super::line_table::with_a_record_for_each_block;
use crate::annotated::chatter::Chatter;
use crate::annotated::load::{Load, load_together};
use crate::annotated::subject::Subject;
use crate::annotated::{elf, stand_ins};

/// What stands around the name of a missing symbol in libbpf's messages.
const MISSING_SYMBOL: [(&str, &str); 3] = [
    ("extern (func ksym) '", "': "),
    ("extern (var ksym) '", "': not found"),
    ("extern '", "' (strong): not resolved"),
];
/// How the names of the kernel's functions start that lie in a module, and that module.
const MODULES: [(&str, &str); 15] = [
    ("bbr_", "tcp_bbr"),
    ("bpf_ct_set_nat_info", "nf_nat"),
    ("bpf_ct_", "nf_conntrack"),
    ("bpf_kfunc_call_test", "bpf_testmod"),
    ("bpf_skb_ct_", "nf_conntrack"),
    ("bpf_skb_get_fou_encap", "fou"),
    ("bpf_skb_get_xfrm_info", "xfrm_interface"),
    ("bpf_skb_set_fou_encap", "fou"),
    ("bpf_skb_set_xfrm_info", "xfrm_interface"),
    ("bpf_testmod_", "bpf_testmod"),
    ("bpf_xdp_ct_", "nf_conntrack"),
    ("bpf_xdp_flow_lookup", "nf_flow_table"),
    ("cubictcp_", "tcp_cubic"),
    ("dctcp_", "tcp_dctcp"),
    ("hid_bpf_", "hid"),
];

pub struct Loader<'a> {
    subject: &'a Subject<'a>,
    /// With the symbols that the kernel lacks made weak.
    bytes: Vec<u8>,
    pub lacks: Vec<Lack>,
}

pub struct Lack {
    pub name: String,
    /// As in `the map events, which this kernel cannot make`.
    pub what: String,
    /// The programs that such a map has are not said to use it.
    pub is_struct_ops: bool,
}

/// The name that libbpf has quoted between these two texts.
pub fn quoted<'a>(chatter: &'a str, before: &str, after: &str) -> Option<&'a str> {
    chatter.lines().find_map(|line| Some(line.split_once(before)?.1.split_once(after)?.0))
}

impl Lack {
    fn of_map(name: &str, cause: impl std::fmt::Display, is_struct_ops: bool) -> Self {
        Self {
            name: name.into(),
            what: format!("the map {name}, which this kernel cannot make ({cause})"),
            is_struct_ops,
        }
    }

    fn of_symbol(name: &str, chatter: &str) -> Self {
        let what = match MODULES.iter().find(|(start, _)| name.starts_with(start)) {
            _ if chatter.contains("incompatible with") => {
                format!("{name}, which has another type in this kernel")
            }
            Some((_, module)) => {
                format!(
                    "{name}, which this kernel does not have; it belongs to the module {module}, so try --module {module}"
                )
            }
            None => format!("{name}, which this kernel does not have"),
        };
        Self { name: name.into(), what, is_struct_ops: false }
    }
}

impl<'a> Loader<'a> {
    pub fn new(subject: &'a Subject<'a>) -> Self {
        let lacks = subject
            .old_maps
            .iter()
            .filter_map(|map| Some(Lack::of_map(&map.name, map.made.as_ref()?.as_ref().err()?, false)));
        let bytes = with_a_record_for_each_block(&subject.bytes).unwrap_or_else(|| subject.bytes.to_vec());
        Self { subject, bytes, lacks: lacks.collect() }
    }

    /// Loads them as a tool would, with its tables of programs and of maps filled.
    pub fn together(
        &mut self,
        programs: &[&str],
        assignments: &[Assignment],
        log_level: u32,
    ) -> Result<Vec<Load>> {
        loop {
            let loads = self.try_once(&self.bytes, programs, assignments, log_level)?;
            if !loads.first().is_some_and(|load| self.learn_from(load)) {
                return Ok(loads);
            }
        }
    }

    pub fn alone(&mut self, program: &str, assignments: &[Assignment], log_level: u32) -> Result<Load> {
        loop {
            let emptied = elf::with_empty_tables(&self.bytes);
            let load = self
                .try_once(emptied.as_ref().unwrap_or(&self.bytes), &[program], assignments, log_level)?
                .remove(0);
            if !self.learn_from(&load) {
                return Ok(load);
            }
        }
    }

    fn try_once(
        &self,
        bytes: &[u8],
        programs: &[&str],
        assignments: &[Assignment],
        log_level: u32,
    ) -> Result<Vec<Load>> {
        let chatter = Chatter::collect();
        let object = self.subject.open(bytes, None, &chatter)?;
        stand_ins::assign(&object, assignments)?;
        let mut has_operations = false;
        for program in object.programs() {
            let is_wanted = programs.contains(&&program.name()[..]);
            program.set_autoload(is_wanted);
            has_operations |= is_wanted && program.kind() == ProgramType::StructOps;
        }
        for map in object.maps() {
            // Such a map brings all its programs with it.
            let is_of_others = map.kind() == MapType::StructOps && !has_operations;
            map.set_autocreate(
                map.autocreate() && !is_of_others && self.lacks.iter().all(|lack| lack.name != map.name()),
            );
        }
        let mut loads = load_together(self.subject, object, programs, log_level, &chatter)?;
        // libbpf passes over the programs of a struct_ops map that has been left out.
        for load in loads.iter_mut().filter(|load| load.refusal.is_none() && load.fd().is_none()) {
            load.refusal = Some(Errno::EINVAL);
        }
        Ok(loads)
    }

    /// Returns whether `load` has failed for a lack that was not known.
    fn learn_from(&mut self, load: &Load) -> bool {
        let Some(errno) = load.refusal else { return false };
        let is_new = |name: &&str| self.lacks.iter().all(|lack| lack.name != *name);
        let symbol = MISSING_SYMBOL.iter().find_map(|(before, after)| quoted(&load.chatter, before, after));
        if let Some(name) = quoted(&load.chatter, "map '", "': failed to create").filter(is_new) {
            let is_struct_ops =
                load.object.maps().any(|map| map.name() == name && map.kind() == MapType::StructOps);
            self.lacks.push(Lack::of_map(name, format_args!("{errno:?}"), is_struct_ops));
        } else if let Some((name, bytes)) =
            symbol.and_then(|name| Some((name, elf::with_weak_symbol(&self.bytes, name)?)))
        {
            self.lacks.push(Lack::of_symbol(name, &load.chatter));
            self.bytes = bytes;
        } else {
            return false;
        }
        true
    }
}
