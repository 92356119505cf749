//! Opens and loads skeletons in one line.

use std::mem::MaybeUninit;

use libbpf_rs::OpenObject;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};

use super::title;
use kernbed_agent::{During, Result, order};

/// Opens a BPF object without loading it, so that constants and maps can be set first.
/// `.load()` then loads it.
///
/// ```text
/// let mut open = open!(PerfSkip)?;
/// open.maps.events.set_max_entries(4096)?;
/// let skel = open.load()?;
/// ```
#[macro_export]
macro_rules! open {
    ($object:ty) => {
        $crate::open_skeleton::<$object>()
    };
}

/// Opens and loads a BPF object, and gives libbpf-rs's skeleton of it. Dropping that unloads it.
///
/// `kernbed-build` names the object of `perf_skip.bpf.c` `PerfSkip`. Any `SkelBuilder` will do too.
#[macro_export]
macro_rules! load {
    ($object:ty) => {
        $crate::load_skeleton::<$object>()
    };
}

fn name<B>() -> &'static str {
    let path = std::any::type_name::<B>();
    path.rsplit("::").next().unwrap_or(path).trim_end_matches("SkelBuilder")
}

#[track_caller]
pub fn open_skeleton<B: SkelBuilder<'static> + Default>() -> Result<B::Output> {
    // The skeleton borrows this place, and closes the object in it when dropped. Leaking the
    // place itself, which is one pointer wide, spares the test a variable and a lifetime.
    let place = Box::leak(Box::new(MaybeUninit::uninit()));
    let mut open = B::default().open(place).during(format_args!("opening {}", name::<B>()))?;
    prepare(open.open_object_mut()).during(format_args!("opening {}", name::<B>()))?;
    Ok(open)
}

/// Does for an object what `<kernbed.h>` promises.
pub(crate) fn prepare(object: &mut OpenObject) -> Result<()> {
    if let Some(mut map) = object.maps_mut().find(|map| map.name() == ".rodata.kernbed") {
        map.set_initial_value(&std::process::id().to_ne_bytes())?;
    }
    if order().is_some_and(|order| order.verbosity >= 3) {
        object.progs_mut().for_each(|mut program| program.set_log_level(2));
    }
    object.progs_mut().try_for_each(|mut program| title::apply(&mut program))
}

#[track_caller]
pub fn load_skeleton<B: SkelBuilder<'static> + Default>() -> Result<<B::Output as OpenSkel<'static>>::Output>
{
    let loaded = open_skeleton::<B>()?.load().during(format_args!("loading {}", name::<B>()));
    loaded
        .map_err(|error| error.meaning(libc::EACCES, "the verifier refused a program, and its log says why"))
}
