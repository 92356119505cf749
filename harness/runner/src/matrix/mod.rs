//! Runs each suite of a request on each of its kernels.

mod kernels;
mod lanes;
mod message;
mod turn;

use std::ops::Range;
use std::sync::Arc;

use kernbed_messages::{Result, notice};

use self::message::Post;
pub use self::message::{Message, panicked};
use self::turn::Turn;
use crate::kernel::NamedKernel;
use crate::request::Request;
use crate::seats::{Seats, guests_that_fit_in_memory};

/// The kernels that can share the host run side by side, and then the others one after another.
pub fn run(mut request: Request, send: Post) -> Result<()> {
    let jobs = request
        .policy
        .over(&request.settings.tests)
        .jobs
        .flatten()
        .or(std::thread::available_parallelism().ok());
    // A suite may boot a guest to list its tests, and that takes no seat.
    let lanes = jobs.map_or(1, usize::from).min(guests_that_fit_in_memory(&request.settings.vm)).max(1);
    if lanes > 1 && request.kernels.len() > 1 {
        kernels::fetch_ahead(&mut request);
    }
    let (together, alone): (Vec<_>, Vec<_>) =
        (0..request.kernels.len()).partition(|place| can_share_the_host(&request, &request.kernels[*place]));
    let seats = Arc::new(Seats::default());
    if together.len() > 1 {
        notice::draw_no_more_bars();
        seats.want_a_spare();
    }
    let run_on = |place: usize, suites: Range<usize>| {
        let kernel = &request.kernels[place];
        kernels::with_ready(&request, kernel, |ready| {
            Turn { request: &request, place, kernel, ready, seats: &seats, send }.run_suites(suites)
        })
    };
    let count = request.suites.len();
    let at_one_time = if request.has_rival_builds() { 1 } else { count.max(1) };
    for first in (0..count).step_by(at_one_time) {
        lanes::work_through(together.clone(), lanes, |place| run_on(place, first..first + at_one_time))?;
    }
    lanes::work_through(alone, 1, |place| run_on(place, 0..count))
}

/// Whether the suites can run on `kernel` while they run on another. Neither a kernel nor a suite may have to be built
/// for it, which would starve the other's tests, and no guest may be able to touch what another uses.
fn can_share_the_host(request: &Request, kernel: &NamedKernel) -> bool {
    let (Some(Ok(ready)), Ok(usual)) = (&kernel.ready, request.machine(kernel, None)) else { return false };
    request.suites.iter().all(|suite| {
        let Some((arch, parts)) = &suite.prepared else {
            return request.unprepared.contains_key(&suite.settings.name);
        };
        let is_built = *arch == ready.kernel.arch() && !suite.settings.keys.are_built_late();
        // A suite that sets its own share of the host counts on having no other beside it.
        let leaves_room = |part| {
            let vm = request.machine(kernel, Some((&suite.settings, part)));
            vm.is_ok_and(|vm| vm.is_sealed() && vm.memory_mib == usual.memory_mib)
        };
        let has_the_screen = !request.policy_for(&suite.settings).captures() || request.settings.flags.gdb;
        is_built
            && !has_the_screen
            && suite.settings.flags.run.policy.jobs.is_none()
            && parts.iter().all(leaves_room)
    })
}
