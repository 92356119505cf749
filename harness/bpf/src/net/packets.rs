//! Sample Ethernet frames, for [`test_run`](crate::test_run). Their lengths and checksums are right.
//!
//! Each goes from port 40000 of a [`Veth`](super::Veth)'s client to a port of its server.
//!
//! # Panics
//! If the payload is too large for one IP packet.

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};

const SOURCE_PORT: u16 = 40000;
const HOPS: u8 = 64;

fn ethernet() -> PacketBuilderStep<etherparse::Ethernet2Header> {
    PacketBuilder::ethernet2([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2])
}

fn ipv4() -> PacketBuilderStep<IpHeaders> {
    ethernet().ipv4([192, 0, 2, 1], [192, 0, 2, 2], HOPS)
}

fn ipv6() -> PacketBuilderStep<IpHeaders> {
    let address = |host| std::net::Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, host).octets();
    ethernet().ipv6(address(1), address(2), HOPS)
}

fn udp(ip: PacketBuilderStep<IpHeaders>, port: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip.udp(SOURCE_PORT, port).write(&mut frame, payload).expect("the payload fits in one packet");
    frame
}

fn tcp(ip: PacketBuilderStep<IpHeaders>, port: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip.tcp(SOURCE_PORT, port, 1, u16::MAX)
        .syn()
        .write(&mut frame, payload)
        .expect("the payload fits in one packet");
    frame
}

/// A UDP datagram over IPv4. The payload starts at byte 42.
pub fn udp_v4(port: u16, payload: &[u8]) -> Vec<u8> {
    udp(ipv4(), port, payload)
}

/// A UDP datagram over IPv6. The payload starts at byte 62.
pub fn udp_v6(port: u16, payload: &[u8]) -> Vec<u8> {
    udp(ipv6(), port, payload)
}

/// A TCP SYN over IPv4. The payload starts at byte 54.
pub fn tcp_v4(port: u16, payload: &[u8]) -> Vec<u8> {
    tcp(ipv4(), port, payload)
}

/// A TCP SYN over IPv6. The payload starts at byte 74.
pub fn tcp_v6(port: u16, payload: &[u8]) -> Vec<u8> {
    tcp(ipv6(), port, payload)
}
