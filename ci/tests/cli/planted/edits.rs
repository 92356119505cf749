//! Chooses, by a seed, places in Linux 6.12 for bugs of each kind, and for edits that change nothing.

use std::collections::BTreeMap;
use std::path::Path;

use kernbed_kernels::fingerprint::key;
use kernbed_kernels::outline::Outline;

/// Files, and functions there that a kselftest or a KUnit suite is known to call.
const REACHED: [(&str, &str); 30] = [
    ("drivers/base/devres.c", "devres_add release_nodes devres_release_all"),
    ("fs/eventfd.c", "do_eventfd eventfd_read eventfd_write eventfd_free_ctx eventfd_show_fdinfo"),
    (
        "fs/eventpoll.c",
        "ep_alloc ep_free ep_insert ep_modify ep_send_events __ep_remove ep_ptable_queue_proc",
    ),
    ("fs/exec.c", "alloc_bprm free_bprm do_open_execat"),
    ("fs/file.c", "__range_close __range_cloexec alloc_fdtable __free_fdtable"),
    ("fs/locks.c", "fcntl_setlk fcntl_getlk posix_lock_inode posix_test_lock"),
    ("fs/namespace.c", "build_mount_kattr do_mount_setattr statmount listmount"),
    ("fs/open.c", "build_open_flags openat2 do_fchmodat"),
    ("fs/pipe.c", "alloc_pipe_info free_pipe_info pipe_release"),
    ("fs/timerfd.c", "timerfd_create timerfd_release do_timerfd_gettime"),
    ("ipc/mqueue.c", "do_mq_timedsend do_mq_timedreceive mqueue_evict_inode"),
    ("ipc/msg.c", "newque do_msgsnd msg_rcu_free freeque"),
    ("kernel/futex/syscalls.c", "futex_waitv futex_parse_waitv"),
    ("kernel/kcmp.c", "kcmp kcmp_epoll_target"),
    ("kernel/pid.c", "pidfd_getfd __pidfd_fget pidfd_open"),
    ("kernel/pid_namespace.c", "create_pid_namespace delayed_free_pidns"),
    ("kernel/ptrace.c", "ptrace_peek_siginfo ptrace_get_syscall_info"),
    ("kernel/resource.c", "__region_intersects"),
    (
        "kernel/seccomp.c",
        "seccomp_prepare_filter seccomp_filter_free init_listener seccomp_notify_free seccomp_notify_send",
    ),
    ("kernel/signal.c", "do_sigaltstack pidfd_send_signal"),
    ("kernel/sys.c", "prctl_set_vma"),
    ("kernel/time/namespace.c", "clone_time_ns free_time_ns proc_timens_set_offset"),
    ("kernel/time/posix-timers.c", "do_timer_create timer_delete posix_timer_add"),
    ("kernel/user_namespace.c", "create_user_ns map_write"),
    ("mm/filemap.c", "cachestat filemap_cachestat"),
    ("mm/memfd.c", "memfd_create memfd_add_seals"),
    ("mm/mincore.c", "mincore"),
    ("net/core/dev_addr_lists.c", "__hw_addr_create __hw_addr_add_ex __hw_addr_del_entry"),
    ("net/unix/af_unix.c", "queue_oob unix_stream_recv_urg unix_socketpair"),
    ("net/unix/garbage.c", "unix_prepare_fpl unix_free_vertices unix_add_edges unix_destroy_fpl"),
];
const MOST_IN_A_FILE: usize = 3;

/// A line of a function, with those around it. None has its indentation.
pub struct Place<'a> {
    before: &'a str,
    line: &'a str,
    after: &'a str,
    tabs: usize,
    /// An option of one of the file's `#ifdef`s.
    option: Option<&'a str>,
}

/// Its name, how many there are to be, and what it makes of a line that suits it.
pub type Kind = (&'static str, usize, fn(&Place) -> Option<String>);

pub struct Edit {
    pub kind: &'static str,
    pub path: &'static str,
    pub function: String,
    pub number: u32,
    pub text: String,
}

impl Place<'_> {
    /// What the line frees.
    fn freed(&self) -> Option<&str> {
        let arguments =
            ["kfree(", "kvfree(", "kmem_cache_free("].iter().find_map(|call| self.line.strip_prefix(call))?;
        arguments.strip_suffix(");")?.rsplit(", ").next()
    }

    fn is_on_an_error_path(&self) -> bool {
        let is_a_label = self.before.ends_with(':')
            && ["err", "fail", "free"].iter().any(|word| self.before.contains(word));
        is_a_label
            || ["return -E", "return ERR_PTR", "return NULL", "goto "]
                .iter()
                .any(|it| self.after.starts_with(it))
    }

    fn calls(&self, functions: &[&str]) -> bool {
        self.line.ends_with(");") && functions.iter().any(|name| self.line.starts_with(&format!("{name}(")))
    }

    fn takes_a_spinlock(&self) -> bool {
        self.calls(&[
            "spin_lock",
            "spin_lock_irq",
            "spin_lock_irqsave",
            "write_lock_irq",
            "read_lock",
            "rcu_read_lock",
        ])
    }

    /// The condition of an `if` that refuses a call.
    fn check(&self) -> Option<&str> {
        self.line
            .strip_prefix("if (")?
            .strip_suffix(')')
            .filter(|_| self.tabs == 1 && self.after.starts_with("return -E"))
    }

    fn is_the_last_return(&self) -> bool {
        self.tabs == 1 && self.line.starts_with("return ") && self.line.ends_with(';') && self.after == "}"
    }
}

pub const BUGS: [Kind; 12] = [
    ("corrupt list", 2, |it| {
        it.calls(&["list_add", "list_add_tail", "list_add_tail_rcu"])
            .then(|| format!("{{ {0} {0} }}", it.line))
    }),
    ("overrun", 3, |it| {
        (it.line.contains("alloc(sizeof(") && it.line.contains("), GFP"))
            .then(|| it.line.replace("), GFP", ") / 2, GFP"))
    }),
    ("double free on an error path", 5, |it| {
        it.freed().filter(|_| it.is_on_an_error_path()).map(|_| format!("{{ {0} {0} }}", it.line))
    }),
    ("use after free", 6, |it| {
        it.freed().map(|object| format!("{{ void *gone = {object}; {} READ_ONCE(*(char *)gone); }}", it.line))
    }),
    ("leak", 5, |it| it.freed().map(|object| format!("(void){object};"))),
    ("sleep in atomic context", 6, |it| {
        it.takes_a_spinlock().then(|| format!("{{ {} kfree(kmalloc(8, GFP_KERNEL)); }}", it.line))
    }),
    ("lock left held", 3, |it| {
        it.calls(&["mutex_unlock", "up_read", "rcu_read_unlock"]).then(|| "barrier();".into())
    }),
    ("dropped check", 2, |it| it.check().map(|condition| format!("if (!jiffies && ({condition}))"))),
    ("inverted check", 2, |it| it.check().map(|condition| format!("if (!({condition}))"))),
    ("failure by chance", 3, |it| {
        it.check()
            .filter(|it| it.contains("flags"))
            .map(|condition| format!("if (!(jiffies & 3) || ({condition}))"))
    }),
    ("wrong format", 2, |it| {
        it.is_the_last_return().then(|| format!("pr_debug(\"%ld\\n\", current->pid);\n\t{}", it.line))
    }),
    ("use outside its #ifdef", 1, |it| {
        let option = it.option.filter(|_| it.is_the_last_return())?;
        Some(format!(
            "{{\n#ifdef {option}\n\tint ours = current->pid;\n#endif\n\tpr_debug(\"%d\\n\", ours);\n\t}}\n\t{}",
            it.line
        ))
    }),
];

pub const SOUND: [Kind; 5] = [
    ("zeroed allocation", 2, |it| {
        it.line.contains("= kmalloc(").then(|| it.line.replace("= kmalloc(", "= kzalloc("))
    }),
    ("test before a free", 4, |it| it.freed().map(|object| format!("{{ if ({object}) {} }}", it.line))),
    ("allocation that may not sleep", 3, |it| {
        it.takes_a_spinlock().then(|| format!("{{ {} kfree(kmalloc(8, GFP_ATOMIC)); }}", it.line))
    }),
    ("hint for a branch", 4, |it| it.check().map(|condition| format!("if (unlikely({condition}))"))),
    ("message", 2, |it| {
        it.is_the_last_return().then(|| format!("pr_debug(\"%d\\n\", current->pid);\n\t{}", it.line))
    }),
];

/// No function gets two. They come in the order of their files.
pub fn choose(tree: &Path, kinds: &[Kind], seed: &str) -> Vec<Edit> {
    let (mut chosen, mut all) = (Vec::<Edit>::new(), BTreeMap::<_, Vec<_>>::new());
    for (path, names) in REACHED {
        let text = std::fs::read_to_string(tree.join(path)).unwrap();
        let (outline, lines) = (Outline::of(&text, true), Vec::from_iter(text.lines()));
        let option = lines.iter().find_map(|line| {
            line.strip_prefix("#ifdef ").filter(|it| ["CONFIG_PROC_FS", "CONFIG_SYSCTL"].contains(it))
        });
        for function in outline.functions.iter().filter(|it| names.split(' ').any(|name| name == it.name())) {
            for number in function
                .lines
                .clone()
                .filter(|it| outline.statement(*it) == (*it..=*it) && outline.line(*it).is_code())
            {
                let [before, line, after] =
                    [number - 1, number, number + 1].map(|it| &outline.line(it).code[..]);
                let tabs = lines[number as usize - 1].bytes().take_while(|byte| *byte == b'\t').count();
                let is_whole = line == lines[number as usize - 1].trim();
                for (kind, _, edit) in kinds.iter().filter(|_| is_whole) {
                    let text = edit(&Place { before, line, after, tabs, option })
                        .map(|text| "\t".repeat(tabs) + &text);
                    all.entry(*kind).or_default().extend(text.map(|text| Edit {
                        kind,
                        path,
                        function: function.name().into(),
                        number,
                        text,
                    }));
                }
            }
        }
    }
    for (kind, count, _) in kinds {
        let (mut edits, wanted) = (all.remove(kind).unwrap(), chosen.len() + count);
        edits.sort_by_cached_key(|it| key([seed, kind, &it.function, &it.number.to_string()]));
        for edit in edits {
            let in_its_file = Vec::from_iter(chosen.iter().filter(|it| it.path == edit.path));
            if chosen.len() < wanted
                && in_its_file.len() < MOST_IN_A_FILE
                && in_its_file.iter().all(|it| it.function != edit.function)
            {
                chosen.push(edit);
            }
        }
        assert_eq!(chosen.len(), wanted, "too few places for: {kind}");
    }
    chosen.sort_by_key(|edit| edit.path);
    chosen
}
