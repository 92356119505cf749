//! What `ci/package` builds into the command, so that it needs neither Rust nor its own source.

pub struct Packaged {
    /// The address of the git repository that it was built from, or nothing if that had none.
    pub repository: &'static str,
    pub commit: &'static str,
    pub agents: [Agent; 3],
}

/// The command, built without its subcommands.
pub struct Agent {
    pub arch: &'static str,
    /// A static program runs in any root, and cannot load a shared library.
    pub is_static: bool,
    pub program: &'static [u8],
}

#[cfg(not(kernbed_packaged))]
pub const PACKAGED: Option<&Packaged> = None;

/// The command is itself the static agent for its own architecture.
#[cfg(kernbed_packaged)]
pub const PACKAGED: Option<&Packaged> = Some(&Packaged {
    repository: env!("KERNBED_REPOSITORY"),
    commit: env!("KERNBED_COMMIT"),
    agents: [
        Agent {
            arch: std::env::consts::ARCH,
            is_static: false,
            program: include_bytes!(concat!(env!("KERNBED_OWN_PARTS"), "/dynamic-agent")),
        },
        Agent {
            arch: env!("KERNBED_OTHER_ARCH"),
            is_static: false,
            program: include_bytes!(concat!(env!("KERNBED_OTHER_PARTS"), "/dynamic-agent")),
        },
        Agent {
            arch: env!("KERNBED_OTHER_ARCH"),
            is_static: true,
            program: include_bytes!(concat!(env!("KERNBED_OTHER_PARTS"), "/static-agent")),
        },
    ],
});
