//! One link probes several functions, and its program can tell which one it runs for.

use kernbed::kallsyms;
use kernbed::libbpf_rs::KprobeMultiOpts;
use kernbed::prelude::*;
use progs::KprobeMulti;

use crate::triggers::{NO_PROCESS, getpgid};

#[selftest(requires(config("FPROBE")))]
fn kprobe_multi() -> Result<()> {
    let mut skel = load!(KprobeMulti)?;
    let (globals, programs) = (globals!(skel), &skel.progs);
    let entries = ["getsid", "getpgid"].map(kallsyms::syscall_entry);
    let functions = entries.each_ref().map(String::as_str);
    let on = |symbols: [&str; 2], retprobe| KprobeMultiOpts {
        symbols: symbols.map(Into::into).into(),
        cookies: vec![0, 1],
        retprobe,
        ..Default::default()
    };
    let _entries = programs.on_entry.attach_kprobe_multi_with_opts(on(functions, false))?;
    let _returns = programs.on_return.attach_kprobe_multi_with_opts(on(functions, true))?;

    let session: i64 = nix::unistd::getsid(None)?.as_raw().into();
    getpgid(NO_PROCESS);
    ASSERT_EQ!(globals.returned, [session, -i64::from(libc::ESRCH)], "return values");
    ASSERT_EQ!(Some(globals.entered[0]), kallsyms::address_of(functions[0])?, "the first function");
    ASSERT_EQ!(Some(globals.entered[1]), kallsyms::address_of(functions[1])?, "the second function");

    let one_absent = on([functions[0], "no_such_function"], false);
    ASSERT_ERRNO!(programs.on_entry.attach_kprobe_multi_with_opts(one_absent), libc::ENOENT);
    Ok(())
}
