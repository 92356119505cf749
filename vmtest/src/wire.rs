//! The messages between the host and the guest's init, and the names that they agree on.
//!
//! Both sides compile this file, and the init has nothing but `std`.

use std::ffi::OsString;
use std::path::PathBuf;

pub use crate::codec::Bytes;
use crate::codec::{Wire, choice, record};

/// The name of the virtio-serial port that carries the frames.
pub const PORT_NAME: &str = "kernbed";
/// The slot, on the first PCI bus, of the device that has it, or of the serial port that stands in for it.
pub const PORT_SLOT: u8 = 2;
/// The slot of the bridge that devices are plugged into.
pub const BRIDGE_SLOT: u8 = 4;
/// A folder that exists in our guests and nowhere else. Test binaries that users keep look for it, and
/// for `modules/config` in it.
pub const GUEST_MARKER: &str = "/dev/.kernbed";
/// Starts the line that the init prints on the console when it cannot reach the host.
pub const CONSOLE_PREFIX: &str = "kernbed-init: ";
/// The kernel log record that stands in for records that were overwritten before we read them.
pub const LOG_OVERRUN: &str = "kernbed: the kernel log overflowed";
/// The record that the init adds when kmemleak, which was on, refuses to scan.
pub const LOG_NO_SCAN: &str = "kernbed: kmemleak cannot scan";
/// The record that comes before a scan. The kernel's `jiffies` follow.
pub const LOG_END_OF_BOOT: &str = "kernbed: the boot ended at ";
/// Starts the record that the init adds when the kernel has tainted itself for a bug. The taint's letter follows.
pub const LOG_TAINT: &str = "kernbed: tainted ";
/// The record that the init adds when it finds that lockdep has turned itself off.
pub const LOG_LOCKDEP_OFF: &str = "kernbed: lockdep is off";
/// How many bytes of one stream may be on their way before the sender waits for the reader.
pub const WINDOW: u32 = 512 << 10;

/// With this on the kernel's command line, the init watches what code comes and goes.
pub const COVERAGE_ARGUMENT: &str = "kernbed.coverage=1";
/// Where the init has its marks: one instruction each, which it runs in turn so that they show in QEMU's log.
pub const FIRST_MARK: u64 = 0x3b_6200_0000;
pub const MARKS: u64 = 4096;
pub const MARK_BYTES: u64 = 4;

/// Where a guest has the host's files too, if it has another root or no overlayfs.
pub const HOST_FILES: &str = "/dev/.kernbed/host";

/// The tag of share `index`. Share 0 is the host's root.
pub fn share_tag(index: usize) -> String {
    format!("kernbed{index}")
}

/// The serial number of disk `index`.
pub fn disk_serial(index: usize) -> String {
    format!("kernbed{index}")
}

record! {
    /// A symbolic link that the guest adds on top of the host's files.
    Link {
        path: PathBuf,
        target: PathBuf,
    }
}

record! {
    /// A module to load: a name, or the absolute path of a file.
    Module {
        name: OsString,
        parameters: String,
        /// What the user has written. The modules of one folder have the same, and share its parameters.
        named_as: String,
    }
}

record! {
    /// A file that the guest has in place of the host's.
    OwnFile {
        path: PathBuf,
        mode: u32,
        content: Bytes,
    }
}

record! {
    /// Where a section of a module has been loaded.
    Section {
        module: String,
        name: String,
        address: u64,
    }
}

record! {
    /// What turns an idle kernel into this run's machine. None of it is in the snapshot.
    Setup {
        unix_nanos: u64,
        entropy: Bytes,
        /// Folders served by shares 1, 2, …, parents first.
        writable: Vec<PathBuf>,
        /// The host's folder that is to be the root, in place of the host's own.
        root: Option<PathBuf>,
        /// Host paths that must stay visible even where that root, or a file system of the guest's, covers them.
        /// Parents come first.
        needed: Vec<PathBuf>,
        links: Vec<Link>,
        /// The indexed modules of this kernel.
        modules_dir: PathBuf,
        modules: Vec<Module>,
        network: bool,
        /// The folder in `/run` that a login would have made.
        runtime_dir: Option<PathBuf>,
        files: Vec<OwnFile>,
        /// They take the place of files that the host hides, wherever the guest can write them.
        stand_ins: Vec<OwnFile>,
        /// For each disk, the folder to mount it on, if any.
        disks: Vec<Option<PathBuf>>,
        /// The host is to be told where the modules lie, and the command waits for its `Go`.
        is_debugged: bool,
        /// The host is to be told how to read this kernel's memory.
        is_dumped: bool,
        /// The names of the modules whose lines are covered.
        covered_modules: Vec<String>,
    }
}

choice! {
    /// One of the command's two outputs.
    #[derive(Copy, Eq)]
    Stream {
        /// Standard output.
        0 Stdout,
        /// Standard error.
        1 Stderr,
    }
}

choice! {
    /// What one of the command's standard descriptors is.
    #[derive(Copy, Eq)]
    Channel {
        0 Null,
        1 Pipe,
        2 Terminal,
        /// For standard error: the same as standard output, which keeps their order.
        3 Stdout,
    }
}

record! {
    /// A terminal's size.
    #[derive(Copy)]
    WindowSize {
        rows: u16,
        columns: u16,
    }
}

record! {
    /// The pseudo-terminal behind [`Channel::Terminal`].
    Terminal {
        size: WindowSize,
        /// The kernel's `struct termios`.
        modes: Bytes,
    }
}

record! {
    /// The command to run.
    Job {
        argv: Vec<OsString>,
        /// Where the host has found `argv[0]`. Each folder that the guest searches costs it a trip.
        found: Option<PathBuf>,
        /// `NAME=value`, in the host's order.
        env: Vec<OsString>,
        cwd: PathBuf,
        umask: u32,
        stdin: Channel,
        stdout: Channel,
        stderr: Channel,
        terminal: Option<Terminal>,
        /// Each write to standard output keeps its exact place among the records of the log.
        exact_order: bool,
        /// `StdinConsumed` counts what the command has read, and not what has reached its pipe.
        reports_reads: bool,
        /// What changes on the host while it runs is to show in the guest.
        follows_the_host: bool,
        /// How long the kernel is watched for late faults after it, whether or not it has left work pending.
        settle_millis: u64,
    }
}

record! {
    /// A BPF program as its loader has handed it over. These are arrays of the kernel's structures.
    Submitted {
        instructions: Bytes,
        functions: Bytes,
        lines: Bytes,
    }
}

record! {
    /// A BPF program as the kernel has it.
    LoadedProgram {
        name: String,
        /// 0 if it has no BTF.
        btf_id: u32,
        instructions: Bytes,
        lines: Bytes,
        /// That of the machine code of each of `lines`.
        line_addresses: Vec<u64>,
        /// Where that of each of its functions starts, and how long it is.
        function_addresses: Vec<u64>,
        function_lengths: Vec<u32>,
    }
}

choice! {
    /// A change in the code that a kernel has beyond its own. Each has a mark, in this order.
    CodeChange {
        /// What has been at these addresses is no longer there.
        0 Gone { start: u64, bytes: u64 },
        /// The next program with lines has been submitted so. Messages have a limit, so it comes by itself.
        1 Submitted { program: Submitted },
        2 Btf { id: u32, data: Bytes },
        3 Program { program: LoadedProgram },
        /// A program had gone again before it could be read.
        4 Missed { name: String },
        /// Those of the covered modules that are in use now.
        5 Modules { sections: Vec<Section> },
        /// Some changes have been missed, and no more will be told.
        6 Overrun,
        /// The host has asked for the changes, and this is the last.
        7 UpToDate,
    }
}

record! {
    /// What the process that has a guest tells each visitor first.
    Welcome {
        release: String,
        /// The command or the test that is running.
        activity: String,
        /// That of the guest's own command.
        job: Job,
    }
}

choice! {
    /// From the host.
    ToGuest {
        0 Start { setup: Box<Setup>, job: Box<Job> },
        1 Stdin { data: Bytes },
        2 StdinEnd,
        /// The reader has taken this many bytes, so as many more may be sent.
        3 Consumed { stream: Stream, bytes: u32 },
        /// The reader has gone: the command's next write must break its pipe.
        4 Close { stream: Stream },
        5 Signal { number: i32 },
        6 Resize { size: WindowSize },
        /// Answered by `Pong`, after every kernel log record so far, and every sign of the kernel's ill health.
        7 Ping,
        /// Answered by `Processes`.
        8 ListProcesses,
        /// Drop the cached files that nothing uses, so that the file servers can close them.
        9 ForgetFiles,
        /// Comes before `Start`, and is answered by `HostMounted`. With `scan_bus`, devices have been plugged in.
        10 MountHost { file_system: String, scan_bus: bool },
        /// Answered by `Clock`.
        11 ReadClock,
        /// The command of a guest that is debugged may start.
        12 Go,
        /// A `Ping` that waits for the kernel's pending work, and may have it look for leaks.
        13 CheckUp { for_leaks: bool },
        /// Answered by a `Counts` for each of these files of gcov that the kernel has, and then by `Counted`.
        14 TakeCounts { files: Vec<PathBuf> },
        /// Answered by a `Changed` for each change since the last time.
        15 TakeChanges,
        /// Answered by `KernelText`.
        16 FindKernelText,
        /// Bytes from a visitor. The first begin its visit, and an empty message ends it.
        17 Visit { id: u32, data: Bytes },
        /// The `Start` of a visit.
        18 Join { job: Box<Job> },
    }
}

choice! {
    /// From the init.
    FromGuest {
        /// Booted and idle: the moment of the snapshot. It lists the `file_systems` that the kernel has.
        0 Ready { release: String, file_systems: Vec<String> },
        /// The init could not do what was asked.
        1 Failed { reason: String },
        /// The command runs. Without `overlay` the host's files are read-only.
        2 Started { overlay: bool },
        3 ExecFailed { errno: i32 },
        4 Output { stream: Stream, data: Bytes },
        5 StdinConsumed { bytes: u32 },
        /// One record as `/dev/kmsg` gives it.
        6 Log { record: Bytes },
        /// `status` is as from `wait`. `stdin_read` counts what the command took of its input.
        7 Exited { status: i32, stdin_read: u64 },
        8 Pong,
        9 Processes { listing: String },
        /// The server of the host's files has answered.
        10 HostMounted,
        /// The guest's monotonic clock.
        11 Clock { nanos: u64 },
        /// Those of all the modules that are loaded.
        12 Sections { all: Vec<Section> },
        /// The init is waiting for late faults or looking for leaks, so the next `Pong` or `Exited` will take long.
        13 StillChecking,
        /// For a job with an exact order: whether the log and the output that follow are in it.
        14 Order { is_known: bool },
        /// One of the files that were asked for, by its place among them.
        15 Counts { place: u32, data: Bytes },
        /// Every counter starts from zero again, if the kernel has gcov.
        16 Counted { has_gcov: bool },
        /// The host has not taken all that the guest wrote to this writable folder.
        17 WritesLost { folder: PathBuf, reason: String },
        18 Changed { change: Box<CodeChange> },
        /// Where the kernel's own code lies. Both are 0 if it does not tell.
        19 KernelText { start: u64, end: u64 },
        /// Bytes for a visitor, of which there are none once its visit has ended.
        20 Visit { id: u32, data: Bytes },
    }
}
