// SPDX-License-Identifier: MIT OR Apache-2.0
/* One program sees every system call of the chosen processes, and hands it on by its number. */
#include <kernbed.h>

struct opened {
	__u32 pid;
	char path[124];
};

pid_map(traced, bool);
bpf_map(handlers, PROG_ARRAY, __u32, __u32, 512);
bpf_map(fallback, PROG_ARRAY, __u32, __u32, 1);
bpf_map(paths, PERF_EVENT_ARRAY, int, int, 0);
/* How often the fallback saw each number. */
bpf_map(others, ARRAY, __u32, __u32, 512);

struct opened last_opened;
long getpgid_argument;

/* A tail call keeps the context, so each program here is given this tracepoint's record. */
SEC("tp/raw_syscalls/sys_enter")
int dispatch(struct syscall_enter_record *ctx)
{
	if (!map_lookup(&traced, current_pid()))
		return 0;
	tail_call(ctx, &handlers, ctx->number);
	tail_call(ctx, &fallback, 0);
	return 0;
}

SEC("!tp/syscalls/sys_enter_openat")
int on_openat(struct syscall_enter_record *ctx)
{
	last_opened.pid = current_pid();
	probe_read_user_str(last_opened.path, sizeof(last_opened.path), ctx->args[1]);
	perf_event_output(ctx, &paths, &last_opened, sizeof(last_opened));
	return 0;
}

SEC("!tp/syscalls/sys_enter_getpgid")
int on_getpgid(struct syscall_enter_record *ctx)
{
	getpgid_argument = ctx->args[0];
	return 0;
}

SEC("!tp/raw_syscalls/sys_enter")
int on_other(struct syscall_enter_record *ctx)
{
	__u32 *count = map_lookup(&others, ctx->number);

	if (count)
		++*count;
	return 0;
}

license(Dual MIT/GPL);
