//! The kinds of bug for which patches are sent back. `kernbed validate` finds each in Linux 6.12, with no flags.

use kernbed_fixtures::{Ran, output};

use crate::linux_patches::Linux;
use crate::text;

const EVENTFD: &str = "fs/eventfd.c";
const WAKES_AFTER_THE_PUT: [&str; 2] =
    [EVENTFD, "/^static int eventfd_release/,/^}/{/wake_up_poll/{h;d};/eventfd_ctx_put/G}"];

fn validate(edit: [&str; 2]) -> Ran {
    Linux::unconfigured().try_out(&[edit], &[], "")
}

#[track_caller]
fn has_the_use_after_free(ran: &Ran) {
    ran.exits(1)
        .says("kernel fault: BUG: KASAN: slab-use-after-free in ")
        .says(" at fs/eventfd.c:114")
        .says("1 of 1 changed line ran");
}

#[test]
#[ignore = "full: linux_bugs_memory"]
fn linux_bugs_memory_that_is_freed_is_not_used_and_no_allocation_sleeps_under_a_spinlock() {
    has_the_use_after_free(&validate(WAKES_AFTER_THE_PUT));
    validate([
        EVENTFD,
        r"/^static void eventfd_show_fdinfo/,/^}/s/^\tcnt = ctx->count;/&\n\tkfree(kmalloc(8, GFP_KERNEL));/",
    ])
    .exits(1)
    .says("kernel fault: BUG: sleeping function called from invalid context")
    .says("The kernels had these checkers: KASAN, ");
}

#[test]
#[ignore = "full: linux_bugs_with_llvm"]
fn linux_bugs_with_llvm_are_found_too() {
    let linux = Linux::unconfigured();
    linux.write_patch(&[WAKES_AFTER_THE_PUT], &[]);
    let mut command = linux.project.command(&format!("validate --tree {} edit.patch", text(&linux.tree)));
    let path = format!("/usr/lib/llvm-19/bin:{}", std::env::var("PATH").unwrap());
    has_the_use_after_free(&output(command.env("LLVM", "1").env("PATH", path)));
}

#[test]
#[ignore = "full: linux_bugs_on_error_paths"]
fn linux_bugs_on_error_paths_name_the_call_that_was_made_to_fail() {
    let linux = Linux::unconfigured();
    let in_do_eventfd = |script: &str| {
        linux.try_out(&[[EVENTFD, &format!("/^static int do_eventfd/,/^}}/{script}")]], &[], "")
    };
    let call = "when this was made to fail: an allocation in anon_inode_getfile, called at fs/eventfd.c:409";
    let ran = in_do_eventfd(r"s/^\teventfd_free_ctx(ctx);/&\n\tkfree(ctx);/");
    ran.exits(1)
        .says("BUG: KASAN: double-free in do_eventfd at fs/eventfd.c:421")
        .says(call)
        .says("rerun: kernbed validate ");
    assert!(linux.project.reach("out")[0].starts_with("kfree(ctx); <- injected "));
    in_do_eventfd(r"{/^\teventfd_free_ctx(ctx);/d}")
        .exits(1)
        .says("kmemleak: suspected memory leaks in do_eventfd")
        .says(call);
}

#[test]
#[ignore = "full: linux_bugs_in_results"]
fn linux_bugs_in_results_are_found_by_the_test_that_makes_the_call_even_if_they_come_by_chance() {
    validate(["kernel/signal.c", "s/t->sas_ss_flags = ss_flags;/t->sas_ss_flags = ss_mode;/"])
        .exits(1)
        .says("picked sigaltstack:sas, as it calls sigaltstack, which leads to do_sigaltstack")
        .says("regressed  sigaltstack:sas (sigaltstack on patched, pass to fail): ")
        .omits("vanished");
    validate([EVENTFD, r"s/get_unused_fd_flags(flags)/get_unused_fd_flags(jiffies \& 1 ? flags : 0)/"])
        .exits(1)
        .says(" after the change and 0 of ");
}

#[test]
#[ignore = "full: linux_bugs_in_the_build"]
fn linux_bugs_in_the_build_fail_in_the_compilers_words() {
    // The compiler's quotes depend on the locale.
    let says = |ran: Ran, words: &str| {
        let said = format!("{}{}", ran.exits(1).stdout, ran.stderr).replace(['‘', '’'], "'");
        assert!(said.contains(words), "expected {words:?} in {said}");
    };
    says(validate([EVENTFD, "s/eventfd-id: %d/eventfd-id: %ld/"]), "warning: format '%ld' expects argument");
    says(
        validate([
            EVENTFD,
            r"s/^static void eventfd_show_fdinfo/static int made;\n&/; s/^\tkref_init(&ctx->kref);/&\n\tmade++;/",
        ]),
        "error: 'made' undeclared",
    );
}

#[test]
#[ignore = "full: linux_bugs_out_of_reach"]
fn linux_bugs_out_of_reach_do_not_pass_unless_that_is_accepted() {
    let linux = Linux::unconfigured();
    let at_boot = ["fs/pipe.c", r"/^static int __init init_pipe_fs/,/^}/s/^\treturn err;/\treturn err + 0;/"];
    linux.try_out(&[at_boot], &[], "").exits(3).says("no test has reached the change").says("boot only ");
    linux
        .try_out(&[at_boot], &[], "--min-coverage 0")
        .exits(0)
        .says("0 of 1 changed line ran (1 more only at boot)");

    let choice = r"/^static int do_eventfd/,/^}/{s/^\tint fd;/&\n\tint ours[2];/; s/^\tctx->count = count;/\tours[0] = flags < 0 ?\n\t\ttask_pid_vnr(current) :\n\t\ttask_tgid_vnr(current);\n&/}";
    linux.try_out(&[[EVENTFD, choice]], &[], "--no-inject --repeat 1").exits(0);
    let reach = Vec::from_iter(
        linux
            .project
            .reach("out")
            .iter()
            .map(|line| line.replace("filesystems/eventfd:eventfd_test", "test")),
    );
    assert_eq!(
        reach,
        [
            "ours[0] = flags < 0 ? <- ran test",
            "task_pid_vnr(current) : <- never ran",
            "task_tgid_vnr(current); <- ran test"
        ]
    );
}
