//! Networks for tests: namespaces, veth pairs, sockets that cannot hang, and sample packets.

mod namespace;
mod netlink;
pub mod packets;
mod sockets;
mod veth;

pub use namespace::{EnteredNetns, Netns};
pub use sockets::{TcpServer, UdpServer};
pub use veth::{Veth, VethEnd};
