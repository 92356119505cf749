//! How the objects of a suite are loaded. Each setting is a flag, and most are keys of the suite too.

use kernbed_bpf::Capability;
use kernbed_protocol::{AnnotatedObject, Attaching};

#[derive(Clone, Default, clap::Args)]
pub struct Loading {
    /// Run even the privileged cases without this capability, such as CAP_SYS_ADMIN
    #[arg(long, value_name = "CAP", value_parser = capability)]
    drop_cap: Vec<Capability>,
    /// Give a global variable, or a field or an element of one, this value before loading, and try no other
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub(crate) set: Vec<(String, String)>,
    /// What a program attaches to: a function of the kernel, OBJECT/FUNCTION for one of another program, or none
    #[arg(long, value_name = "PROGRAM=FUNCTION", value_parser = pair)]
    pub(crate) target: Vec<(String, String)>,
    /// A program's type, written as a section's name such as xdp, if its own section does not tell
    #[arg(long = "type", value_name = "PROGRAM=TYPE", value_parser = pair)]
    pub(crate) types: Vec<(String, String)>,
    /// Only load the programs
    #[arg(long, overrides_with = "attach")]
    no_attach: bool,
    /// Attach annotated programs too, and any program under --no-vm
    #[arg(long, overrides_with = "no_attach")]
    attach: bool,
}

fn capability(name: &str) -> Result<Capability, String> {
    name.parse::<Capability>().map_err(|error| error.to_string())
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(name, value)| !name.is_empty() && !value.is_empty()).ok_or("write a name, `=` and a value")
}

impl Loading {
    /// Takes in a suite's key `attach`, unless a flag has said otherwise.
    pub(crate) fn attach_by_default(&mut self, is_wanted: bool) {
        if !self.attach && !self.no_attach {
            (self.attach, self.no_attach) = (is_wanted, !is_wanted);
        }
    }

    /// Whether it does anything that a tree's own runner would not.
    pub(crate) fn prepares_objects(&self) -> bool {
        self.attach || [&self.set, &self.target, &self.types].iter().any(|pairs| !pairs.is_empty())
    }

    pub(crate) fn is_given(&self) -> bool {
        self.prepares_objects() || self.no_attach || !self.drop_cap.is_empty()
    }

    /// What all objects have in common. Of two values for one name, the later holds.
    pub(crate) fn common(&self) -> AnnotatedObject {
        AnnotatedObject {
            dropped_capabilities: Capability::mask(&self.drop_cap),
            types: self.types.iter().cloned().collect(),
            attaching: match (self.attach, self.no_attach) {
                (true, _) => Attaching::Always,
                (_, true) => Attaching::Never,
                _ => Attaching::RealProgramsInAGuest,
            },
            ..AnnotatedObject::default()
        }
    }
}
