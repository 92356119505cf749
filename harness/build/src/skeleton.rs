//! Makes the Rust for one BPF object.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use crate::{Result, cannot};

/// Writes libbpf-cargo's skeleton of `object` to `code`, with a way to read each of its structures.
pub fn generate(name: &str, object: &Path, code: &Path) -> Result<()> {
    let mut skeleton = libbpf_cargo::SkeletonBuilder::new();
    // Formatting would take longer than compiling, and a rustfmt that is not found is skipped.
    skeleton.obj(object).reference_obj(true).rustfmt(object.with_file_name("no-rustfmt"));
    skeleton.generate(code).map_err(|error| format!("{error:#}"))?;
    let mut text = fs::read_to_string(code).map_err(cannot("read", code))?;
    text += &conversions(&text);
    if is_annotated(&fs::read(object).map_err(cannot("read", object))?) {
        text += &registration(name, object);
    }
    fs::write(code, text).map_err(cannot("write", code))
}

/// Whether one of the strings in the object's BTF is an annotation's tag.
fn is_annotated(object: &[u8]) -> bool {
    object.split(|byte| *byte == 0).any(|text| text.starts_with(b"comment:"))
}

/// Puts the object in the section where a test binary finds its annotated tests.
fn registration(name: &str, object: &Path) -> String {
    let path = object.to_string_lossy();
    format!(
        "#[used] #[unsafe(link_section = \"kernbed_annotated_v1\")]\n\
         static ANNOTATED: [&[u8]; 3] = [{name:?}.as_bytes(), {path:?}.as_bytes(), include_bytes!({path:?})];\n"
    )
}

/// `kernbed::Plain` holds for whatever has this `From`. The crate that holds the skeletons need not
/// depend on kernbed, and no other crate may implement a trait for its types.
fn conversions(skeleton: &str) -> String {
    let types = skeleton.split_once("pub mod types {").map_or("", |(_, rest)| rest);
    let types = types.split("pub struct Open").next().unwrap_or_default();
    let mut code = String::new();
    for line in types.lines() {
        let declared = line.trim().strip_prefix("pub struct ").or(line.trim().strip_prefix("pub union "));
        if let Some(name) = declared.and_then(|rest| rest.strip_suffix(" {")) {
            // libbpf-cargo gives a `bool` as `MaybeUninit` and an enum as its number, so any bytes are a value.
            let _ = writeln!(
                code,
                "impl<B: AsRef<[u8]>> From<B> for types::{name} {{ fn from(bytes: B) -> Self {{\n\
                 let bytes = &bytes.as_ref()[..std::mem::size_of::<Self>()];\n\
                 unsafe {{ bytes.as_ptr().cast::<Self>().read_unaligned() }} }} }}"
            );
        }
    }
    code
}
