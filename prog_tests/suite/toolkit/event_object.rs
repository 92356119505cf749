//! Each event of an attached object leads back to that object, and keeps it alive.

use std::os::fd::AsFd;

use kernbed::Event;
use kernbed::libbpf_rs::{Program, ProgramAttachType, ProgramType};
use kernbed::prelude::*;
use progs::Events;
use progs::events::EventsSkel;

use crate::triggers::getpgid;

fn runs(event: &Event<EventsSkel<'static>>) -> Result<[Option<u32>; 3]> {
    let runs = TypedMap::<u32, u32>::new(&event.find_map("runs").expect("the map"))?;
    Ok([runs.get(0)?, runs.get(1)?, runs.get(2)?])
}

fn id(program: Option<Program>) -> Result<u32> {
    Ok(Program::id_from_fd(program.expect("the program").as_fd())?)
}

#[selftest(requires(config("FTRACE_SYSCALLS"), config("DEBUG_INFO_BTF")))]
fn event_object() -> Result<()> {
    subtest("look_ups", || {
        let events = attach_all(load!(Events)?)?.into_events();
        ASSERT_EQ!(
            events.iter().map(|event| event.program().name()).collect::<Vec<_>>(),
            ["enter_getpgid", "exit_getpgid"]
        );
        let exit = id(Some(events[1].program()))?;
        ASSERT_EQ!(id(events[0].find_program("exit_getpgid"))?, exit, "by name");
        ASSERT_EQ!(id(events[0].find_program("tp/syscalls/sys_exit_getpgid"))?, exit, "by title");
        ASSERT_NULL!(events[0].find_program("absent"));
        ASSERT_NULL!(events[0].find_map("absent"));

        // These are loaded, as the type that the rest of the title implies, and do not run.
        for (name, kind) in [
            ("idle_kprobe", ProgramType::Kprobe),
            ("idle_raw", ProgramType::RawTracepoint),
            ("idle_fexit", ProgramType::Tracing),
        ] {
            ASSERT_EQ!(
                kernbed::libbpf_rs::ProgramHandle::from_prog_id(id(events[1].find_program(name))?)?
                    .prog_type(),
                kind
            );
        }
        ASSERT_TRUE!(matches!(
            events[0].skeleton().progs.idle_fexit.attach_type(),
            ProgramAttachType::TraceFexit
        ));
        getpgid(0);
        ASSERT_EQ!(runs(&events[0])?, [1, 1, 0].map(Some));
        Ok(())
    });

    subtest("two_objects", || {
        let older = attach_all(load!(Events)?)?.into_events();
        getpgid(0);
        let newer = attach_all(load!(Events)?)?.into_events();
        getpgid(0);
        ASSERT_EQ!((runs(&older[1])?, runs(&newer[1])?), ([2, 2, 0].map(Some), [1, 1, 0].map(Some)));
        for events in [&older, &newer] {
            ASSERT_EQ!(id(events[1].find_program("enter_getpgid"))?, id(Some(events[0].program()))?);
        }
        ASSERT_NEQ!(id(older[0].find_program("idle_raw"))?, id(newer[0].find_program("idle_raw"))?);
        Ok(())
    });

    subtest("keeps_it_alive", || {
        let last = attach_all(load!(Events)?)?.into_events().remove(1);
        let idle = id(last.find_program("idle_raw"))?;
        getpgid(0);
        ASSERT_EQ!(runs(&last)?, [0, 1, 0].map(Some), "with the other event dropped");
        ASSERT_OK!(Program::fd_from_id(idle), "while an event is left");
        drop(last);
        ASSERT_ERRNO!(Program::fd_from_id(idle), libc::ENOENT, "once none is");
        Ok(())
    });

    subtest("all_or_nothing", || {
        let mut open = open!(Events)?;
        open.progs.misplaced.set_autoload(true);
        let skel = open.load()?;
        let runs = TypedMap::<u32, u32>::new(&skel.maps.runs)?;
        let error = attach_all(skel).err().map(|error| error.to_string());
        ASSERT_HAS_SUBSTR!(error.unwrap_or_default(), "attaching misplaced to ");
        getpgid(0);
        ASSERT_EQ!([runs.get(0)?, runs.get(1)?], [Some(0); 2], "runs of the two that had been attached");
        Ok(())
    });
    Ok(())
}
