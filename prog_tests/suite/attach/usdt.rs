//! A USDT probe gives its program the arguments, and its semaphore is raised only while it is attached.

use kernbed::libbpf_rs::UsdtOpts;
use kernbed::prelude::*;
use progs::UserProbes;

/// Returns whether the probe's semaphore was raised.
#[inline(never)]
fn fire(first: isize) -> bool {
    probe::probe_lazy!(suite, fired, first, -7, c"a text".as_ptr())
}

#[selftest(requires(config("UPROBE_EVENTS")))]
fn usdt() -> Result<()> {
    let mut skel = load!(UserProbes)?;
    let (globals, binary) = (globals!(skel), std::env::current_exe()?);
    let attach = |name| {
        skel.progs.on_usdt.attach_usdt_with_opts(
            0,
            &binary,
            "suite",
            name,
            UsdtOpts { cookie: 99, ..Default::default() },
        )
    };
    ASSERT_FALSE!(fire(1), "the semaphore before");

    let link = attach("fired")?;
    ASSERT_TRUE!(fire(42), "the semaphore meanwhile");
    ASSERT_EQ!((globals.usdt_count, globals.usdt_args, globals.usdt_cookie), (3, [42, -7], 99));
    ASSERT_STREQ!(globals.text, "a text");
    ASSERT_ERRNO!(globals.usdt_beyond, libc::ENOENT, "a fourth argument");

    drop(link);
    ASSERT_FALSE!(fire(3), "the semaphore after");
    ASSERT_EQ!(globals.calls, 1, "calls");
    ASSERT_ERRNO!(attach("absent"), libc::ENOENT, "a probe that the binary lacks");
    Ok(())
}
