//! Runs a case's program, and holds what it returns and prints against its annotations.

use std::os::fd::{AsRawFd, BorrowedFd};

use kernbed_agent::{During, Result};
use libbpf_rs::{MapType, ProgramType, libbpf_sys};

use super::load::Load;
use super::pattern::Mismatch;
use super::spec::{Expected, Retval, Spec, TEST_DATA_LEN};
use crate::sys;

const STDOUT: u32 = 1;
const STDERR: u32 = 2;
/// The kernel keeps no more than a tenth of this in a stream.
const STREAM_BYTES: usize = 1 << 20;
/// `struct __sk_buff` as words, and the place of `data_end` among them.
const SKB_WORDS: usize = 48;
const DATA_END: usize = 20;

/// Runs the program once on 64 zero bytes, with its object's `struct_ops` registered.
pub fn check(load: &Load, program: BorrowedFd, spec: &Spec, expected: &Expected) -> Result<Option<Mismatch>> {
    let mut links = Vec::new();
    for map in load.object.maps().filter(|map| map.kind() == MapType::StructOps && map.autocreate()) {
        links.push(map.register_struct_ops().during(format_args!("registering {}", map.name()))?);
    }
    let returned = run(program, load.program().kind(), spec.linear_size)?;
    if let Some(Retval::Exactly(wanted)) =
        expected.retval.filter(|retval| *retval != Retval::Exactly(returned))
    {
        return Ok(Some(Mismatch {
            summary: format!("__retval: {returned} != {wanted} (expected)"),
            details: String::new(),
        }));
    }
    for (patterns, stream, name) in
        [(&expected.stderr, STDERR, "its stderr"), (&expected.stdout, STDOUT, "its stdout")]
    {
        if !patterns.is_empty()
            && let Err(mismatch) = patterns.check(name, &read_stream(program, stream)?)
        {
            return Ok(Some(mismatch));
        }
    }
    Ok(None)
}

fn run(program: BorrowedFd, kind: ProgramType, linear_size: Option<u32>) -> Result<i32> {
    let (packet, mut skb) = ([0u8; TEST_DATA_LEN], [0u32; SKB_WORDS]);
    let mut options = libbpf_sys::bpf_test_run_opts {
        sz: size_of::<libbpf_sys::bpf_test_run_opts>() as _,
        ..Default::default()
    };
    // These two kinds refuse a packet.
    if !matches!(kind, ProgramType::Syscall | ProgramType::RawTracepoint) {
        (options.data_in, options.data_size_in, options.repeat) =
            (packet.as_ptr().cast(), TEST_DATA_LEN as u32, 1);
    }
    if let Some(size) = linear_size {
        skb[DATA_END] = size;
        (options.ctx_in, options.ctx_size_in) = (skb.as_ptr().cast(), size_of_val(&skb) as u32);
    }
    // SAFETY: the kernel reads the packet and the context, and writes only numbers in the options.
    let result = unsafe { libbpf_sys::bpf_prog_test_run_opts(program.as_raw_fd(), &raw mut options) };
    sys::check(result).during("__retval: the kernel will not run a program of this type as a test")?;
    Ok(options.retval as i32)
}

fn read_stream(program: BorrowedFd, stream: u32) -> Result<String> {
    let mut bytes = vec![0u8; STREAM_BYTES];
    // SAFETY: the kernel writes at most so many bytes.
    let len = unsafe {
        libbpf_sys::bpf_prog_stream_read(
            program.as_raw_fd(),
            stream,
            bytes.as_mut_ptr().cast(),
            STREAM_BYTES as u32,
            std::ptr::null_mut(),
        )
    };
    let len = sys::check(len).during("reading what the program has printed")?;
    Ok(String::from_utf8_lossy(&bytes[..len as usize]).into())
}
