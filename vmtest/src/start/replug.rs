//! The fast warm start: it takes the root share's device away from a stopped kernel, and gives it
//! another without its noticing.
//!
//! QEMU will neither save nor restore a machine that has a virtiofs device, and finding a new one
//! is a quarter of a warm start. So the kernel sets its driver up as it boots. Before the snapshot we
//! note what it has told the device, which has had no request yet, and after a restore we tell the
//! new one the same. The registers are those of PCI and of virtio 1.x, and QEMU's `qtest` protocol
//! reaches them as a CPU would.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use kernbed_kernels::arch::PciPorts;

use crate::qemu::FIRST_SHARE_SLOT;

/// The device's place in configuration space, behind the machine's one bridge.
const DEVICE: u64 = 1 << 31 | 1 << 16 | (FIRST_SHARE_SLOT as u64) << 11;
const VIRTIO_FS: u64 = 0x105a_1af4;

/// Offsets in configuration space.
const COMMAND: u64 = 0x04;
const MSIX_BAR: u64 = 0x14;
const VIRTIO_BAR: u64 = 0x20;
const CAPABILITIES: u64 = 0x34;
const MSIX: u64 = 0x11;

/// A width, as `qtest` names it, and an offset in virtio's common configuration.
type Register = (char, u64);
const FEATURE_SELECT: Register = ('l', 0x08);
const FEATURES: Register = ('l', 0x0c);
const CONFIG_VECTOR: Register = ('w', 0x10);
const QUEUE_COUNT: Register = ('w', 0x12);
const STATUS: Register = ('b', 0x14);
const QUEUE_SELECT: Register = ('w', 0x16);
/// Its size, its vector, its three rings, and last what enables it.
const QUEUE: [Register; 9] = [
    ('w', 0x18),
    ('w', 0x1a),
    ('l', 0x20),
    ('l', 0x24),
    ('l', 0x28),
    ('l', 0x2c),
    ('l', 0x30),
    ('l', 0x34),
    ('w', 0x1c),
];
/// Its status when a driver has it working, and the last bit of that to be set.
const READY: u64 = 0xf;
const DRIVER_OK: u64 = 4;

/// The machine's buses.
pub struct Buses<'a> {
    qtest: BufReader<&'a UnixStream>,
    ports: PciPorts,
}

impl<'a> Buses<'a> {
    pub fn new(qtest: &'a UnixStream, ports: PciPorts) -> Self {
        Self { qtest: BufReader::new(qtest), ports }
    }

    /// Sets a new device up, by a script from [`Self::unplug`].
    pub fn replay(&mut self, script: &str) -> io::Result<()> {
        // Any write is answered with OK, whether or not a device has taken it.
        if self.run(script)? & 0xff == READY {
            Ok(())
        } else {
            Err(io::Error::other("the share's device has not come up"))
        }
    }

    /// Carries out each line of `script`, and gives what the last one has read.
    fn run(&mut self, script: &str) -> io::Result<u64> {
        self.qtest.get_mut().write_all(script.as_bytes())?;
        script.lines().try_fold(0, |_, line| {
            let mut answer = String::new();
            self.qtest.read_line(&mut answer)?;
            let value =
                answer.strip_prefix("OK").ok_or_else(|| io::Error::other(format!("{line}: {answer}")))?;
            Ok(u64::from_str_radix(value.trim().trim_start_matches("0x"), 16).unwrap_or(0))
        })
    }

    fn config(&mut self, offset: u64) -> io::Result<u64> {
        let PciPorts { config_address, config_data, .. } = self.ports;
        self.run(&format!("outl {config_address} {}\ninl {config_data}\n", DEVICE | offset))
    }

    /// Removes the device. Returns the script that makes a new one what it was.
    pub fn unplug(&mut self) -> io::Result<String> {
        let PciPorts { config_address, eject_bus, eject_slots, .. } = self.ports;
        // The kernel may be between the two halves of an access of its own.
        let put_back = format!("outl {config_address} {}\n", self.run(&format!("inl {config_address}\n"))?);
        if self.config(0)? != VIRTIO_FS {
            return Err(io::Error::other("the share's device is not where it was put"));
        }
        let mut writer = ScriptWriter { buses: self, script: String::new() };
        writer.pci()?;
        writer.script += &put_back;
        writer.virtio()?;
        let script = writer.script;
        // Which number ACPI's controller has for the bridge depends on QEMU's version. No other bus uses the slot.
        for bus in 0..2 {
            self.run(&format!("outl {eject_bus} {bus}\noutl {eject_slots} {}\n", 1 << FIRST_SHARE_SLOT))?;
        }
        self.run(&put_back).map(|_| script)
    }
}

/// Reads registers, and writes down how to set them again.
struct ScriptWriter<'a, 'b> {
    buses: &'a mut Buses<'b>,
    script: String,
}

impl ScriptWriter<'_, '_> {
    fn copy_config(&mut self, offset: u64) -> io::Result<u64> {
        let PciPorts { config_address, config_data, .. } = self.buses.ports;
        let value = self.buses.config(offset)?;
        let _ =
            writeln!(self.script, "outl {config_address} {}\noutl {config_data} {value}", DEVICE | offset);
        Ok(value)
    }

    fn read(&mut self, base: u64, (width, offset): Register) -> io::Result<u64> {
        self.buses.run(&format!("read{width} {}\n", base + offset))
    }

    fn note(&mut self, base: u64, (width, offset): Register, value: u64) -> String {
        let line = format!("write{width} {} {value}\n", base + offset);
        self.script += &line;
        line
    }

    fn copy(&mut self, base: u64, register: Register) -> io::Result<()> {
        self.read(base, register).map(|value| drop(self.note(base, register, value)))
    }

    fn select(&mut self, base: u64, register: Register, value: u64) -> io::Result<()> {
        let line = self.note(base, register, value);
        self.buses.run(&line).map(drop)
    }

    /// Its addresses and its interrupts.
    fn pci(&mut self) -> io::Result<()> {
        (0x0c..0x40).step_by(4).chain([COMMAND]).try_for_each(|offset| self.copy_config(offset).map(drop))?;
        let mut next = self.buses.config(CAPABILITIES)? & 0xfc;
        while next != 0 {
            let header = self.buses.config(next)?;
            if header & 0xff == MSIX {
                let (table, vectors) = (self.buses.config(MSIX_BAR)? & !0xf, (header >> 16 & 0x7ff) + 1);
                self.copy_config(next)?;
                (0..vectors * 16).step_by(4).try_for_each(|offset| self.copy(table, ('l', offset)))?;
            }
            next = header >> 8 & 0xfc;
        }
        Ok(())
    }

    /// Its features and its queues, in the order in which a driver must give them.
    fn virtio(&mut self) -> io::Result<()> {
        let base = self.buses.config(VIRTIO_BAR)? & !0xf | self.buses.config(VIRTIO_BAR + 4)? << 32;
        let status = self.read(base, STATUS)?;
        for half in 0..2 {
            self.select(base, FEATURE_SELECT, half).and_then(|()| self.copy(base, FEATURES))?;
        }
        self.note(base, STATUS, status & !DRIVER_OK);
        self.copy(base, CONFIG_VECTOR)?;
        for queue in 0..self.read(base, QUEUE_COUNT)? {
            self.select(base, QUEUE_SELECT, queue)?;
            QUEUE.into_iter().try_for_each(|register| self.copy(base, register))?;
        }
        self.note(base, STATUS, status);
        let _ = writeln!(self.script, "readb {}", base + STATUS.1);
        Ok(())
    }
}
