//! Two network namespaces, joined by a veth pair.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::net::if_::if_nametoindex;

use super::{Netns, netlink};
use crate::guards::restored;
use kernbed_agent::{During, Result};

/// Two new network namespaces, and a veth pair between them that is up and has addresses. Dropping
/// it removes the pair, with whatever is attached to it.
///
/// ```no_run
/// # use kernbed::net::{UdpServer, Veth};
/// let veth = Veth::new()?;
/// let server = veth.server.netns.run(|| UdpServer::on(veth.server.ipv4))?;
/// veth.client.netns.run(|| server.connect())?.send(b"hello")?;
/// assert_eq!(server.receive()?, b"hello");
/// # Ok::<(), kernbed::Error>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Veth {
    /// The end at 192.0.2.1/24 and 2001:db8::1/64.
    pub client: VethEnd,
    /// The end at 192.0.2.2/24 and 2001:db8::2/64.
    pub server: VethEnd,
}

/// One end of a [`Veth`].
#[derive(Debug)]
#[non_exhaustive]
pub struct VethEnd {
    /// The namespace that it is in.
    pub netns: Netns,
    /// Its name there.
    pub name: &'static str,
    /// Its index there, as libbpf-rs takes it.
    pub ifindex: i32,
    /// Its hardware address.
    pub mac: [u8; 6],
    /// Its IPv4 address.
    pub ipv4: Ipv4Addr,
    /// Its IPv6 address, which it has only if the kernel has IPv6.
    pub ipv6: Ipv6Addr,
}

impl Veth {
    /// Makes the namespaces and the pair.
    #[track_caller]
    pub fn new() -> Result<Self> {
        let (mut client, mut server) = (VethEnd::plan("client", 1)?, VethEnd::plan("server", 2)?);
        let ends = [&client, &server].map(|end| (end.name, end.mac, end.netns.as_fd()));
        netlink::add_veth(ends).during("making a veth pair (is CONFIG_VETH set?)")?;
        client.raise().and_then(|()| server.raise()).during("bringing a veth pair up")?;
        Ok(Self { client, server })
    }
}

impl Drop for Veth {
    fn drop(&mut self) {
        // The namespaces would take the pair with them, but only some time after the test has ended.
        let remove = || match netlink::remove(self.client.ifindex as u32) {
            Err(Errno::ENODEV) => Ok(()),
            result => Ok(result?),
        };
        restored(self.client.netns.run(remove), "remove a veth pair");
    }
}

impl VethEnd {
    #[track_caller]
    fn plan(name: &'static str, host: u8) -> Result<Self> {
        let (ipv4, ipv6) =
            (Ipv4Addr::new(192, 0, 2, host), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host.into()));
        Ok(Self { netns: Netns::new()?, name, ifindex: 0, mac: [2, 0, 0, 0, 0, host], ipv4, ipv6 })
    }

    fn raise(&mut self) -> Result<()> {
        let _inside = self.netns.enter()?;
        let index = if_nametoindex(self.name)?;
        self.ifindex = index as i32;
        netlink::add_address(index, self.ipv4.into(), 24)?;
        if std::path::Path::new("/proc/thread-self/net/if_inet6").exists() {
            netlink::add_address(index, self.ipv6.into(), 64)?;
        }
        Ok(netlink::bring_up(index)?)
    }
}
