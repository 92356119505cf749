//! Each piece of `<kernbed.h>`'s short-hand gives the map, the program or the call that it stands for.

use std::os::fd::{AsFd, AsRawFd};

use kernbed::libbpf_rs::btf::types::DataSec;
use kernbed::libbpf_rs::libbpf_sys::{BPF_F_NO_PREALLOC, BPF_F_NUMA_NODE};
use kernbed::libbpf_rs::query::ProgInfoIter;
use kernbed::libbpf_rs::{MapMut, MapType, Program};
use kernbed::prelude::*;
use progs::Shorthand;

use crate::triggers::getpgid;

fn shape(map: &MapMut) -> Result<(MapType, u32, u32, u32, u32)> {
    let info = map.info()?;
    Ok((
        info.map_type(),
        info.info.key_size,
        info.info.value_size,
        info.info.max_entries,
        info.info.map_flags,
    ))
}

#[selftest(requires(
    config("FTRACE_SYSCALLS"),
    config("KPROBE_EVENTS"),
    config("DEBUG_INFO_BTF"),
    config("SECURITY")
))]
fn shorthand() -> Result<()> {
    let mut open = open!(Shorthand)?;
    ASSERT_EQ!((open.maps.far_away.numa_node(), open.maps.far_away.map_flags()), (7, BPF_F_NUMA_NODE));
    ASSERT_ERRNO!(load!(Shorthand), libc::EINVAL, "a map on a node that the guest lacks");
    open.maps.far_away.set_numa_node(0)?;
    let mut skel = attach_all(open.load()?)?;

    subtest("maps", || {
        ASSERT_EQ!(shape(&skel.maps.sparse)?, (MapType::Hash, 2, 8, 5, BPF_F_NO_PREALLOC));
        ASSERT_EQ!(shape(&skel.maps.calls)?, (MapType::Hash, 4, 4, 64, 0));
        ASSERT_EQ!(shape(&skel.maps.few)?, (MapType::Hash, 4, 8, 3, 0));
        let outer = TypedMap::<u32, i32>::new(&skel.maps.outer)?;
        ASSERT_ERRNO!(
            outer.set(0, skel.maps.sparse.as_fd().as_raw_fd()),
            libc::EINVAL,
            "an inner map of another shape"
        );
        Ok(())
    });
    subtest("probe", || {
        let child = CuedChild::fork(|| Ok(()))?;
        getpgid(child.id() as i32);
        let globals = globals!(skel);
        ASSERT_EQ!([globals.asked_tgid, globals.asked_pid], [child.id() as i32; 2]);
        ASSERT_STREQ!(globals.asked_comm, "shorthand");
        Ok(())
    });
    subtest("system_call", || {
        TypedMap::<u32, u32>::new(&skel.maps.inner)?.set(0, 66)?;
        TypedMap::<u32, i32>::new(&skel.maps.outer)?.set(1, skel.maps.inner.as_fd().as_raw_fd())?;
        TypedMap::<u32, i32>::new(&skel.maps.jumps)?.set(0, skel.progs.send_result.as_fd().as_raw_fd())?;
        let (mut results, _in_order) = (BufferReader::<i64>::new(&skel.maps.results)?, CpuPin::to(0)?);
        std::env::set_current_dir(".")?;
        ASSERT_ERR!(std::env::set_current_dir("/a/path/that/is/cut/short"));

        ASSERT_EQ!(results.drain()?, [0, -i64::from(libc::ENOENT)]);
        ASSERT_EQ!(TypedMap::<u32, u32>::new(&skel.maps.calls)?.get(std::process::id())?, Some(2));
        let globals = globals!(skel);
        ASSERT_STREQ!(globals.path, "/a/path/that/is");
        ASSERT_STREQ!(globals.path_start, "/a/p");
        // x86-64 refuses the address. arm64 tries it, and the CPU refuses.
        let refusal = if cfg!(target_arch = "x86_64") { libc::ERANGE } else { libc::EFAULT };
        ASSERT_ERRNO!(globals.user_as_kernel, refusal, "a kernel read of user memory");
        ASSERT_EQ!(globals.through_outer, 66);
        Ok(())
    });
    subtest("license", || {
        let id = Program::id_from_fd(skel.progs.enter_chdir.as_fd())?;
        ASSERT_EQ!(
            ProgInfoIter::default().find(|info| info.id == id).map(|info| info.gpl_compatible),
            Some(true)
        );
        let btf = skel.object().btf()?.expect("the object's BTF");
        ASSERT_OK_PTR!(btf.type_by_name::<DataSec>("version"), "the version section");
        Ok(())
    });
    Ok(())
}
