//! The ELF notes that make an executable an agent, and that list its tests.
//!
//! With them the runner knows an agent of any architecture without running it. The text of a note is
//! fields of the form `key=value`, with a NUL byte between them.

/// The owner of our notes, with the NUL byte that ELF asks for.
pub const OWNER: [u8; 8] = *b"kernbed\0";
/// The types of note. An agent has one of the first, and one of the others for each of its tests.
pub const AGENT: u32 = 1;
pub const TEST_FUNCTION: u32 = 2;
/// `kernbed-build` writes these, for annotated objects.
pub const TEST_OBJECT: u32 = 3;

/// A note as it lies in an ELF file. `LEN` is the length of its text.
#[repr(C, align(4))]
pub struct Note<const LEN: usize> {
    owner_len: u32,
    text_len: u32,
    kind: u32,
    owner: [u8; 8],
    text: [u8; LEN],
}

impl<const LEN: usize> Note<LEN> {
    /// A note whose text is `parts`, end to end.
    pub const fn new(kind: u32, parts: &[&str]) -> Self {
        let mut text = [0; LEN];
        let (mut rest, mut index) = (text.as_mut_slice(), 0);
        while index < parts.len() {
            let (place, after) = rest.split_at_mut(parts[index].len());
            place.copy_from_slice(parts[index].as_bytes());
            (rest, index) = (after, index + 1);
        }
        Self { owner_len: OWNER.len() as u32, text_len: LEN as u32, kind, owner: OWNER, text }
    }
}

/// The length of `parts`, end to end.
pub const fn total_len(parts: &[&str]) -> usize {
    let (mut len, mut index) = (0, 0);
    while index < parts.len() {
        len += parts[index].len();
        index += 1;
    }
    len
}

/// Puts a note of this type into the executable. Its text is the constant strings that follow.
#[macro_export]
macro_rules! embed_note {
    ($kind:ident, $($part:expr),* $(,)?) => {
        const _: () = {
            const __KERNBED_PARTS: &[&str] = &[$($part),*];
            #[used]
            #[unsafe(link_section = ".note.kernbed")]
            static __KERNBED_NOTE: $crate::note::Note<{ $crate::note::total_len(__KERNBED_PARTS) }> =
                $crate::note::Note::new($crate::note::$kind, __KERNBED_PARTS);
        };
    };
}

/// Makes this executable an agent, which its `main` must then be ready to be.
#[macro_export]
macro_rules! embed_agent_note {
    () => {
        $crate::embed_note!(
            AGENT,
            $crate::note::VERSION_FIELD,
            "\0suite=",
            ::core::env!("CARGO_CRATE_NAME"),
            "\0package=",
            ::core::env!("CARGO_PKG_NAME"),
            "\0manifest_dir=",
            ::core::env!("CARGO_MANIFEST_DIR"),
        );
    };
}

/// The version of the protocol that the agents of this release speak.
pub const VERSION: u32 = 1;
/// An agent's note also names the release that wrote it, so that an older runner can say what to install.
pub const VERSION_FIELD: &str = concat!("protocol=1\0release=", env!("CARGO_PKG_VERSION"));

fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split('\0').map(|field| field.split_once('=').unwrap_or((field, "")))
}

/// What a note of the type [`AGENT`] says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentInfo {
    /// 0 if the note gives none.
    pub protocol: u32,
    /// Of kernbed.
    pub release: String,
    pub suite: String,
    pub package: String,
    /// The folder of its Cargo package, where it was built.
    pub manifest_dir: String,
}

impl AgentInfo {
    pub fn parse(text: &str) -> Self {
        let mut info = Self::default();
        for (key, value) in fields(text) {
            match key {
                "protocol" => info.protocol = value.parse().unwrap_or(0),
                "release" => info.release = value.into(),
                "suite" => info.suite = value.into(),
                "package" => info.package = value.into(),
                "manifest_dir" => info.manifest_dir = value.into(),
                _ => {}
            }
        }
        info
    }
}

/// What is known of a test before it runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TestInfo {
    pub name: String,
    /// The path of its Rust module.
    pub module: String,
    /// Why it is not run unless it is asked for. The reason may be empty.
    pub ignored: Option<String>,
    pub serial: bool,
    pub group: Option<String>,
    pub pristine: bool,
    pub timeout_secs: Option<u64>,
    /// libtest's filters do not apply to it, as its program is given them.
    pub filters_itself: bool,
    /// The options and the modules that it requires of a kernel.
    pub options: Vec<String>,
    pub modules: Vec<String>,
}

impl TestInfo {
    /// A test that asks for nothing.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Reads the text of a test's note.
    pub fn parse(text: &str) -> Self {
        let mut info = Self::default();
        for (key, value) in fields(text) {
            match key {
                "name" => info.name = value.into(),
                "module" => info.module = value.into(),
                "ignored" => info.ignored = Some(value.into()),
                "serial" => info.serial = true,
                "group" => info.group = Some(value.into()),
                "pristine" => info.pristine = true,
                "timeout" => info.timeout_secs = value.parse().ok(),
                "needs_option" => info.options.push(value.into()),
                "needs_module" => info.modules.push(value.into()),
                _ => {}
            }
        }
        info
    }

    /// What the process of a test of this name is called: as much of the name as the kernel keeps.
    pub fn process_name(name: &str) -> String {
        name.chars().map(|letter| if letter.is_ascii() { letter } else { '_' }).take(15).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_note_gives_the_version_that_is_spoken() {
        assert_eq!(AgentInfo::parse(VERSION_FIELD).protocol, VERSION);
    }

    #[test]
    fn a_value_may_hold_an_equals_sign_and_unknown_keys_are_passed_over() {
        let info = TestInfo::parse("name=a\0later=1\0needs_option=HZ=250\0ignored=\0serial");
        let expected = TestInfo {
            options: vec!["HZ=250".into()],
            ignored: Some("".into()),
            serial: true,
            ..TestInfo::named("a")
        };
        assert_eq!(info, expected);
    }
}
