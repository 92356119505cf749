//! Finds each program's annotations among an object's BTF tags, in any of their three encodings.
//!
//! | written by | a pattern | anything else |
//! |---|---|---|
//! | Linux before 6.12 | `comment:test_expect_msg=TEXT` | `comment:test_retval=1` |
//! | Linux 6.12 | `comment:test_expect_msg=7=TEXT` | the same |
//! | Linux from 2026, and our header | `comment:7:test_expect_msg=TEXT` | `comment:8:test_retval=1` |

use kernbed_agent::{AnnotatedObject, Error, Result};
use libbpf_rs::btf::BtfKind;

use super::chatter::Chatter;
use super::libbpf::{Libbpf, Object};

const BPF_MACHINE: u16 = 247;

/// `KEY`, or `KEY=VALUE`.
#[derive(Clone, Debug, PartialEq)]
pub struct Tag {
    pub key: String,
    pub value: Option<String>,
}

/// Opens an object, with an error that says what to do if it is none.
pub fn open(lib: &'static Libbpf, settings: &AnnotatedObject, bytes: &[u8]) -> Result<Object> {
    if !bytes.starts_with(b"\x7fELF") || bytes.get(18..20) != Some(&BPF_MACHINE.to_ne_bytes()) {
        return Err(Error::msg(
            "it is no BPF object for this machine; compile one with `clang --target=bpf -g -O2 -c`",
        ));
    }
    let chatter = Chatter::collect();
    Object::open(lib, bytes, &settings.name, None).map_err(|error| {
        let said = chatter.take();
        let hint = if said.contains("BTF is required") { "; compile it with -g" } else { "" };
        Error::msg(format_args!(
            "libbpf cannot open it{hint}: {}",
            said.lines().next().unwrap_or(&error.to_string())
        ))
    })
}

/// Each program's name, and its tags in order.
pub fn read(object: &Object) -> Result<Vec<(String, Vec<Tag>)>> {
    const ON_THE_WHOLE: u32 = u32::MAX;
    let Some(types) = object.types() else {
        return Ok(object.programs().map(|program| (program.name(), Vec::new())).collect());
    };
    let mut programs: Vec<_> = object.programs().map(|program| (program.name(), Vec::new())).collect();
    for tag in types.of_kind(BtfKind::DeclTag).filter(|tag| tag.rest == [ON_THE_WHOLE]) {
        let function = types.get(tag.size_or_type).filter(|tagged| tagged.kind == BtfKind::Func);
        let (Some(text), Some(function)) = (tag.name.strip_prefix("comment:"), function) else { continue };
        match programs.iter_mut().find(|(program, _)| *program == function.name) {
            Some((_, tags)) => tags.push(text.to_owned()),
            None if text.contains("test_expect_") => {
                return Err(Error::msg(format_args!(
                    "{} has annotations and is no program; give it a SEC(\"…\")",
                    function.name
                )));
            }
            None => {}
        }
    }
    let counted = has_counted_patterns(programs.iter().flat_map(|(_, tags)| tags));
    Ok(programs.into_iter().map(|(program, tags)| (program, decode(&tags, counted))).collect())
}

fn after_number(text: &str, separator: char) -> Option<(u64, &str)> {
    let (number, rest) =
        text.split_once(separator).filter(|(number, _)| number.bytes().all(|byte| byte.is_ascii_digit()))?;
    Some((number.parse().ok()?, rest))
}

fn is_pattern(key: &str) -> bool {
    let key = key.trim_end_matches("_unpriv");
    ["test_expect_msg", "test_expect_not_msg", "test_expect_xlated", "test_jited"].contains(&key)
}

/// Whether the object is in 6.12's encoding. One older pattern may start like that by chance, but not all.
fn has_counted_patterns<'a>(tags: impl Iterator<Item = &'a String>) -> bool {
    let mut patterns = tags.filter_map(|tag| tag.split_once('=')).filter(|(key, _)| is_pattern(key));
    patterns.all(|(_, value)| after_number(value, '=').is_some())
}

fn decode(texts: &[String], counted_patterns: bool) -> Vec<Tag> {
    let decode = |text: &String| {
        let (place, text) =
            after_number(text, ':').map_or((None, &text[..]), |(place, rest)| (Some(place), rest));
        let (key, mut value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value)));
        if place.is_none() && counted_patterns && is_pattern(key) {
            value = value.and_then(|value| after_number(value, '=')).map(|(_, rest)| rest);
        }
        (place, Tag { key: key.into(), value: value.map(Into::into) })
    };
    let mut tags: Vec<_> = texts.iter().map(decode).collect();
    tags.sort_by_key(|(place, _)| *place);
    tags.into_iter().map(|(_, tag)| tag).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_three_encodings_read_alike(first in "[a-z][0-9a-z=: ]{0,6}", second in "[0-9a-z=: ]{0,6}") {
            let read = |texts: [String; 3]| decode(&texts, has_counted_patterns(texts.iter()));
            let oldest = read(["test_expect_failure".into(), format!("test_expect_msg={first}"), format!("test_jited_unpriv={second}")]);
            let values: Vec<_> = oldest.iter().map(|tag| tag.value.as_deref()).collect();
            prop_assert_eq!(values, [None, Some(&first[..]), Some(&second[..])]);
            prop_assert_eq!(&read(["test_expect_failure".into(), format!("test_expect_msg=9={first}"), format!("test_jited_unpriv=10={second}")]), &oldest);
            prop_assert_eq!(&read([format!("10:test_jited_unpriv={second}"), "8:test_expect_failure".into(), format!("9:test_expect_msg={first}")]), &oldest);
        }
    }
}
