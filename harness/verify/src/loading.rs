//! How the objects of a suite are loaded. Each setting is a flag, and most are keys of the suite too.

use kernbed_bpf::Capability;
use kernbed_protocol::AnnotatedObject;

#[derive(Clone, Default, clap::Args)]
pub struct Loading {
    /// Run even the privileged cases without this capability, such as CAP_SYS_ADMIN
    #[arg(long, value_name = "CAP", value_parser = capability)]
    drop_cap: Vec<Capability>,
    /// Give a global variable, such as a const volatile one, this value before loading
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub(crate) set: Vec<(String, String)>,
    /// The kernel's function that a tracing program or a kprobe is for
    #[arg(long, value_name = "PROGRAM=FUNCTION", value_parser = pair)]
    pub(crate) target: Vec<(String, String)>,
    /// Attach each program too, where its section says to what
    #[arg(long)]
    pub(crate) attach: bool,
}

fn capability(name: &str) -> Result<Capability, String> {
    name.parse::<Capability>().map_err(|error| error.to_string())
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(name, value)| !name.is_empty() && !value.is_empty()).ok_or("write a name, `=` and a value")
}

impl Loading {
    /// What all objects have in common. Of two values for one name, the later holds.
    pub(crate) fn common(&self) -> AnnotatedObject {
        AnnotatedObject {
            dropped_capabilities: Capability::mask(&self.drop_cap),
            constants: self.set.iter().cloned().collect(),
            targets: self.target.iter().cloned().collect(),
            attach: self.attach,
            ..AnnotatedObject::default()
        }
    }
}
