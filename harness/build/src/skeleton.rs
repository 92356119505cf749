//! Makes the Rust for one BPF object.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use crate::error::{Result, cannot};

/// The type of the note of an annotated object.
const TEST_OBJECT_NOTE: u32 = 3;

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

/// Puts the object in the section where a test binary finds its annotated tests, and adds the ELF note
/// by which the runner knows of it. `kernbed-protocol` describes that note.
fn registration(name: &str, object: &Path) -> String {
    let path = object.to_string_lossy();
    let text = format!("name={name}\0module=progs");
    let len = text.len();
    format!(
        "#[repr(C, align(4))] struct Note([u32; 3], [u8; 8], [u8; {len}]);\n\
         #[used] #[unsafe(link_section = \".note.kernbed\")]\n\
         static NOTE: Note = Note([8, {len}, {TEST_OBJECT_NOTE}], *b\"kernbed\\0\", *b{text:?});\n\
         #[used] #[unsafe(link_section = \"kernbed_annotated_v1\")]\n\
         static ANNOTATED: [&[u8]; 3] = [{name:?}.as_bytes(), {path:?}.as_bytes(), include_bytes!({path:?})];\n"
    )
}

/// `kernbed::Plain` holds for whatever has this `From`. The crate that holds the skeletons need not
/// depend on kernbed, and no other crate may implement a trait for its types.
fn conversions(skeleton: &str) -> String {
    let types = skeleton.split_once("pub mod types {").map_or("", |(_, rest)| rest);
    let types = types.split("pub struct Open").next().unwrap_or_default();
    let declared = |line| {
        let rest = str::trim(line).strip_prefix("pub struct ").or(line.trim().strip_prefix("pub union "))?;
        rest.strip_suffix(" {")
    };
    let mut structures: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in types.lines() {
        match (
            declared(line),
            line.trim().strip_prefix("pub ").and_then(|field| field.split_once(": ")),
            structures.last_mut(),
        ) {
            (Some(name), ..) => structures.push((name, Vec::new())),
            (_, Some((_, kind)), Some((_, parts))) => {
                parts.extend(kind.trim_start_matches('[').split([';', ',']).next())
            }
            _ => {}
        }
    }
    // libbpf-cargo gives an enum as its number and most `bool`s as `MaybeUninit`. Not any byte is one of the others.
    let mut choosy = vec!["bool"];
    while let Some(at) =
        structures.iter().position(|(_, parts)| parts.iter().any(|part| choosy.contains(part)))
    {
        choosy.push(structures.remove(at).0);
    }
    let mut code = String::new();
    for (name, _) in structures {
        let _ = writeln!(
            code,
            "impl<B: AsRef<[u8]>> From<B> for types::{name} {{ fn from(bytes: B) -> Self {{\n\
             let bytes = &bytes.as_ref()[..std::mem::size_of::<Self>()];\n\
             unsafe {{ bytes.as_ptr().cast::<Self>().read_unaligned() }} }} }}"
        );
    }
    code
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_bytes_are_taken_for_a_bool() {
        let structure =
            |(name, kind)| format!("pub struct {name} {{\n    pub a: u8,\n    pub b: {kind},\n}}\n");
        let types = [
            ("outer", "[inner; 2]"),
            ("inner", "[[bool; 2]; 2]"),
            ("bss", "bool"),
            ("fine", "std::mem::MaybeUninit<bool>"),
        ];
        let code = super::conversions(&format!("pub mod types {{\n{}", types.map(structure).concat()));
        assert!(code.contains("types::fine") && code.matches("impl").count() == 1, "{code}");
    }
}
