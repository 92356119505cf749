//! Captures the packets of all network namespaces, at the tracepoints where the kernel sends and receives them.
//!
//! A packet socket would have to be opened in each namespace before its first packet, and would keep that alive.

mod pcapng;
mod program;

use std::cell::RefCell;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use kernbed_agent::{During, Result};
use libbpf_rs::btf::Btf;
use libbpf_rs::{MapHandle, MapType, PerfBuffer, PerfBufferBuilder, libbpf_sys};
use nix::time::{ClockId, clock_gettime};

use self::pcapng::Packet;
use self::program::{Direction, Facts};

/// For all CPUs together. The buffers are read only when a test has ended.
const ROOM: usize = 32 << 20;
/// Types of devices, as `linux/if_arp.h` has them.
const ETHERNET: u16 = 1;
const LOOPBACK: u16 = 772;

pub struct Capture {
    buffer: PerfBuffer<'static>,
    samples: Rc<RefCell<Vec<Vec<u8>>>>,
    _links: Vec<OwnedFd>,
}

impl Capture {
    pub fn begin() -> Result<Self> {
        let (btf, cpus) =
            (Btf::from_vmlinux().during("reading the kernel's BTF")?, libbpf_rs::num_possible_cpus()?);
        let options = libbpf_sys::bpf_map_create_opts {
            sz: size_of::<libbpf_sys::bpf_map_create_opts>() as _,
            ..Default::default()
        };
        let map =
            MapHandle::create(MapType::PerfEventArray, Some("kernbed_pcap"), 4, 4, cpus as u32, &options)?;
        // The buffer lasts as long as the agent, and borrows the map.
        let map = &*Box::leak(Box::new(map));
        let samples = Rc::new(RefCell::new(Vec::new()));
        let more_samples = samples.clone();
        let buffer = PerfBufferBuilder::new(map)
            .pages(1 << (ROOM / crate::sys::page_size() / cpus).max(1).ilog2())
            .sample_cb(move |_, sample: &[u8]| more_samples.borrow_mut().push(sample.to_vec()))
            .build()?;
        let attach = |direction| program::attach(&btf, direction, map.as_fd());
        Ok(Self { _links: vec![attach(Direction::Out)?, attach(Direction::In)?], buffer, samples })
    }

    /// The packets since the last call, as a file. It is empty if there have been none.
    pub fn take(&self) -> Vec<u8> {
        let _ = self.buffer.consume();
        let samples = self.samples.take();
        let nanos =
            |clock| clock_gettime(clock).map_or(0, |now| std::time::Duration::from(now).as_nanos() as u64);
        let boot = nanos(ClockId::CLOCK_REALTIME).saturating_sub(nanos(ClockId::CLOCK_MONOTONIC));
        let mut packets = Vec::from_iter(samples.iter().filter_map(|sample| packet_in(sample, boot)));
        packets.sort_by_key(|packet| packet.nanos);
        if packets.is_empty() { Vec::new() } else { pcapng::file_of(&packets) }
    }
}

/// With a header of Ethernet's, whatever its device is. `boot` is the time at which the monotonic clock began.
fn packet_in(sample: &[u8], boot: u64) -> Option<Packet> {
    let (facts, data) = Facts::split_from(sample)?;
    let is_incoming = facts.direction == Direction::In as u16;
    let mut frame = match facts.device_type {
        // It has been seen on its way out.
        LOOPBACK if is_incoming => return None,
        ETHERNET if is_incoming => [&facts.addresses[..], &facts.protocol].concat(),
        ETHERNET | LOOPBACK => Vec::new(),
        _ => [&[0; 12][..], &facts.protocol].concat(),
    };
    let length = frame.len() as u32 + facts.length;
    frame.extend(data);
    let name = facts.device_name.split(|byte| *byte == 0).next()?;
    Some(Packet {
        device: (facts.device, name.to_vec()),
        nanos: boot + facts.nanos,
        is_incoming,
        length,
        frame,
    })
}
