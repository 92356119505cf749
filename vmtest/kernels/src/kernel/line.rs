//! The ways in which a guest talks to the host.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Line {
    Virtio,
    /// It is far slower. x86-64's `defconfig` has nothing else before Linux 5.18.
    Serial,
}

impl Line {
    /// The better one first.
    pub const ALL: [Self; 2] = [Self::Virtio, Self::Serial];

    pub fn option(self) -> &'static str {
        match self {
            Self::Virtio => "VIRTIO_CONSOLE",
            Self::Serial => "SERIAL_8250_PCI",
        }
    }
}
