//! A probe's hits and misses, from whichever source this kernel has.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libbpf_rs::libbpf_sys::{self, bpf_link_info, bpf_prog_info};

use super::AttachedKprobe;
use crate::sys;
use kernbed_agent::{During, Error, Result};

/// What we put in a field, to tell afterwards whether the kernel wrote to it.
const UNWRITTEN: u64 = u64::MAX;

/// Where a [`Count`] came from.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum CountSource {
    /// `PERF_EVENT_IOC_QUERY_KPROBE`, which only a patched kernel has.
    Ioctl,
    /// `kprobe_profile` in tracefs.
    Profile,
    /// The program's own statistics, since it was attached. They include its runs from any other attachment.
    ProgramStats,
    /// The information on the perf link, from Linux 6.7.
    LinkInfo,
}

/// One counter's value.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Count {
    /// The count.
    pub value: u64,
    /// Who counted.
    pub source: CountSource,
}

/// A probe's counters. One that this kernel cannot give is `None`, never 0.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Counters {
    /// How often the probe fired.
    pub hits: Option<Count>,
    /// How often it could not fire: inside another probe, or with too many returns pending.
    pub misses: Option<Count>,
    /// How often it fired and its program was not run, as another was running on that CPU. From Linux 6.7.
    pub skipped_runs: Option<Count>,
}

/// The answer to `PERF_EVENT_IOC_QUERY_KPROBE`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct KprobeQuery {
    /// `nhit`
    pub hits: u64,
    /// `nmissed`
    pub misses: u64,
}

#[repr(C)]
pub struct RawQuery {
    size: u32,
    nmissed: u64,
    nhit: u64,
}

// The request's number holds the size of a pointer, not that of the structure.
nix::ioctl_readwrite_bad!(
    query_kprobe,
    nix::request_code_readwrite!(b'$', 12, size_of::<*mut RawQuery>()),
    RawQuery
);

/// Keeps the kernel counting a program's runs.
#[derive(Debug)]
pub struct RunStats {
    program: OwnedFd,
    /// The runs and skipped runs at the start, and what holds the counting on.
    counting: Option<([u64; 2], OwnedFd)>,
}

impl RunStats {
    pub fn start(program: BorrowedFd) -> Result<Self> {
        // SAFETY: the call takes a number, and gives a new descriptor.
        let switch = unsafe { sys::new_fd(libbpf_sys::bpf_enable_stats(libbpf_sys::BPF_STATS_RUN_TIME)) };
        Ok(Self { program: program.try_clone_to_owned()?, counting: totals(program).zip(switch.ok()) })
    }

    fn since_start(&self) -> Option<[u64; 2]> {
        let (now, (start, _)) = (totals(self.program.as_fd())?, self.counting.as_ref()?);
        Some([now[0] - start[0], now[1] - start[1]])
    }
}

fn totals(program: BorrowedFd) -> Option<[u64; 2]> {
    let mut info = bpf_prog_info::default();
    sys::bpf_info(program, &mut info).ok().map(|_| [info.run_cnt, info.recursion_misses])
}

impl AttachedKprobe {
    /// Its counters, each from the best source that this kernel and this form of probe have.
    #[track_caller]
    pub fn counters(&self) -> Result<Counters> {
        let count = |source| move |value| Count { value, source };
        let (runs, link_misses) = (self.stats.since_start(), self.link_misses());
        // The release that gave links a count of misses also began to count a kprobe's skipped runs.
        let skipped_runs =
            link_misses.and(runs).map(|[_, skipped]| skipped).map(count(CountSource::ProgramStats));
        let both = |source, (hits, misses)| (Some(count(source)(hits)), Some(count(source)(misses)));
        let (hits, misses) = match (&self.probe, self.query_ioctl()) {
            (Some(probe), _) => both(CountSource::Profile, probe.profile()?),
            (None, Ok(answer)) => both(CountSource::Ioctl, (answer.hits, answer.misses)),
            (None, Err(_)) => (
                runs.map(|[runs, _]| runs).map(count(CountSource::ProgramStats)),
                link_misses.map(count(CountSource::LinkInfo)),
            ),
        };
        Ok(Counters { hits, misses, skipped_runs })
    }

    /// Issues `PERF_EVENT_IOC_QUERY_KPROBE`, which needs a probe in the PMU's form. No mainline
    /// kernel has it, and there the error's [`errno`](Error::errno) is `ENOTTY`.
    #[track_caller]
    pub fn query_ioctl(&self) -> Result<KprobeQuery> {
        const NAME: &str = "PERF_EVENT_IOC_QUERY_KPROBE";
        let size = size_of::<RawQuery>() as u32;
        let mut query = RawQuery { size, nmissed: UNWRITTEN, nhit: UNWRITTEN };
        // SAFETY: `query` is as large as it says, and larger than the request's number says.
        unsafe { query_kprobe(self.event.as_fd().as_raw_fd(), &raw mut query) }.during(NAME)?;
        if query.size < size || query.nmissed == UNWRITTEN || query.nhit == UNWRITTEN {
            return Err(Error::msg(format_args!("{NAME}: this kernel uses the number for another request")));
        }
        Ok(KprobeQuery { hits: query.nhit, misses: query.nmissed })
    }

    fn link_misses(&self) -> Option<u64> {
        let mut info = bpf_link_info::default();
        info.__bindgen_anon_1.perf_event.__bindgen_anon_1.kprobe.missed = UNWRITTEN;
        sys::bpf_info(self.link.as_fd(), &mut info).ok()?;
        // SAFETY: every variant of both unions is plain numbers.
        let missed = unsafe { info.__bindgen_anon_1.perf_event.__bindgen_anon_1.kprobe.missed };
        Some(missed).filter(|missed| *missed != UNWRITTEN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_is_the_proposed_one() {
        assert_eq!(nix::request_code_readwrite!(b'$', 12, size_of::<*mut RawQuery>()), 0xc008_240c);
        assert_eq!((size_of::<RawQuery>(), std::mem::offset_of!(RawQuery, nmissed)), (24, 8));
    }
}
