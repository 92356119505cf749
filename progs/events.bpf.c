// SPDX-License-Identifier: MIT OR Apache-2.0
/* Two programs that are attached, three that are only loaded, and one that is off until asked for. */
#include <kernbed.h>

/* The runs of enter_getpgid, exit_getpgid, and those that must not run. */
bpf_map(runs, ARRAY, __u32, __u32, 3);

static __always_inline int count(__u32 which)
{
	__u32 *runs_of_it = map_lookup(&runs, which);

	if (runs_of_it && in_test())
		++*runs_of_it;
	return 0;
}

syscall_enter(getpgid)
{
	return count(0);
}

syscall_exit(getpgid)
{
	return count(1);
}

SEC("!kprobe/" KERNBED_SYSCALL(getpgid))
int idle_kprobe(void *ctx)
{
	return count(2);
}

SEC("!raw_tp/sys_enter")
int idle_raw(void *ctx)
{
	return count(2);
}

SEC("!fexit/" KERNBED_SYSCALL(getpgid))
int idle_fexit(void *ctx)
{
	return count(2);
}

SEC("?tp/syscalls/no_such_event")
int misplaced(void *ctx)
{
	return count(2);
}

license(Dual MIT/GPL);
