//! The three blocks of the format pcapng that a capture needs (draft-ietf-opsawg-pcapng).

const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const PACKET: u32 = 6;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;
const ETHERNET: u32 = 1;
/// Options of an interface, and of a packet.
const NAME: u16 = 2;
const RESOLUTION: u16 = 9;
const FLAGS: u16 = 2;

pub struct Packet {
    /// Its address in the kernel, and its name. Each namespace has a `lo`.
    pub device: (u64, Vec<u8>),
    pub nanos: u64,
    pub is_incoming: bool,
    /// The frame may be only its start.
    pub length: u32,
    pub frame: Vec<u8>,
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().next_multiple_of(4), 0);
    padded
}

fn block(kind: u32, words: &[u32], data: &[u8], options: &[(u16, &[u8])]) -> Vec<u8> {
    let mut body = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()).chain(padded(data)));
    for (code, value) in options.iter().chain(&[(0, &[][..])]) {
        body.extend(
            [*code, value.len() as u16].map(u16::to_le_bytes).concat().into_iter().chain(padded(value)),
        );
    }
    let length = (body.len() as u32 + 12).to_le_bytes();
    [&kind.to_le_bytes()[..], &length, &body, &length].concat()
}

pub fn file_of(packets: &[Packet]) -> Vec<u8> {
    // Version 1.0, and a length that is not known.
    let (mut file, mut devices) =
        (block(SECTION, &[BYTE_ORDER, 1, u32::MAX, u32::MAX], &[], &[]), Vec::new());
    for Packet { device, nanos, is_incoming, length, frame } in packets {
        let number = devices.iter().position(|known| *known == device).unwrap_or_else(|| {
            file.extend(block(INTERFACE, &[ETHERNET, 0], &[], &[(NAME, &device.1), (RESOLUTION, &[9])]));
            devices.push(device);
            devices.len() - 1
        });
        let words = [number as u32, (nanos >> 32) as u32, *nanos as u32, frame.len() as u32, *length];
        let direction: u32 = if *is_incoming { 1 } else { 2 };
        file.extend(block(PACKET, &words, frame, &[(FLAGS, &direction.to_le_bytes())]));
    }
    file
}
