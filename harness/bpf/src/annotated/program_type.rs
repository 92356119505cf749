//! The type of a program whose title means nothing to libbpf, as many projects' titles do not.

use std::collections::BTreeMap;

use kernbed_agent::{AnnotatedObject, Error, Result};
use libbpf_rs::ProgramType;

use super::libbpf::{Object, Program};
use crate::object::title;

/// The structure that a program's parameter points to, and the title that it stands for.
const BY_CONTEXT: [(&str, &str); 14] = [
    ("xdp_md", "xdp"),
    ("__sk_buff", "tc"),
    ("pt_regs", "kprobe"),
    ("user_pt_regs", "kprobe"),
    ("bpf_raw_tracepoint_args", "raw_tp"),
    ("bpf_perf_event_data", "perf_event"),
    ("bpf_sock_ops", "sockops"),
    ("bpf_sock", "cgroup/sock"),
    ("bpf_cgroup_dev_ctx", "cgroup/dev"),
    ("bpf_sysctl", "cgroup/sysctl"),
    ("sk_msg_md", "sk_msg"),
    ("sk_reuseport_md", "sk_reuseport"),
    ("bpf_sk_lookup", "sk_lookup"),
    ("bpf_nf_ctx", "netfilter"),
];

pub fn check_given(object: &Object, settings: &AnnotatedObject) -> Result<()> {
    let is_wrong =
        |(name, given): &(&String, &String)| object.program(name).is_some() && !title::names_a_type(given);
    match settings.types.iter().find(is_wrong) {
        Some((name, given)) => Err(Error::msg(format_args!(
            "--type {name}={given} names no type; write it as libbpf's SEC would, such as xdp or cgroup_skb/ingress"
        ))),
        None => Ok(()),
    }
}

/// The titles that programs are to be loaded under in the place of their own, by the programs' names.
pub fn to_give(object: &Object, settings: &AnnotatedObject) -> BTreeMap<String, String> {
    let with_title = |program: Program| {
        let given = settings.types.get(&program.name()).cloned();
        Some((program.name(), given.or_else(|| guess(object, &program))?))
    };
    object.programs().filter_map(with_title).collect()
}

fn guess(object: &Object, program: &Program) -> Option<String> {
    let own = program.title();
    if program.kind() != ProgramType::Unspec || own.starts_with('!') {
        return None;
    }
    if own.starts_with("cgroup_skb") {
        return Some("cgroup/skb".into());
    }
    let word_ends = own.rmatch_indices(|letter: char| !letter.is_ascii_alphabetic());
    let by_title = word_ends.map(|(end, _)| &own[..end]).find(|start| title::names_a_type(start));
    let by_context = || {
        let context = object.types()?.context_of(&program.name())?;
        BY_CONTEXT.iter().find(|(name, _)| *name == context.name).map(|(_, title)| *title)
    };
    by_title.or_else(by_context).map(String::from)
}
