//! Tries a program out: on one packet, or on the verifier.

use libbpf_rs::skel::OpenSkel;
use libbpf_rs::{AsRawLibbpf, ProgramInput, ProgramMut, libbpf_sys};

use kernbed_agent::{During, Error, Result};

/// More than a program can add to a packet.
const GROWTH: usize = 64 << 10;
const LOG_BYTES: usize = 16 << 20;

/// What came of a [`test_run`].
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct TestRun {
    /// What the program returned.
    pub returned: u32,
    /// The packet, as the program left it.
    pub packet: Vec<u8>,
}

/// Runs `program` once, with `BPF_PROG_TEST_RUN`. Give an empty `packet` to a kind that takes none.
#[track_caller]
pub fn test_run(program: &ProgramMut, packet: &[u8]) -> Result<TestRun> {
    let mut out = vec![0; packet.len() + GROWTH];
    let mut input = ProgramInput::default();
    if !packet.is_empty() {
        (input.data_in, input.data_out) = (Some(packet), Some(&mut out[..]));
    }
    let output = program.test_run(input).during(format_args!("running {}", program.name().display()))?;
    Ok(TestRun {
        returned: output.return_value,
        packet: output.data.map(|data| data.to_vec()).unwrap_or_default(),
    })
}

/// Loads what [`open!`](crate::open) gave, which the verifier must refuse, and gives its log. It is
/// an error if the object loads, or fails for another reason.
#[track_caller]
pub fn rejection(mut open: impl OpenSkel<'static>) -> Result<String> {
    let mut log = vec![0u8; LOG_BYTES];
    for mut program in open.open_object_mut().progs_mut() {
        // At this level only a program that is refused gets a log.
        program.set_log_level(0);
        // SAFETY: the object is loaded or closed below, and so is done with the buffer before that is freed.
        unsafe {
            libbpf_sys::bpf_program__set_log_buf(
                program.as_libbpf_object().as_ptr(),
                log.as_mut_ptr().cast(),
                LOG_BYTES as _,
            )
        };
    }
    let error = match open.load() {
        Ok(_) => return Err(Error::msg("the verifier accepted every program")),
        Err(error) => error,
    };
    match log.split(|byte| *byte == 0).next().unwrap_or_default() {
        [] => Err(error).during("loading failed before the verifier had its say"),
        text => Ok(String::from_utf8_lossy(text).into_owned()),
    }
}
