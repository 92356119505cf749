//! Loopback, and on request the interface of QEMU's user-mode network.

use std::{fs, io};

use crate::error::{Context, Result};
use crate::sys::{self, NetRequest};
use crate::{modprobe, wire};

// QEMU's defaults for `-netdev user`.
const ADDRESS: [u8; 4] = [10, 0, 2, 15];
const GATEWAY: [u8; 4] = [10, 0, 2, 2];
const RESOLVER: &str = "nameserver 10.0.2.3\n";

pub fn bring_up(interface: &str) -> io::Result<()> {
    const IFF_UP: u16 = 1;
    set(NetRequest::SetFlags, interface, &IFF_UP.to_ne_bytes())
}

pub fn connect() -> Result<()> {
    // If this fails the driver is built in, or the next step says that it is missing.
    let _ = modprobe::probe("virtio_net", "");
    bring_up("eth0").cannot("bring up eth0 (is CONFIG_VIRTIO_NET set?)")?;
    set(NetRequest::SetAddress, "eth0", &socket_address(ADDRESS))
        .and_then(|()| set(NetRequest::SetNetmask, "eth0", &socket_address([255, 255, 255, 0])))
        .and_then(|()| add_default_route())
        .cannot("configure eth0")?;
    // The host links /etc/resolv.conf to this file.
    fs::write(format!("{}/resolv.conf", wire::GUEST_MARKER), RESOLVER).cannot("name the resolver")
}

fn socket_address(address: [u8; 4]) -> [u8; 16] {
    const AF_INET: u16 = 2;
    let mut bytes = [0; 16];
    bytes[..2].copy_from_slice(&AF_INET.to_ne_bytes());
    bytes[4..8].copy_from_slice(&address);
    bytes
}

/// Sends an `ifreq`: a 16-byte name, then the value.
fn set(request: NetRequest, interface: &str, value: &[u8]) -> io::Result<()> {
    let mut ifreq = [0; 128];
    ifreq[..interface.len()].copy_from_slice(interface.as_bytes());
    ifreq[16..16 + value.len()].copy_from_slice(value);
    sys::configure_network(request, &mut ifreq)
}

/// Sends an `rtentry`: a padding word, destination, gateway, mask, flags.
fn add_default_route() -> io::Result<()> {
    const UP_THROUGH_GATEWAY: u16 = 3;
    let mut rtentry = [0; 128];
    let addresses = [[0; 4], GATEWAY, [0; 4]].map(socket_address);
    rtentry[8..56].copy_from_slice(addresses.as_flattened());
    rtentry[56..58].copy_from_slice(&UP_THROUGH_GATEWAY.to_ne_bytes());
    sys::configure_network(NetRequest::AddRoute, &mut rtentry)
}
