//! The few requests that we make of the kernel's routing netlink, in the calling thread's namespace.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

use crate::plain::Plain;
use crate::sys;

const VETH_INFO_PEER: u16 = 1;
const HEADER_LEN: usize = 16;
const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// A `struct ifinfomsg`, which sets these flags and leaves the others.
fn link(index: u32, flags: i32) -> Vec<u8> {
    [[0; 4], index.to_ne_bytes(), flags.to_ne_bytes(), flags.to_ne_bytes()].concat()
}

fn request(kind: u16, flags: i32, body: &[u8]) -> nix::Result<()> {
    let socket = socket::socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    let (len, flags) =
        ((HEADER_LEN + body.len()) as u32, (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16);
    let message = [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat();
    socket::send(socket.as_raw_fd(), &message, MsgFlags::empty())?;
    // The kernel has answered by now. After its header comes 0, or a negative errno.
    let mut answer = [0; HEADER_LEN + 4];
    socket::recv(socket.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
    sys::check(i32::from_bytes(&answer[HEADER_LEN..])).map(drop)
}

pub fn bring_up(index: u32) -> nix::Result<()> {
    request(libc::RTM_NEWLINK, 0, &link(index, libc::IFF_UP))
}

pub fn remove(index: u32) -> nix::Result<()> {
    request(libc::RTM_DELLINK, 0, &link(index, 0))
}

/// Each end is a name, a hardware address, and the namespace to make it in.
pub fn add_veth(ends: [(&str, [u8; 6], BorrowedFd); 2]) -> nix::Result<()> {
    let [first, second] = ends.map(|(name, address, namespace)| {
        let name = attribute(libc::IFLA_IFNAME, format!("{name}\0").as_bytes());
        let namespace = attribute(libc::IFLA_NET_NS_FD, &namespace.as_raw_fd().to_ne_bytes());
        [link(0, 0), name, attribute(libc::IFLA_ADDRESS, &address), namespace].concat()
    });
    let peer = attribute(libc::IFLA_INFO_DATA, &attribute(VETH_INFO_PEER, &second));
    let kind = attribute(libc::IFLA_LINKINFO, &[attribute(libc::IFLA_INFO_KIND, b"veth\0"), peer].concat());
    request(libc::RTM_NEWLINK, CREATE, &[first, kind].concat())
}

/// The address can be used at once, as nothing checks that it is unique.
pub fn add_address(index: u32, address: IpAddr, prefix: u8) -> nix::Result<()> {
    let (family, bytes) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let header = [[family as u8, prefix, libc::IFA_F_NODAD as u8, 0], index.to_ne_bytes()].concat();
    request(libc::RTM_NEWADDR, CREATE, &[header, attribute(libc::IFA_LOCAL, &bytes)].concat())
}
